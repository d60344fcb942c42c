//! Stopping a server, or removing an export, while a store or a reload hangs.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use pacenfs::store::{
    self, ByteRange, Caller, Capabilities, FileId, MemoryStore, Store, Wrapper, async_trait,
};
use pacenfs::{Backlog, Error, Export, WriteBackConfig};
use pacenfs_xdr::nfs::{CommitArgs, DirOp, ReadArgs, RemoveArgs, Stable};
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use rustix::process::Signal;
use support::Transport::{Tcp, Udp};
use support::*;

use crate::config_support::Site;

/// Long enough for a healthy store to be flushed on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(3);
const SHORT: Duration = Duration::from_millis(500);

fn spy() -> Spy {
    Spy::new(MemoryStore::new(1 << 20))
}

#[track_caller]
fn backlog<T: std::fmt::Debug>(result: Result<T, Error>) -> Backlog {
    match result {
        Err(Error::StopTimeout { backlog, .. }) => backlog,
        other => panic!("it did not time out: {other:?}"),
    }
}

#[test]
fn shutdown_gives_up_on_a_stuck_export_and_flushes_the_others() {
    let (stuck, healthy) = (spy(), spy());
    let builder = builder().stop_timeout(TIMEOUT).export(Export::new("/stuck", stuck.clone()));
    let server = TestServer::start(builder.export(export(healthy.clone())));
    let ((client, root), slow) = (server.mounted(Tcp), server.client(Tcp));
    let stuck_root = slow.mount("/stuck").unwrap();
    // More, and older, than are synced at once.
    let files = Vec::from_iter((0..20).map(|name| slow.put(stuck_root, name.to_string(), "lost")));
    let file = client.put(root, "f", "kept");
    let (_commits, reads) = (stuck.hold(Op::Commit), stuck.hold(Op::Read));
    slow.start(&ReadArgs { file: files[0].arg(), offset: 0, count: 1 });
    reads.wait_for(1);
    // This write ends only after its export has been flushed once.
    let write = healthy.hold(Op::Write);
    client.start(&file.write(4, b"late", Stable::Unstable));
    write.wait_for(1);
    healthy.take_events();

    let stopping = std::thread::spawn(|| server.try_shutdown());
    wait_until("the healthy export is flushed", || healthy.count(Op::Commit) > 0);
    write.release();
    assert_eq!(
        backlog(stopping.join().unwrap()).to_string(),
        "not flushed: 80 bytes in 20 files of /stuck; calls still running: 1 READ"
    );
}

#[test]
fn shutdown_answers_a_change_that_outlasts_the_wait_for_a_silent_client() {
    let slow = spy();
    let server = TestServer::start(builder().export(export(slow.clone())));
    let (client, root) = server.mounted(Tcp);
    client.create(root, "f").unwrap();
    let removal = slow.hold(Op::Remove);
    client.start(&RemoveArgs { what: DirOp { dir: root.arg(), name: b"f" } });
    removal.wait_for(1);
    let stopping = std::thread::spawn(|| server.try_shutdown());
    std::thread::sleep(Duration::from_secs(3));
    removal.release();
    assert_eq!(client.receive().status(), Ok(()));
    stopping.join().unwrap().unwrap();
}

#[test]
fn a_stuck_export_holds_up_no_background_flush_of_another() {
    let (stuck, healthy, mut config) = (spy(), spy(), WriteBackConfig::default());
    config.flush_after = SHORT;
    let builder = builder().write_back(config).export(Export::new("/stuck", stuck.clone()));
    let server = TestServer::start(builder.export(export(healthy.clone())));
    let (client, root) = server.mounted(Tcp);
    let stuck_root = client.mount("/stuck").unwrap();
    let files =
        Vec::from_iter((0..20).map(|name| client.create(stuck_root, name.to_string()).unwrap()));
    let (file, commits) = (client.create(root, "f").unwrap(), stuck.hold(Op::Commit));
    files.iter().for_each(|&file| _ = client.write(file, 0, "lost").unwrap());
    commits.wait_for(8);
    healthy.take_events();
    client.write(file, 0, "kept").unwrap();
    wait_until("the healthy export is flushed", || healthy.count(Op::Commit) > 0);
}

/// Once it is armed, each commit blocks its thread until the sender is dropped.
struct Blocking {
    files: Spy,
    is_armed: AtomicBool,
    released: Mutex<mpsc::Receiver<()>>,
}

#[async_trait]
impl Wrapper for Blocking {
    fn inner(&self) -> &dyn Store {
        &self.files
    }

    async fn commit(&self, caller: &Caller, id: FileId, range: ByteRange) -> store::Result<()> {
        let committed = self.inner().commit(caller, id, range).await;
        if self.is_armed.load(SeqCst) {
            self.released.lock().unwrap().recv().unwrap_err();
        }
        committed
    }
}

#[test]
fn shutdown_ends_though_a_store_blocks_the_servers_threads() {
    let ((_release, released), healthy) = (mpsc::channel(), spy());
    let stuck =
        Arc::new(Blocking { files: spy(), is_armed: false.into(), released: released.into() });
    let builder = builder().stop_timeout(TIMEOUT).export(Export::shared("/stuck", stuck.clone()));
    let server = TestServer::start(builder.export(export(healthy.clone())));
    let (client, root) = server.mounted(Tcp);
    client.put(root, "f", "kept");
    let stuck_root = client.mount("/stuck").unwrap();
    let files = ["a", "b", "c"].map(|name| client.put(stuck_root, name, "lost"));
    let clients = [Udp, Tcp, Tcp].map(|transport| server.client(transport));
    clients.iter().for_each(Client::null);
    stuck.is_armed.store(true, SeqCst);
    stuck.files.take_events();
    for (client, file) in clients.iter().zip(files) {
        client.start(&CommitArgs { file: file.arg(), offset: 0, count: 0 });
    }
    wait_until("threads are blocked", || stuck.files.count(Op::Commit) >= 2);

    let left = backlog(server.try_shutdown());
    let exports = Vec::from_iter(left.unflushed.iter().map(|it| (&*it.export, it.files)));
    assert_eq!(exports, [("/stuck", 3)]);
}

struct Noticing(Spy, Arc<AtomicBool>);

#[async_trait]
impl Wrapper for Noticing {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        capabilities.idle_after = Some(100 * DEADLINE);
        capabilities
    }

    async fn idle(&self, _: FileId) {
        self.1.store(true, SeqCst);
    }
}

#[test]
fn a_stuck_export_withholds_no_idle_notice_from_another() {
    let (stuck, was_told) = (spy(), Arc::new(AtomicBool::new(false)));
    let builder = builder().stop_timeout(TIMEOUT).export(Export::new("/stuck", stuck.clone()));
    let server = TestServer::start(builder.export(export(Noticing(spy(), was_told.clone()))));
    let (client, root) = server.mounted(Tcp);
    client.put(root, "f", "kept");
    client.put(client.mount("/stuck").unwrap(), "f", "lost");
    let _commits = stuck.hold(Op::Commit);
    backlog(server.try_shutdown());
    assert!(was_told.load(SeqCst));
}

#[test]
fn after_a_removal_that_gave_up_only_that_exports_clients_send_their_data_again() {
    let (stuck, state) = (spy(), tempfile::tempdir().unwrap());
    let store: Arc<dyn Store> = Arc::new(stuck.clone());
    let served = || Export::shared("/stuck", store.clone()).state_dir(state.path());
    let server =
        TestServer::start(builder().stop_timeout(SHORT).export(served()).export(export(spy())));
    let (client, root) = server.mounted(Tcp);
    let files = [client.mount("/stuck").unwrap(), root].map(|dir| client.create(dir, "f").unwrap());
    let written = files.map(|file| client.write(file, 0, "data").unwrap().verifier);
    // It keeps the store's records alive through the removal.
    let (reader, reads) = (server.client(Tcp), stuck.hold(Op::Read));
    reader.start(&ReadArgs { file: files[0].arg(), offset: 0, count: 1 });
    reads.wait_for(1);

    let commits = stuck.hold(Op::Commit);
    let left = backlog(server.remove("/stuck"));
    assert_eq!(left.to_string(), "not flushed: 4 bytes in 1 file of /stuck");
    assert!(client.mount("/stuck").is_err());
    server.exports().add(served()).unwrap();
    commits.release();
    let committed = files.map(|file| client.commit(file, 0, 0).unwrap().verifier);
    assert_ne!(committed[0], written[0]);
    assert_eq!(committed[1], written[1]);
}

const BOTH: &str = "[[export]]\npath = '$D/a'\n[[export]]\npath = '$D/b'\n";
const ONLY_A: &str = "[[export]]\npath = '$D/a'\n";

/// Makes `path` a pipe, has the server read it, and returns the end that keeps it waiting.
fn hang_on(path: &str, read: impl FnOnce()) -> File {
    fs::remove_file(path).ok();
    mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    read();
    let mut writer = None;
    wait_until("the server opens the pipe", || {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        writer = rustix::fs::open(path, flags, Mode::empty()).ok();
        writer.is_some()
    });
    fs::remove_file(path).unwrap();
    writer.unwrap().into()
}

#[test]
fn a_signal_ends_a_start_that_hangs() {
    let site = Site::new(Account::current(), ONLY_A);
    let mut command = Account::current().pacenfs();
    command.args(["serve", "--listen", "127.0.0.1:0", "--config", &site.path("file")]);
    let mut server = None;
    let _pipe = hang_on(&site.path("file"), || server = Some(Process::spawn(command)));
    let mut server = server.unwrap();
    server.signal(Signal::INT);
    assert_eq!(server.wait().code(), Some(1));
}

#[test]
fn a_reload_that_hangs_holds_up_neither_the_next_nor_the_stop() {
    let site = Site::new(Account::current(), BOTH);
    let mut server = site.serve(&[]);
    let client = server.client(Tcp);
    let mut first = hang_on(&site.path("file"), || server.signal(Signal::HUP));
    assert!(site.reload(&mut server, ONLY_A).contains("reloaded"));
    assert!(client.mount(site.path("b")).is_err());

    // The first goes on too late, and must change nothing.
    first.write_all(BOTH.replace("$D/", &site.path("")).as_bytes()).unwrap();
    drop(first);
    let _third = hang_on(&site.path("file"), || server.signal(Signal::HUP));
    std::thread::sleep(SHORT);
    assert!(client.mount(site.path("b")).is_err());
    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(0));
}

/// A server with 4 bytes to flush, whose main thread hangs in a write to standard output. Its log
/// goes to that full pipe too, if `is_log_stuck`. `number` tells the tests' addresses apart.
fn stuck_server(number: u8, timeout: &str, is_log_stuck: bool) -> (Process, impl Sized) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("pipe");
    mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    let pipe = OpenOptions::new().read(true).write(true).open(&path).unwrap();
    rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK).unwrap();
    while (&pipe).write(b"\n").is_ok() {}

    // It cannot say which port it has picked. No other test listens on this address.
    let address = TcpListener::bind((Ipv4Addr::new(127, 17, 0, number), 0)).unwrap().local_addr();
    let address = address.unwrap();
    let script = if is_log_stuck { r#"exec "$@" >"$0" 2>&1"# } else { r#"exec "$@" >"$0""# };
    let mut command = Command::new("sh");
    command.args(["-c", script]).args([&path, binary()]).args(["serve", "--memory"]);
    command.args(["--log-level", "error", "--stop-timeout", timeout, "--no-root-squash"]);
    command.args(["--listen", &address.to_string()]);
    let server = Process::spawn(command);
    wait_until("the server listens", || TcpStream::connect(address).is_ok());
    let client = Client::connect(address, Tcp);
    client.put(client.mount("/memory").unwrap(), "f", "data");
    (server, (dir, pipe))
}

#[test]
fn the_process_exits_at_the_deadline_though_a_thread_hangs_in_the_kernel() {
    let (mut server, _pipe) = stuck_server(1, "2s", false);
    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(1));
    let said = "pacenfs: gave up stopping after 2 s; not flushed: 4 bytes in 1 file of /memory\n";
    assert_eq!(server.stderr(), said);
}

#[test]
fn a_second_signal_ends_the_process_before_the_deadline() {
    let (mut server, _pipe) = stuck_server(2, "1h", false);
    server.signal(Signal::INT);
    std::thread::sleep(TIMEOUT);
    server.signal(Signal::INT);
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.stderr().contains("second signal; not flushed: 4 bytes in 1 file of /memory"));
}

#[test]
fn the_process_exits_though_no_one_reads_its_log() {
    let (mut server, _pipe) = stuck_server(3, "2s", true);
    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(1));
}

#[test]
fn the_unit_gives_the_server_time_to_give_up_by_itself() {
    let unit = include_str!("../../config/pacenfs.service");
    let seconds = unit.lines().find_map(|line| line.strip_prefix("TimeoutStopSec=")).unwrap();
    assert!(seconds.parse::<u64>().unwrap() >= pacenfs::DEFAULT_STOP_TIMEOUT.as_secs() + 5);
}

//! What a program that embeds the server relies on.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pacenfs::store::{Capabilities, FileId, MemoryStore, Store, async_trait};
use pacenfs::{Clients, Error, Export};
use pacenfs_xdr::mount;
use pacenfs_xdr::nfs::Status;
use support::Transport::{Tcp, Udp};
use support::{Op, Process, Spy, TestServer, builder, export, size, wait_until};

fn memory() -> MemoryStore {
    MemoryStore::new(1 << 20)
}

#[test]
fn an_export_comes_and_goes_while_the_others_are_served() {
    let server = TestServer::of(memory());
    let (client, root) = server.mounted(Tcp);
    assert_eq!(client.mount("/new"), Err(mount::Status::Access));

    let store = Arc::new(memory());
    server.exports().add(Export::shared("/new", store.clone()).alias("/also")).unwrap();
    let file = client.put(client.mount("/new").unwrap(), "f", "data");
    let twice = server.exports().add(Export::new("/also", memory()));
    assert!(matches!(twice, Err(Error::DuplicateExport { .. })));
    assert_eq!(client.contents(file).unwrap(), b"data");

    assert!(server.remove("/also/").unwrap());
    assert!(!server.remove("/new").unwrap());
    assert_eq!(client.getattr(file), Err(Status::Stale));
    assert_eq!(client.mount("/new"), Err(mount::Status::Access));
    client.getattr(root).unwrap();
    wait_until("the server lets go of the store", || Arc::strong_count(&store) == 1);
}

#[test]
fn removal_syncs_that_exports_writes_and_says_if_it_could_not() {
    let [kept, removed, failing] = [(); 3].map(|()| Spy::new(memory()));
    let server = TestServer::start(builder());
    let client = server.client(Tcp);
    for (path, spy) in [("/kept", &kept), ("/removed", &removed), ("/failing", &failing)] {
        server.exports().add(Export::new(path, spy.clone())).unwrap();
        client.put(client.mount(path).unwrap(), "f", "uncommitted");
        spy.take_events();
    }
    server.remove("/removed").unwrap();
    assert_eq!((kept.count(Op::Commit), removed.count(Op::Commit)), (0, 1));

    failing.fail(Op::Commit, pacenfs::store::Error::Io);
    assert!(matches!(server.remove("/failing"), Err(Error::Flush(_))));
    assert_eq!(client.mount("/failing"), Err(mount::Status::Access));
}

/// The second store may know nothing of what the first still holds in memory.
#[test]
fn a_store_that_takes_over_an_export_does_not_vouch_for_the_writes_to_the_last() {
    let files = Arc::new(memory());
    let server = TestServer::of(Spy::new(files.clone()));
    let (client, root) = server.mounted(Tcp);
    let file = client.create(root, "f").unwrap();
    let written = client.write(file, 0, "data").unwrap();

    server.exports().replace(vec![export(Spy::new(files))]).unwrap();
    assert_ne!(client.commit(file, 0, 0).unwrap().verifier, written.verifier);
    let resent = client.write(file, 0, "data").unwrap();
    assert_eq!(client.commit(file, 0, 0).unwrap().verifier, resent.verifier);
}

#[test]
fn servers_in_one_process_share_nothing() {
    let (first, second) = (TestServer::of(memory()), TestServer::of(memory()));
    let ((one, one_root), (other, other_root)) = (first.mounted(Tcp), second.mounted(Udp));
    one.create(one_root, "f").unwrap();
    assert_eq!(other.lookup(other_root, "f"), Err(Status::NoEnt));
    assert_eq!(other.getattr(one_root), Err(Status::Stale));
    first.shutdown();
    other.create(other_root, "f").unwrap();
}

#[test]
fn a_runtime_with_one_thread_is_enough() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let server = builder().export(export(memory())).start().await.unwrap();
        let address = server.local_addr();
        let calls = tokio::task::spawn_blocking(move || {
            for (name, transport) in [("t", Tcp), ("u", Udp)] {
                let client = support::Client::connect(address, transport);
                let file = client.put(client.mount(support::EXPORT).unwrap(), name, "data");
                assert_eq!(client.contents(file).unwrap(), b"data");
            }
        });
        calls.await.unwrap();
        server.shutdown().await.unwrap();
    });
}

#[test]
fn a_server_can_be_run_from_a_spawned_task_and_leaves_no_store_behind() {
    let (runtime, store) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(memory()));
    let kept = store.clone();
    let life = runtime.spawn(async move {
        let builder = builder().export(export(kept.clone()));
        let hook = move |_| std::future::ready(Some(export(kept.clone())));
        let server = builder.on_mount(Clients::local(), hook).start().await?;
        server.exports().remove("/none").await?;
        server.shutdown().await
    });
    runtime.block_on(life).unwrap().unwrap();
    wait_until("the server lets go of the store", || Arc::strong_count(&store) == 1);
}

/// Notes the inodes that it is told are idle.
struct Listener {
    files: MemoryStore,
    idle_after: Option<Duration>,
    told: Arc<Mutex<Vec<u64>>>,
}

#[async_trait]
impl pacenfs::store::Wrapper for Listener {
    fn inner(&self) -> &dyn Store {
        &self.files
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.files.capabilities();
        capabilities.idle_after = self.idle_after;
        capabilities
    }

    async fn idle(&self, id: FileId) {
        self.told.lock().unwrap().push(id.inode);
    }
}

/// Behind another wrapper and an `Arc`, which must pass the notices on.
fn listening(idle_after: Option<Duration>) -> (TestServer, Arc<Mutex<Vec<u64>>>) {
    let told = Arc::<Mutex<Vec<u64>>>::default();
    let listener = Listener { files: memory(), idle_after, told: told.clone() };
    (TestServer::of(Spy::new(Arc::new(listener))), told)
}

#[test]
fn each_kind_of_use_is_followed_by_an_idle_notice() {
    let (server, told) = listening(Some(Duration::from_millis(5)));
    let (client, root) = server.mounted(Udp);
    client.mkdir(root, "d").unwrap();
    let file = client.create(root, "f").unwrap();
    let inode = client.getattr(file).unwrap().fileid;
    let expect =
        |count| wait_until("the notice comes", || *told.lock().unwrap() == vec![inode; count]);
    expect(1);
    client.write(file, 0, "data").unwrap();
    expect(2);
    client.read(file, 0, 4).unwrap();
    expect(3);
    client.setattr(file, size(0)).unwrap();
    expect(4);
}

#[test]
fn shutdown_gives_the_notices_that_are_owed_to_a_store_that_asked() {
    for (idle_after, notices) in [(Some(Duration::MAX), 1), (None, 0)] {
        let (server, told) = listening(idle_after);
        let (client, root) = server.mounted(Tcp);
        client.put(root, "f", "data");
        assert_eq!(told.lock().unwrap().len(), 0);
        server.shutdown();
        assert_eq!(told.lock().unwrap().len(), notices);
    }
}

/// The standard signals that have a handler or are ignored.
fn claimed_signals() -> Vec<u64> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let masks = status
        .lines()
        .filter_map(|line| line.strip_prefix("SigCgt:").or(line.strip_prefix("SigIgn:")));
    masks.map(|mask| u64::from_str_radix(mask.trim(), 16).unwrap() & 0x7fff_ffff).collect()
}

/// Runs itself again, alone in a process.
#[test]
fn the_library_takes_no_signal_sets_no_logger_and_prints_nothing() {
    const IS_ALONE: &str = "PACENFS_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["the_library_takes_no_signal", "--nocapture"]).env(IS_ALONE, "yes");
        let mut alone = Process::spawn(command);
        assert!(alone.wait().success());
        assert!(alone.stdout().contains("begun\nended\n"));
        return assert_eq!(alone.stderr(), "");
    }
    let (signals, dir) = (claimed_signals(), tempfile::tempdir().unwrap());
    println!("begun");
    let spy = Spy::new(pacenfs::store::LocalStore::open(dir.path()).unwrap());
    let server = TestServer::of(spy.clone());
    let (client, root) = server.mounted(Tcp);
    let file = client.put(root, "f", "data");
    // The command would log both.
    client.mount("/elsewhere").unwrap_err();
    spy.fail(Op::Commit, pacenfs::store::Error::Io);
    client.commit(file, 0, 0).unwrap_err();
    spy.heal();
    assert_eq!(claimed_signals(), signals);
    drop(server);
    assert!(!tracing::dispatcher::has_been_set());
    println!("ended");
}

//! Which replies outlive their server, and what becomes of the files that hold them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pacenfs::store::{self, *};
use pacenfs::{PacingConfig, PacingStats};
use pacenfs_xdr::nfs::*;
use rustix::process::Signal;
use support::Transport::{Tcp, Udp};
use support::*;

use crate::changes::{Change, Files};
use crate::config_support::Site;
use crate::new_ports::park;
use crate::site::MEMORY_LIMIT;

const CONFIG: &str =
    "state_dir = 'state'\n[[export]]\npath = 'a'\nmount_as = '/a'\nsquash = 'none'\n";

/// The same client, from the same port, at whichever server is there now.
fn follow(nfs: Client, addr: std::net::SocketAddr) -> Client {
    let (transport, source) = (nfs.transport(), nfs.abort());
    Client::connect_from(source, addr, transport)
}

fn connect(server: &Process, transport: Transport) -> (Client, Fh) {
    let nfs = Client::connect_from(([127, 0, 19, 2], 0).into(), server.addr(), transport);
    let root = nfs.mount("/a").unwrap();
    (nfs, root)
}

fn mkdir(nfs: &Client, root: Fh, name: &str) -> (Call, Reply) {
    let call = nfs.prepare(&MkDirArgs { at: root.at(name), attr: mode(0o755) });
    let reply = nfs.exchange(&call);
    assert_eq!(reply.status(), Ok(()));
    (call, reply)
}

fn replies(site: &Site) -> PathBuf {
    site.state_folder().join("replies")
}

fn stop(server: &mut Process) {
    server.signal(Signal::TERM);
    assert!(server.wait().success());
}

#[test]
fn every_change_gets_its_first_reply_after_a_kill_but_a_write_gets_the_new_verifier() {
    for (transport, flags) in [(Tcp, &[][..]), (Udp, &["--async"])] {
        let site = Site::new(Account::current(), CONFIG);
        let server = site.serve(flags);
        let (nfs, root) = connect(&server, transport);
        let calls = Change::ALL.map(|change| change.call(&nfs, &Files::new(&nfs, root, change)));
        let first = calls.each_ref().map(|call| nfs.exchange(call));
        let refused = nfs.prepare(&RemoveArgs { what: root.at("late") });
        assert_eq!(nfs.exchange(&refused).status(), Err(Status::NoEnt));
        nfs.create(root, "late").unwrap();

        drop(server);
        let server = site.serve(&[flags, &["--drc-entries", "64"]].concat());
        let nfs = follow(nfs, server.addr());
        for ((change, call), first) in Change::ALL.into_iter().zip(&calls).zip(first) {
            let again = nfs.exchange(call);
            if change == Change::Write {
                let verifier = |reply: &Reply| reply.results::<WriteArgs<'_>>().unwrap().verifier;
                assert_ne!(verifier(&again), verifier(&first));
            } else {
                assert_eq!(again, first, "{change:?}");
            }
        }
        assert_eq!(nfs.exchange(&refused).status(), Err(Status::NoEnt));
    }
}

#[test]
fn the_file_is_private_and_has_no_data_and_damage_costs_only_the_damaged_replies() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, [bool; 2]); 5] = [
        (|_| {}, [true, true]),
        (|file| file.truncate(file.len() - 3), [true, true]),
        (|file| *file.iter_mut().nth_back(30).unwrap() ^= 1, [true, true]),
        (|file| file[24] = b'2', [false, false]),
        (|file| file[32..].fill(0), [false, false]),
    ];
    for (case, (damage, kept)) in damages.into_iter().enumerate() {
        let site = Site::new(Account::current(), CONFIG);
        let mut server = site.serve(&[]);
        let (nfs, root) = connect(&server, Tcp);
        nfs.put(root, "file", "secret data");
        nfs.symlink(root, "link", "secret target").unwrap();
        let exchanges = ["one", "last"].map(|name| mkdir(&nfs, root, name));
        stop(&mut server);

        let (path, mut bytes) = (replies(&site), fs::read(replies(&site)).unwrap());
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!bytes.windows(6).any(|window| window == b"secret"));
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();

        let server = site.serve(&[]);
        assert_eq!(server.stderr().contains("replies.damaged"), case > 0, "case {case}");
        assert_eq!(fs::read(path.with_extension("damaged")).ok(), (case > 0).then_some(bytes));
        let nfs = follow(nfs, server.addr());
        let again = exchanges.each_ref().map(|(call, _)| nfs.exchange(call));
        let expected = kept.map(|is_kept| if is_kept { Ok(()) } else { Err(Status::Exist) });
        assert_eq!(again.each_ref().map(Reply::status), expected, "case {case}");
        // Without its reply, the last is still known to have been made.
        assert_eq!([again[0] == exchanges[0].1, again[1] == exchanges[1].1], [kept[0], case == 0]);
    }
}

#[test]
fn replies_come_back_with_a_state_directory_that_was_removed() {
    let site = Site::new(Account::current(), CONFIG);
    let mut server = site.serve(&[]);
    let (nfs, root) = connect(&server, Tcp);
    let (before, path) = (mkdir(&nfs, root, "before"), replies(&site));
    wait_until("the reply is in the file", || path.exists());
    fs::rename(site.path("state"), site.path("gone")).unwrap();
    let after = mkdir(&nfs, root, "after");
    stop(&mut server);
    let server = site.serve(&[]);
    let nfs = follow(nfs, server.addr());
    assert_eq!([nfs.exchange(&before.0), nfs.exchange(&after.0)], [before.1, after.1]);
}

#[test]
fn a_second_server_leaves_the_first_ones_replies_alone() {
    let (dir, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let serve = || {
        let store = Keyed(LocalStore::open(&dir).unwrap());
        TestServer::start(builder().export(export(store).state_dir(state.path())))
    };
    let (first, second) = (serve(), serve());
    let ((nfs, root), (other, _)) = (first.mounted(Tcp), second.mounted(Tcp));
    let (call, reply) = mkdir(&nfs, root, "first");
    mkdir(&other, root, "second");
    second.shutdown();
    drop(first);
    let third = serve();
    assert_eq!(follow(nfs, third.addr()).exchange(&call), reply);
    third.shutdown();
    let file = fs::read(state.path().join("replies")).unwrap();
    assert!(!file.windows(6).any(|window| window == b"second"));
}

/// Keeps its own handle key, so that a server need not wait for the state directory.
struct Keyed<S>(S);

impl<S: Store> Wrapper for Keyed<S> {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        capabilities.handle_key = Some([7; 16]);
        capabilities
    }
}

#[test]
fn a_reply_that_went_to_a_new_port_stays_with_that_port_after_a_restart() {
    let [dir, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let serve = || {
        let spy = Spy::new(LocalStore::open(&dir).unwrap());
        (TestServer::start(builder().export(export(spy.clone()).state_dir(state.path()))), spy)
    };
    let (server, spy) = serve();
    let source = ([127, 0, 19, 3], 0).into();
    let [nfs, moved] = [(); 2].map(|()| Client::connect_from(source, server.addr(), Tcp));
    let (root, gate) = (nfs.mount(EXPORT).unwrap(), spy.hold(Op::Create));
    let call = nfs.start(&MkDirArgs { at: root.at("dir"), attr: mode(0o755) });
    gate.wait_for(1);
    let first_port = nfs.abort();
    park(&server, &moved, &call);
    gate.release();
    let reply = moved.reply_to(&call);
    assert_eq!(reply.status(), Ok(()));

    let moved = moved.abort();
    server.shutdown();
    drop(spy);
    let (server, _) = serve();
    let resend = |source| Client::connect_from(source, server.addr(), Tcp).exchange(&call);
    assert_eq!((resend(first_port).status(), resend(moved)), (Err(Status::Exist), reply));
}

#[test]
fn a_stuck_export_puts_off_new_changes_but_leaves_a_resend_from_before_the_restart_unanswered() {
    let [dir, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let serve = || {
        let (spy, mut pacing) =
            (Spy::new(LocalStore::open(&dir).unwrap()), PacingConfig::default());
        (pacing.stuck_timeout, pacing.min_running, pacing.max_running) =
            (Duration::from_secs(1), 2, 4);
        let export = export(spy.clone()).state_dir(state.path());
        (TestServer::start(builder().export(export).pacing(pacing)), spy)
    };
    let (server, spy) = serve();
    let nfs = Client::connect_from(([127, 0, 19, 5], 0).into(), server.addr(), Tcp);
    let root = nfs.mount(EXPORT).unwrap();
    let ((call, reply), source) = (mkdir(&nfs, root, "dir"), nfs.abort());
    server.shutdown();
    drop(spy);

    let (server, spy) = serve();
    let (nfs, gate) = (Client::connect_from(source, server.addr(), Tcp), spy.hold(Op::Attributes));
    // More than may run or wait.
    let new = MkDirArgs { at: root.at("dir"), attr: mode(0o700) };
    let flood = || Vec::from_iter((0..140).map(|_| nfs.start(&new).xid));
    flood();
    assert_eq!(nfs.receive().status(), Err(Status::Jukebox));
    nfs.send(&call);
    let later = flood();
    let mut earlier =
        std::iter::repeat_with(|| nfs.receive()).take_while(|it| !later.contains(&it.xid()));
    assert!(earlier.all(|it| it.xid() != call.xid || it == reply));
    gate.release();
    nfs.abort();
    wait_until("nothing is stuck", || {
        let PacingStats { stuck_calls, queued_calls, running_calls, .. } = server.stats().pacing;
        stuck_calls + queued_calls + running_calls == 0
    });
    assert_eq!(Client::connect_from(source, server.addr(), Tcp).exchange(&call), reply);
}

#[test]
fn a_change_runs_again_in_a_store_that_the_restart_emptied() {
    let state = tempfile::tempdir().unwrap();
    let serve = || {
        let store = Keyed(MemoryStore::new(MEMORY_LIMIT));
        TestServer::start(builder().export(export(store).state_dir(state.path())))
    };
    let server = serve();
    let (nfs, root) = server.mounted(Tcp);
    let (call, _) = mkdir(&nfs, root, "lost");
    server.shutdown();
    let server = serve();
    let nfs = follow(nfs, server.addr());
    assert_eq!(nfs.exchange(&call).status(), Ok(()));
    assert!(nfs.lookup(root, "lost").is_ok());
}

#[test]
fn a_directory_that_was_made_anew_has_no_replies() {
    let site = Site::new(Account::current(), CONFIG);
    let mut server = site.serve(&[]);
    let (nfs, root) = connect(&server, Tcp);
    let (call, _) = mkdir(&nfs, root, "lost");
    stop(&mut server);
    fs::rename(site.path("a"), site.path("former")).unwrap();
    site.add_directory("a");
    let server = site.serve(&[]);
    assert_eq!(follow(nfs, server.addr()).exchange(&call).status(), Err(Status::Stale));
}

/// Keeps what has been committed, but is not a directory.
struct Persistent(MemoryStore);

impl Wrapper for Persistent {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        capabilities.persistent = true;
        capabilities
    }
}

#[test]
fn an_unsynced_change_to_a_store_that_may_lose_it_runs_again() {
    let store = Arc::new(Persistent(MemoryStore::new(MEMORY_LIMIT)));
    let state = tempfile::tempdir().unwrap();
    let serve = || {
        let rule = pacenfs::Rule::default().sync(false);
        let export = pacenfs::Export::new(EXPORT, Arc::clone(&store)).state_dir(state.path());
        TestServer::start(builder().export(export.allow(pacenfs::Clients::local(), rule)))
    };
    let server = serve();
    let (nfs, root) = server.mounted(Tcp);
    let (call, _) = mkdir(&nfs, root, "lost");
    nfs.rmdir(root, "lost").unwrap();
    server.shutdown();
    let server = serve();
    let nfs = follow(nfs, server.addr());
    assert_eq!(nfs.exchange(&call).status(), Ok(()));
    assert!(nfs.lookup(root, "lost").is_ok());
}

/// Remembers each call with its change, as a bucket can.
struct Remembering {
    files: MemoryStore,
    calls: Mutex<HashMap<CallId, Recalled>>,
}

impl Remembering {
    fn note(&self, caller: &Caller, made: Option<FileId>) {
        let earlier =
            self.calls.lock().unwrap().insert(caller.call().unwrap(), Recalled::new(made));
        assert_eq!(earlier, None, "a call ran twice");
    }
}

#[async_trait]
impl Wrapper for Remembering {
    fn inner(&self) -> &dyn Store {
        &self.files
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        capabilities.remembers_calls = true;
        capabilities
    }

    async fn recall(&self, _: &Caller, call: CallId) -> store::Result<Option<Recalled>> {
        Ok(self.calls.lock().unwrap().get(&call).copied())
    }

    async fn move_call(&self, _: &Caller, from: CallId, to: CallId) -> store::Result<()> {
        let mut calls = self.calls.lock().unwrap();
        let record = calls.remove(&from);
        calls.extend(record.map(|record| (to, record)));
        Ok(())
    }

    async fn set_attributes(
        &self,
        by: &Caller,
        id: FileId,
        to: &SetAttributes,
    ) -> store::Result<()> {
        self.inner().set_attributes(by, id, to).await.inspect(|_| self.note(by, None))
    }

    async fn create(
        &self,
        by: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> store::Result<Attributes> {
        let made = self.inner().create(by, dir, name, file, initial).await;
        made.inspect(|made| self.note(by, Some(made.id)))
    }

    async fn remove(&self, by: &Caller, dir: FileId, name: &Name) -> store::Result<()> {
        self.inner().remove(by, dir, name).await.inspect(|_| self.note(by, None))
    }

    async fn remove_dir(&self, by: &Caller, dir: FileId, name: &Name) -> store::Result<()> {
        self.inner().remove_dir(by, dir, name).await.inspect(|_| self.note(by, None))
    }

    async fn rename(
        &self,
        by: &Caller,
        from: FileId,
        name: &Name,
        to: FileId,
        new_name: &Name,
    ) -> store::Result<()> {
        self.inner().rename(by, from, name, to, new_name).await.inspect(|_| self.note(by, None))
    }

    async fn link(&self, by: &Caller, id: FileId, dir: FileId, name: &Name) -> store::Result<()> {
        self.inner().link(by, id, dir, name).await.inspect(|_| self.note(by, None))
    }
}

#[test]
fn a_store_that_remembers_calls_answers_a_resend_to_another_server() {
    let store = Remembering { files: MemoryStore::new(MEMORY_LIMIT), calls: Mutex::default() };
    let store = Arc::new(store);
    let [first, second] = [(); 2].map(|()| TestServer::of(Arc::clone(&store)));
    for change in Change::ALL.into_iter().filter(|&change| change != Change::Write) {
        let (nfs, root) = first.mounted(Tcp);
        let call = change.call(&nfs, &Files::new(&nfs, root, change));
        let reply = nfs.exchange(&call);
        let nfs = follow(nfs, second.addr());
        let again = nfs.exchange(&call);
        assert_eq!([reply.status(), again.status()], [Ok(()); 2], "{change:?}");
        if change.op() == Op::Create {
            let [one, other] = [&reply, &again].map(|it| it.results::<MkDirArgs<'_>>().unwrap());
            assert_eq!((one.object, one.attr), (other.object, other.attr), "{change:?}");
        }
        if change != Change::SetAttr {
            assert!(second.client(Tcp).exchange(&call).status().is_err(), "{change:?}");
        }
    }
}

#[test]
fn a_store_that_remembers_calls_gives_a_lost_reply_to_the_new_port_alone() {
    let store = Remembering { files: MemoryStore::new(MEMORY_LIMIT), calls: Mutex::default() };
    let spy = Spy::new(store);
    let [server, successor] =
        [(); 2].map(|()| TestServer::start(builder().export(export(spy.clone()))));
    let source = ([127, 0, 19, 4], 0).into();
    let [nfs, twin] = [(); 2].map(|()| Client::connect_from(source, server.addr(), Tcp));
    let (root, gate) = (nfs.mount(EXPORT).unwrap(), spy.hold(Op::Create));
    let call = nfs.start(&MkDirArgs { at: root.at("dir"), attr: mode(0o755) });
    gate.wait_for(1);
    let first_port = nfs.abort();
    park(&server, &twin, &call);
    gate.release();
    assert_eq!((twin.reply_to(&call).status(), spy.count(Op::Create)), (Ok(()), 1));
    for server in [&server, &successor] {
        let first = Client::connect_from(first_port, server.addr(), Tcp);
        assert_eq!(first.exchange(&call).status(), Err(Status::Exist));
        first.abort();
    }
    assert_eq!(follow(twin, successor.addr()).exchange(&call).status(), Ok(()));
}

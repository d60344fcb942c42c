//! A server that is killed at each step between a call's arrival and its reply.
//!
//! The server is this test program, started again, with a store that ends its process on request.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, fs};

use pacenfs::store::{self, *};
use pacenfs_xdr::acl::SetAclArgs;
use pacenfs_xdr::nfs::{self as wire, *};
use rustix::process::{Signal, getpid, kill_process};
use support::Transport::Tcp;
use support::*;
use tempfile::TempDir;

use crate::acls;

const SITE_VARIABLE: &str = "PACENFS_TEST_CRASH_SITE";
/// A LOOKUP of this and a number makes the server die after that many steps.
const FUSE: &str = "die-after-";
/// While the site has this file, the store says to try later, and adds a byte to it each time.
const BUSY: &str = "busy";
const MODE: u32 = 0o764;
const TIME: Time = Time { seconds: 1_000_000, nanoseconds: 0 };

/// A step is the start or the end of a store's method. A change of several attributes has more.
struct Mortal {
    inner: LocalStore,
    is_local: bool,
    steps_left: AtomicU32,
    busy: std::path::PathBuf,
}

impl Mortal {
    fn step(&self) {
        if self.steps_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1) {
            kill_process(getpid(), Signal::KILL).unwrap();
            loop {
                std::thread::park();
            }
        }
    }

    async fn around<T>(&self, call: impl Future<Output = T>) -> T {
        self.step();
        let result = call.await;
        self.step();
        result
    }
}

#[async_trait]
impl Wrapper for Mortal {
    fn inner(&self) -> &dyn Store {
        &self.inner
    }

    fn as_local(&self) -> Option<&dyn std::any::Any> {
        self.inner().as_local().filter(|_| self.is_local)
    }

    fn has_acls(&self) -> bool {
        self.inner().has_acls()
    }

    async fn attributes(&self, caller: &Caller, id: FileId) -> store::Result<Attributes> {
        self.step();
        if let Ok(mut busy) = fs::File::options().append(true).open(&self.busy) {
            busy.write_all(b".").unwrap();
            return Err(store::Error::TryLater);
        }
        self.inner().attributes(caller, id).await
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> store::Result<Attributes> {
        if let Some(steps) = name.to_string().strip_prefix(FUSE) {
            self.steps_left.store(steps.parse().unwrap(), SeqCst);
            return self.inner().attributes(caller, dir).await;
        }
        self.step();
        self.inner().lookup(caller, dir, name).await
    }

    async fn set_attributes(
        &self,
        by: &Caller,
        id: FileId,
        to: &SetAttributes,
    ) -> store::Result<()> {
        let size = SetAttributes::default().with_size(to.size);
        self.around(self.inner().set_attributes(by, id, &size)).await?;
        self.inner().set_attributes(by, id, &to.with_size(None)).await.inspect(|_| self.step())
    }

    async fn set_acl(
        &self,
        by: &Caller,
        id: FileId,
        kind: AclKind,
        acl: Option<&Acl>,
    ) -> store::Result<()> {
        self.around(self.inner().set_acl(by, id, kind, acl)).await
    }

    async fn commit(&self, _: &Caller, _: FileId, _: ByteRange) -> store::Result<()> {
        // No power is cut here, so the tests need not wait for the disk.
        self.around(async { Ok(()) }).await
    }

    async fn create(
        &self,
        by: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> store::Result<Attributes> {
        let bare = SetAttributes::default().with_mode(initial.mode.map(|mode| mode & 0o700));
        let made = self.around(self.inner().create(by, dir, name, file, &bare)).await?;
        self.inner().set_attributes(by, made.id, initial).await?;
        self.step();
        self.inner().attributes(by, made.id).await
    }

    async fn remove(&self, by: &Caller, dir: FileId, name: &Name) -> store::Result<()> {
        self.around(self.inner().remove(by, dir, name)).await
    }

    async fn remove_dir(&self, by: &Caller, dir: FileId, name: &Name) -> store::Result<()> {
        self.around(self.inner().remove_dir(by, dir, name)).await
    }

    async fn rename(
        &self,
        by: &Caller,
        from: FileId,
        name: &Name,
        to: FileId,
        new_name: &Name,
    ) -> store::Result<()> {
        self.around(self.inner().rename(by, from, name, to, new_name)).await
    }

    async fn link(&self, by: &Caller, id: FileId, dir: FileId, name: &Name) -> store::Result<()> {
        self.around(self.inner().link(by, id, dir, name)).await
    }
}

struct Site {
    server: Process,
    addr: SocketAddr,
    dir: TempDir,
}

impl Site {
    /// In the child, this serves and does not return.
    fn new(is_local: bool) -> Self {
        if let Some(site) = env::var_os(SITE_VARIABLE) {
            let inner = LocalStore::open(Path::new(&site).join("export")).unwrap();
            let busy = Path::new(&site).join(BUSY);
            let export = export(Mortal { inner, is_local, steps_left: 0.into(), busy });
            let export = export.state_dir(Path::new(&site).join("state"));
            let server = TestServer::start(builder().export(export));
            eprintln!("{}", server.addr());
            std::thread::sleep(10 * DEADLINE);
            std::process::exit(1);
        }
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("export")).unwrap();
        let (server, addr) = Self::start(dir.path());
        Self { server, addr, dir }
    }

    fn start(dir: &Path) -> (Process, SocketAddr) {
        let mut command = Command::new(env::current_exe().unwrap());
        let test = std::thread::current().name().unwrap().to_owned();
        command.args(["--exact", &test, "--nocapture"]).env(SITE_VARIABLE, dir);
        let server = Process::spawn(command);
        wait_until("the server listens", || server.stderr().ends_with('\n'));
        let addr = server.stderr().trim().parse().unwrap();
        (server, addr)
    }

    fn restart(&mut self) {
        self.server.kill();
        (self.server, self.addr) = Self::start(self.dir.path());
    }

    fn client(&self) -> Client {
        Client::connect_from(([127, 0, 19, 1], 0).into(), self.addr, Tcp)
    }

    /// A new directory with `file` and `subdir`.
    fn files(&self, name: String) -> Files {
        let (nfs, path) = (self.client(), self.dir.path().join("export").join(&name));
        fs::create_dir_all(path.join("subdir")).unwrap();
        fs::write(path.join("file"), "data").unwrap();
        let dir = nfs.lookup(nfs.mount(EXPORT).unwrap(), name).unwrap();
        let file = nfs.lookup(dir, "file").unwrap();
        Files { dir, file, ctime: nfs.getattr(file).unwrap().ctime, path }
    }

    /// Kills the server at that step of `call`, or after its last, and starts another. Returns any
    /// reply, and the client's address.
    fn crash(&mut self, files: &Files, call: &Call, step: u32) -> (Option<Reply>, SocketAddr) {
        let nfs = self.client();
        nfs.lookup(files.dir, format!("{FUSE}{step}")).unwrap();
        nfs.send(call);
        let reply = nfs.wire().receive(DEADLINE).ok().map(Reply);
        self.restart();
        (reply, nfs.abort())
    }

    fn resend(&self, source: SocketAddr, call: &Call) -> Reply {
        Client::connect_from(source, self.addr, Tcp).exchange(call)
    }
}

struct Files {
    dir: Fh,
    file: Fh,
    ctime: Time,
    path: std::path::PathBuf,
}

/// The changes that fail if they run twice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    GuardedSetAttr,
    GuardedCreate,
    ExclusiveCreate,
    MkDir,
    Symlink,
    MkNod,
    Remove,
    RmDir,
    Rename,
    Link,
}

impl Change {
    const ALL: [Self; 10] = [
        Self::GuardedSetAttr,
        Self::GuardedCreate,
        Self::ExclusiveCreate,
        Self::MkDir,
        Self::Symlink,
        Self::MkNod,
        Self::Remove,
        Self::RmDir,
        Self::Rename,
        Self::Link,
    ];

    fn call(self, Files { dir, file, ctime, .. }: &Files, client: u8) -> Call {
        let (user, at) = (&User::root(), dir.at("new"));
        let attr = SetAttr { mtime: wire::SetTime::Client { time: TIME }, ..mode(MODE) };
        match self {
            Self::GuardedSetAttr => {
                // A guard sees no change within one tick of the file system's clock.
                std::thread::sleep(Duration::from_millis(15));
                let attr = SetAttr { size: Some(1), ..attr };
                Call::new(user, &SetAttrArgs { object: file.arg(), attr, guard: Some(*ctime) })
            }
            Self::GuardedCreate => {
                Call::new(user, &CreateArgs { at, how: CreateHow::Guarded { attr } })
            }
            Self::ExclusiveCreate => {
                let how = CreateHow::Exclusive { verifier: [client; 8] };
                Call::new(user, &CreateArgs { at, how })
            }
            Self::MkDir => Call::new(user, &MkDirArgs { at, attr }),
            Self::Symlink => Call::new(user, &SymlinkArgs { at, attr, target: b"file" }),
            Self::MkNod => Call::new(user, &MkNodArgs { at, what: Node::Fifo { attr } }),
            Self::Remove => Call::new(user, &RemoveArgs { what: dir.at("file") }),
            Self::RmDir => Call::new(user, &RmDirArgs { what: dir.at("subdir") }),
            Self::Rename => Call::new(user, &RenameArgs { from: dir.at("file"), to: at }),
            Self::Link => Call::new(user, &LinkArgs { file: file.arg(), at }),
        }
    }

    fn refusal(self) -> Status {
        match self {
            Self::GuardedSetAttr => Status::NotSync,
            Self::Remove | Self::RmDir | Self::Rename => Status::NoEnt,
            _ => Status::Exist,
        }
    }

    /// Whether the disk shows any of it, and all of it.
    fn progress(self, files: &Files) -> (bool, bool) {
        let at = |name| fs::symlink_metadata(files.path.join(name)).ok();
        let is_set = |it: &fs::Metadata| {
            it.mtime() == i64::from(TIME.seconds) && (it.is_symlink() || it.mode() & 0o777 == MODE)
        };
        match self {
            Self::GuardedSetAttr => at("file").map(|it| (it.len() == 1, is_set(&it))).unwrap(),
            Self::Remove => (at("file").is_none(), true),
            Self::RmDir => (at("subdir").is_none(), true),
            Self::ExclusiveCreate | Self::Rename | Self::Link => (at("new").is_some(), true),
            _ => (at("new").is_some(), at("new").is_some_and(|it| is_set(&it))),
        }
    }

    /// Checks that a successful reply is whole, and names the new file.
    fn check(self, reply: &Reply, nfs: &Client, files: &Files) {
        match self {
            Self::GuardedSetAttr | Self::Remove | Self::RmDir => {
                assert!(reply.results::<RemoveArgs<'_>>().unwrap().after.is_some());
            }
            Self::Rename => assert!(reply.results::<RenameArgs<'_>>().is_ok()),
            Self::Link => {
                assert_eq!(reply.results::<LinkArgs<'_>>().unwrap().attr.unwrap().nlink, 2)
            }
            _ => {
                let made = reply.results::<MkDirArgs<'_>>().unwrap().object.unwrap();
                assert_eq!(Ok(Fh::new(made.0)), nfs.lookup(files.dir, "new"));
            }
        }
    }
}

/// When another client asks for the same change.
#[derive(Clone, Copy, PartialEq)]
enum Rival {
    Never,
    BeforeTheCall,
    BeforeTheResend,
}

fn kill_at_every_step(mut site: Site, rival: Rival) {
    for change in Change::ALL {
        let mut interrupted = 0;
        for step in 1.. {
            let files = site.files(format!("{change:?}-{step}"));
            let (call, other) = (change.call(&files, 1), change.call(&files, 2));
            let what = format!("{change:?}, killed at step {step}");
            if rival == Rival::BeforeTheCall {
                assert_eq!(site.client().exchange(&other).status(), Ok(()), "{what}");
            }
            let (first, source) = site.crash(&files, &call, step);
            let (had_begun, _) = change.progress(&files);
            interrupted += u32::from(had_begun && first.is_none());
            if rival == Rival::BeforeTheResend {
                let expected = if had_begun { Err(change.refusal()) } else { Ok(()) };
                assert_eq!(site.client().exchange(&other).status(), expected, "{what}");
            }

            let again = site.resend(source, &call);
            if rival == Rival::Never || (rival == Rival::BeforeTheResend && had_begun) {
                assert_eq!(again.status(), Ok(()), "{what}");
                change.check(&again, &site.client(), &files);
            } else {
                assert_eq!(again.status(), Err(change.refusal()), "{what}");
            }
            assert_eq!(change.progress(&files), (true, true), "{what}");
            if let Some(first) = first {
                assert_eq!(again, first, "{what}");
                break;
            }
        }
        assert!(interrupted >= 2, "{change:?} was not killed between its change and its reply");
    }
}

#[test]
fn a_resend_succeeds_wherever_the_server_died() {
    kill_at_every_step(Site::new(true), Rival::Never);
}

#[test]
fn a_call_that_had_to_fail_still_fails_wherever_the_server_died() {
    kill_at_every_step(Site::new(true), Rival::BeforeTheCall);
}

#[test]
fn of_two_clients_the_one_whose_change_was_made_succeeds_though_it_comes_second() {
    kill_at_every_step(Site::new(true), Rival::BeforeTheResend);
}

#[test]
fn the_same_holds_for_a_store_that_is_not_a_directory() {
    kill_at_every_step(Site::new(false), Rival::BeforeTheResend);
}

#[test]
fn two_calls_that_race_for_a_name_get_one_success_wherever_the_server_dies() {
    let mut site = Site::new(true);
    for step in 1.. {
        let files = site.files(format!("{step}"));
        let racers = [1, 2].map(|client| (site.client(), Change::MkDir.call(&files, client)));
        site.client().lookup(files.dir, format!("{FUSE}{step}")).unwrap();
        racers.iter().for_each(|(nfs, call)| drop(nfs.wire().send(&call.bytes)));
        let first = racers.each_ref().map(|(nfs, _)| nfs.wire().receive(DEADLINE).ok().map(Reply));
        site.restart();
        let resends = racers.map(|(nfs, call)| (nfs.abort(), call));
        let mut statuses = [1, 0].map(|at| {
            let again = site.resend(resends[at].0, &resends[at].1);
            assert!(first[at].as_ref().is_none_or(|first| *first == again), "step {step}");
            again.status()
        });
        statuses.sort();
        assert_eq!(statuses, [Ok(()), Err(Status::Exist)], "step {step}");
        if first.iter().all(Option::is_some) {
            break;
        }
    }
}

#[test]
fn a_truncation_is_not_repeated_over_what_another_client_has_written_since() {
    let mut site = Site::new(true);
    for by_create in [false, true] {
        for step in 1.. {
            let files = site.files(format!("{by_create}-{step}"));
            let (user, at, attr) = (&User::root(), files.dir.at("file"), size(0));
            let call = match by_create {
                true => Call::new(user, &CreateArgs { at, how: CreateHow::Unchecked { attr } }),
                false => {
                    Call::new(user, &SetAttrArgs { object: files.file.arg(), attr, guard: None })
                }
            };
            let (first, source) = site.crash(&files, &call, step);
            let contents = || fs::read(files.path.join("file")).unwrap();
            let expected = if contents().is_empty() { &b"newer"[..] } else { b"" };
            site.client().write(files.file, 0, "newer").unwrap();
            let again = site.resend(source, &call);
            assert_eq!((again.status(), &*contents()), (Ok(()), expected), "step {step}");
            if by_create {
                let made = again.results::<CreateArgs<'_>>().unwrap().object;
                assert_eq!(made, Some(files.file.arg()), "step {step}");
            }
            if first.is_some() {
                break;
            }
        }
    }
}

#[test]
fn a_resend_finishes_a_directorys_lists_but_does_not_set_them_over_a_later_chmod() {
    if IS_PORTABLE {
        return;
    }
    let mut site = Site::new(true);
    let (old, mode_only, default) = (acls::plain(0o755), acls::plain(0o750), acls::plain(0o770));
    let cases = [[&acls::SHARED[..], &default], [&mode_only, &[]], [&old, &default]];
    for (case, wanted) in cases.into_iter().enumerate() {
        let mut interrupted = 0;
        for step in 1.. {
            let files = site.files(format!("{case}-{step}"));
            let dir = site.client().mkdir(files.dir, "new").unwrap();
            site.client().setattr(dir, mode(0o755)).unwrap();
            let call = acls::set_call(&site.client(), dir, wanted[0], wanted[1], |_| ());
            let (first, source) = site.crash(&files, &call, step);
            let (nfs, what) = (site.client(), format!("case {case}, killed at step {step}"));
            let mut expected = wanted.map(Vec::from);
            if acls::get(&nfs, dir) == expected {
                interrupted += u32::from(first.is_none());
                nfs.setattr(dir, mode(0o700)).unwrap();
                expected = acls::get(&nfs, dir);
            }
            let again = site.resend(source, &call);
            assert!(again.results::<SetAclArgs<'_>>().unwrap().is_some(), "{what}");
            assert_eq!(acls::get(&nfs, dir), expected, "{what}");
            if first.is_some() {
                break;
            }
        }
        assert!(interrupted >= 2, "case {case} was not killed between its change and its reply");
    }
}

#[test]
fn the_resend_of_a_change_that_was_made_is_never_told_to_try_later() {
    let mut site = Site::new(true);
    let (files, call, source) = (1..)
        .find_map(|step| {
            let files = site.files(format!("{step}"));
            let call = Change::MkDir.call(&files, 1);
            let (first, source) = site.crash(&files, &call, step);
            assert!(first.is_none(), "no crash came between the change and its reply");
            Change::MkDir.progress(&files).1.then_some((files, call, source))
        })
        .unwrap();
    // A change has the journal's doubts settled.
    site.client().rmdir(files.dir, "subdir").unwrap();
    let (nfs, busy) = (Client::connect_from(source, site.addr, Tcp), site.dir.path().join(BUSY));
    fs::write(&busy, "").unwrap();
    let new = MkDirArgs { at: files.dir.at("other"), attr: mode(MODE) };
    assert_eq!(nfs.status(&new), Err(Status::Jukebox));
    let asked = || fs::metadata(&busy).unwrap().len();
    let before = asked();
    wait_until("the resend meets the busy store", || {
        nfs.send(&call);
        asked() > before
    });
    fs::remove_file(&busy).unwrap();
    let mut reply = None;
    wait_until("a resend is answered", || {
        nfs.send(&call);
        reply = nfs.wire().receive(Duration::from_millis(100)).ok().map(Reply);
        reply.is_some()
    });
    assert_eq!(reply.unwrap().status(), Ok(()));
}

#[test]
fn a_verdict_survives_the_name_being_used_again_and_a_second_crash() {
    let mut site = Site::new(true);
    for step in 1.. {
        let files = site.files(format!("{step}"));
        let call = Change::MkDir.call(&files, 1);
        let (first, source) = site.crash(&files, &call, step);
        let was_made = site.client().rmdir(files.dir, "new").is_ok();
        site.restart();
        assert_eq!(site.resend(source, &call).status(), Ok(()), "step {step}");
        assert_eq!(files.path.join("new").exists(), !was_made, "step {step}");
        if first.is_some() {
            break;
        }
    }
}

#[test]
fn an_unanswered_change_passes_to_one_new_port_and_an_answered_one_to_none() {
    let mut site = Site::new(true);
    for step in 1.. {
        let files = site.files(format!("{step}"));
        let call = Change::MkDir.call(&files, 1);
        let (first, source) = site.crash(&files, &call, step);
        // Held, so that no other connection is given its port.
        let old_port = Client::connect_from(source, site.addr, Tcp);
        let (moved, third) = (site.client(), site.client());
        let statuses = [&moved, &old_port, &third].map(|nfs| nfs.exchange(&call).status());
        let mut expected = [Err(Status::Exist); 3];
        expected[usize::from(first.is_some())] = Ok(());
        assert_eq!(statuses, expected, "step {step}");
        if first.is_some() {
            break;
        }
    }
}

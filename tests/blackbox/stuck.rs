//! Stores that do not answer: what waits for them, what is put off, and what goes on.

use std::net::Shutdown;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::{Duration, Instant};

use pacenfs::store::MemoryStore;
use pacenfs::{Clients, Export, PacingConfig, PacingStats, Rule, Squash};
use pacenfs_xdr::mount::{self, MountArgs};
use pacenfs_xdr::nfs::*;
use pacenfs_xdr::nlm;
use pacenfs_xdr::rpc::Arguments;
use support::Transport::{Tcp, Udp};
use support::*;

use crate::locks_support::{ALL, Kind, Locker};

/// A spied-on export with two files, and another export with one.
struct Scene {
    server: TestServer,
    spy: Spy,
    nfs: Client,
    root: Fh,
    bad: Fh,
    good: Fh,
    elsewhere: Fh,
}

impl Scene {
    fn new(transport: Transport) -> Self {
        Self::with(transport, export, |_| {})
    }

    fn with(
        transport: Transport,
        export: impl FnOnce(Spy) -> Export,
        adjust: impl FnOnce(&mut PacingConfig),
    ) -> Self {
        let (spy, mut config) = (Spy::new(MemoryStore::new(256 << 20)), PacingConfig::default());
        config.stuck_timeout = Duration::from_secs(1);
        adjust(&mut config);
        let other =
            Export::new("/other", MemoryStore::new(1 << 20)).allow(Clients::local(), open());
        let builder = builder().export(export(spy.clone())).export(other).pacing(config);
        let server = TestServer::start(builder);
        let (nfs, root) = server.mounted(transport);
        let [bad, good] = ["bad", "good"].map(|name| nfs.put(root, name, name));
        let elsewhere = nfs.put(nfs.mount("/other").unwrap(), "file", "elsewhere");
        Self { server, spy, nfs, root, bad, good, elsewhere }
    }

    /// One call of each kind runs at a time, and none looks stuck however long it is held.
    fn one_at_a_time() -> Self {
        Self::with(Tcp, export, |config| {
            (config.min_running, config.max_running) = (1, 1);
            config.stuck_timeout = 100 * DEADLINE;
        })
    }

    fn stats(&self) -> PacingStats {
        self.server.stats().pacing
    }

    fn inode(&self, file: Fh) -> u64 {
        self.nfs.getattr(file).unwrap().fileid
    }

    fn hang(&self, op: Op) -> Gate {
        self.spy.hold_files(op, [self.inode(self.bad)])
    }

    #[track_caller]
    fn wait_for(&self, what: &str, condition: impl Fn(PacingStats) -> bool) {
        wait_until(what, || condition(self.stats()));
    }

    #[track_caller]
    fn wait_for_calls(&self, count: usize) {
        self.wait_for("the server has taken the calls in", |stats| {
            stats.queued_calls + stats.running_calls + stats.put_off_calls as usize == count
        });
    }

    /// Sends a call, and returns its reply and those that came first.
    #[track_caller]
    fn overtake(&self, args: &impl Arguments) -> (Reply, Vec<Reply>) {
        let (call, mut others) = (self.nfs.start(args), Vec::new());
        loop {
            match self.nfs.receive() {
                reply if reply.xid() == call.xid => return (reply, others),
                reply => others.push(reply),
            }
        }
    }

    /// Returns how many other calls were answered meanwhile, all of them with JUKEBOX.
    #[track_caller]
    fn assert_served(&self, args: &impl Arguments) -> usize {
        let (reply, others) = self.overtake(args);
        assert_eq!(reply.status(), Ok(()));
        others.iter().for_each(|other| assert_eq!(other.status(), Err(Status::Jukebox)));
        others.len()
    }

    fn start_mkdirs(&self, client: &Client, count: usize) -> Vec<Call> {
        let mkdir = |number: usize| {
            let name = number.to_string();
            client.start(&MkDirArgs { at: self.root.at(&name), attr: mode(0o755) })
        };
        (0..count).map(mkdir).collect()
    }
}

fn open() -> Rule {
    Rule::default().squash(Squash::None)
}

fn read(file: &Fh) -> ReadArgs<'_> {
    ReadArgs { file: file.arg(), offset: 0, count: 4096 }
}

#[test]
fn a_thousand_reads_of_a_hung_file_leave_their_connection_to_other_files() {
    for transport in Transport::BOTH {
        let scene = Scene::new(transport);
        let (inode, gate) = (scene.inode(scene.bad), scene.hang(Op::Read));
        for batch in 1..=20 {
            (0..50).for_each(|_| drop(scene.nfs.start(&read(&scene.bad))));
            scene.wait_for_calls(50 * batch);
            scene.wait_for("they are set aside", |stats| stats.udp_bytes == 0);
        }
        let mut answered = scene.assert_served(&read(&scene.elsewhere));
        answered += scene.assert_served(&read(&scene.good));
        answered += scene.assert_served(&GetAttrArgs { object: scene.bad.arg() });
        assert!(scene.spy.count(Op::Read) < 32, "{}", scene.spy.count(Op::Read));

        scene.wait_for("most are put off", |stats| stats.put_off_calls > 900);
        let [stuck] = &scene.stats().stuck_exports[..] else { panic!("one export is stuck") };
        assert_eq!((&*stuck.path, stuck.file_count, stuck.files[0].id.inode), (EXPORT, 1, inode));

        gate.release();
        if transport == Tcp {
            let served = (answered..1000).filter(|_| scene.nfs.receive().status().is_ok()).count();
            assert_eq!(served, 1000 - scene.stats().put_off_calls as usize);
        } else {
            // The burst of refusals may have overflowed the client's socket.
            while scene.nfs.receive().status().is_err() {}
        }
        scene.wait_for("nothing is left", |stats| {
            (stats.stuck_calls, stats.set_aside_bytes, stats.queued_calls) == (0, 0, 0)
        });
    }
}

#[test]
fn a_write_that_was_put_off_runs_when_it_is_sent_again() {
    let scene = Scene::with(Tcp, export, |config| config.stuck_bytes = 8 << 20);
    let (gate, data) = (scene.hang(Op::Write), pattern(64 << 10));
    let write = |_| scene.nfs.start(&scene.bad.write(0, &data, Stable::Unstable));
    let calls: Vec<_> = (0..300).map(write).collect();
    let (reply, refused) = scene.overtake(&scene.good.write(0, b"new", Stable::Unstable));
    assert_eq!(reply.status(), Ok(()));
    assert!(refused.len() > 200 && scene.stats().set_aside_bytes <= 8 << 20, "{}", refused.len());
    let failure = refused[0].results::<WriteArgs<'_>>().unwrap_err();
    assert_eq!(failure.status, Status::Jukebox);

    gate.release();
    (refused.len()..300).for_each(|_| drop(scene.nfs.receive()));
    let again = calls.iter().find(|call| call.xid == refused[0].xid()).unwrap();
    assert_eq!(scene.nfs.exchange(again).status(), Ok(()));
}

#[test]
fn an_export_that_answers_nothing_puts_off_every_procedure_in_its_own_words() {
    fn refusal<A: Arguments>(scene: &Scene, args: &A) -> Reply {
        // More than may run or wait.
        let client = scene.server.client(Tcp);
        (0..140).for_each(|_| drop(client.start(args)));
        let reply = client.receive();
        reply.results::<A>();
        reply
    }
    let scene =
        Scene::with(Tcp, export, |config| (config.min_running, config.max_running) = (2, 4));
    let _gates = [Op::Attributes, Op::Lookup].map(|op| scene.spy.hold(op));
    let (file, at, attr) = (scene.bad.arg(), scene.root.at("name"), mode(0o600));
    let (dir, cookie, verifier) = (at.dir, Cookie::default(), Verifier::default());
    macro_rules! assert_jukebox {
        ($($args:expr,)*) => {
            std::thread::scope(|threads| {$(
                threads.spawn(|| assert_eq!(refusal(&scene, &$args).status(), Err(Status::Jukebox)));
            )*})
        };
    }
    assert_jukebox! {
        GetAttrArgs { object: file },
        SetAttrArgs { object: file, attr, guard: None },
        LookupArgs { what: at },
        AccessArgs { object: file, access: 1 },
        ReadLinkArgs { link: file },
        read(&scene.bad),
        scene.bad.write(0, b"data", Stable::Unstable),
        scene.bad.write(0, b"data", Stable::FileSync),
        CreateArgs { at, how: CreateHow::Guarded { attr } },
        MkDirArgs { at, attr },
        SymlinkArgs { at, attr, target: b"target" },
        MkNodArgs { at, what: Node::Fifo { attr } },
        RemoveArgs { what: at },
        RmDirArgs { what: at },
        RenameArgs { from: at, to: at },
        LinkArgs { file, at },
        ReadDirArgs { dir, cookie, verifier, count: 4096 },
        ReadDirPlusArgs { dir, cookie, verifier, dir_count: 4096, max_count: 4096 },
        FsStatArgs { object: dir },
        FsInfoArgs { object: dir },
        PathConfArgs { object: file },
        CommitArgs { file, offset: 0, count: 0 },
    }
    let reply = refusal(&scene, &MountArgs { path: pacenfs_xdr::Opaque(b"/export/below") });
    assert_eq!(reply.results::<MountArgs<'_>>().err(), Some(mount::Status::Io));
    let locker = Locker::without_machine(scene.server.addr(), scene.bad);
    let reply = refusal(&scene, &locker.lock_args(Kind::Write, ALL));
    assert_eq!(reply.results::<nlm::LockArgs<'_>>().status, nlm::Status::DeniedGracePeriod);

    scene.nfs.null();
    assert!(scene.nfs.mount("/other").is_ok());
    scene.assert_served(&read(&scene.elsewhere));
}

#[test]
fn calls_for_many_files_of_a_hung_export_hold_up_no_other_export() {
    let scene = Scene::new(Tcp);
    let files: Vec<_> =
        (0..300).map(|it| scene.nfs.create(scene.root, it.to_string()).unwrap()).collect();
    let _gate = scene.spy.hold(Op::Attributes);
    files.iter().for_each(|file| drop(scene.nfs.start(&GetAttrArgs { object: file.arg() })));
    scene.assert_served(&GetAttrArgs { object: scene.elsewhere.arg() });
}

#[test]
fn one_name_that_hangs_leaves_its_directory_in_use() {
    let scene = Scene::new(Tcp);
    let gate = scene.spy.hold(Op::Lookup);
    (0..200).for_each(|_| drop(scene.nfs.start(&LookupArgs { what: scene.root.at("bad") })));
    scene.wait_for("most are put off", |stats| stats.put_off_calls > 100);
    let held = scene.spy.count(Op::Lookup);
    let other = scene.server.client(Tcp);
    let calls = [(); 12].map(|()| other.start(&LookupArgs { what: scene.root.at("good") }));
    assert!(scene.server.client(Tcp).getattr(scene.root).is_ok());
    gate.wait_for(held + calls.len());
    gate.release();
    calls.iter().for_each(|_| assert_eq!(other.receive().status(), Ok(())));
}

#[test]
fn writes_that_wait_for_the_disk_hold_up_no_mkdir() {
    let scene = Scene::new(Tcp);
    let _gate = scene.spy.hold(Op::Write);
    (0..100).for_each(|_| drop(scene.nfs.start(&scene.bad.write(0, b"data", Stable::Unstable))));
    scene.assert_served(&MkDirArgs { at: scene.root.at("new"), attr: mode(0o755) });
}

#[test]
fn a_stream_and_its_commit_sit_out_a_pause_without_jukebox() {
    let scene = Scene::new(Tcp);
    scene.nfs.write(scene.bad, 0, "dirty").unwrap();
    let (gates, data) = ([Op::Write, Op::Commit].map(|op| scene.spy.hold(op)), pattern(256 << 10));
    scene.nfs.start(&CommitArgs { file: scene.bad.arg(), offset: 0, count: 0 });
    (1..=64)
        .for_each(|at| drop(scene.nfs.start(&scene.bad.write(at << 18, &data, Stable::Unstable))));
    scene.wait_for("the pause is long", |stats| {
        stats.stuck_exports.iter().any(|export| export.calls > 16)
    });
    drop(gates);
    (0..65).for_each(|_| assert_eq!(scene.nfs.receive().status(), Ok(())));
}

#[test]
fn queued_calls_are_dropped_when_their_client_goes_even_if_it_is_not_being_read() {
    for (calls, is_reset) in [(10, true), (10, false), (100, true), (100, false)] {
        let scene = Scene::one_at_a_time();
        let (client, gate) = (scene.server.client(Tcp), scene.spy.hold(Op::Create));
        scene.spy.take_events();
        scene.start_mkdirs(&client, calls);
        scene.wait_for_calls(calls.min(64));
        if is_reset {
            client.wire().socket().set_linger(Some(Duration::ZERO)).unwrap();
        }
        drop(client);
        scene.wait_for("they are dropped", |stats| stats.queued_calls == 0);
        gate.release();
        scene.wait_for("its connection ends", |stats| stats.connections == 1);
        assert_eq!(scene.spy.count(Op::Create), 1);
    }
}

#[test]
fn a_client_that_only_stops_sending_gets_the_reply_to_a_slow_call() {
    let scene = Scene::one_at_a_time();
    let gate = scene.spy.hold(Op::Create);
    let calls = scene.start_mkdirs(&scene.nfs, 1);
    scene.nfs.wire().socket().shutdown(Shutdown::Write).unwrap();
    assert!(scene.nfs.wire().receive(Duration::from_millis(400)).is_err());
    gate.release();
    assert_eq!(scene.nfs.reply_to(&calls[0]).status(), Ok(()));
}

#[test]
fn a_client_that_reconnects_again_and_again_gets_each_call_run_once() {
    let scene = Scene::one_at_a_time();
    let (mut client, gate) = (scene.server.client(Tcp), scene.spy.hold(Op::Create));
    scene.spy.take_events();
    let calls = scene.start_mkdirs(&client, 20);
    for _ in 0..5 {
        // Its reply shows that the calls before it have been read.
        client.null();
        client = client.reconnect();
        calls.iter().for_each(|call| client.send(call));
    }
    client.null();
    assert!(scene.stats().queued_calls < 20);
    gate.release();
    calls.iter().for_each(|_| assert_eq!(client.receive().status(), Ok(())));
    assert_eq!(scene.spy.count(Op::Create), 20);
}

#[test]
fn queued_calls_outlive_their_connection_if_they_have_been_sent_again() {
    let scene = Scene::one_at_a_time();
    let (client, gate) = (scene.server.client(Tcp), scene.spy.hold(Op::Create));
    scene.spy.take_events();
    // With its queue full it is not read, so the server is slow to see that it has gone.
    let calls = scene.start_mkdirs(&client, 70);
    scene.wait_for_calls(64);
    let client = client.reconnect();
    calls.iter().for_each(|call| client.send(call));
    assert!(client.wire().receive(Duration::from_millis(400)).is_err());
    gate.release();
    calls.iter().for_each(|_| assert_eq!(client.receive().status(), Ok(())));
    assert_eq!(scene.spy.count(Op::Create), 70);
}

#[test]
fn the_queued_calls_of_a_removed_export_end_at_once() {
    let scene = Scene::one_at_a_time();
    let _gate = scene.spy.hold(Op::Read);
    (0..40).for_each(|_| drop(scene.nfs.start(&read(&scene.bad))));
    scene.wait_for_calls(40);
    let delayed = scene.stats().delayed_calls;
    assert!(scene.server.remove(EXPORT).unwrap());
    (1..40).for_each(|_| assert_eq!(scene.nfs.receive().status(), Err(Status::Stale)));
    scene.assert_served(&read(&scene.elsewhere));
    assert_eq!(scene.stats().delayed_calls, delayed);
}

/// Only least times are asserted, which no load on the machine can break.
#[test]
fn an_exports_limits_bind_all_its_clients_together() {
    let limits: [fn(Export) -> Export; 2] = [
        |export| export.max_total_calls_per_second(NonZeroU32::new(40).unwrap()),
        |export| export.max_total_bytes_per_second(NonZeroU64::new(40 * 4096).unwrap()),
    ];
    for limit in limits {
        let scene = Scene::with(Udp, |spy| limit(export(spy)), |_| {});
        let start = Instant::now();
        let clients = [2, 3, 4, 5].map(|host| {
            let client =
                Client::connect_from(([127, 0, 0, host], 0).into(), scene.server.addr(), Tcp);
            (0..4).for_each(|_| drop(client.start(&read(&scene.good))));
            client
        });
        for client in clients {
            (0..4).for_each(|_| assert_eq!(client.receive().status(), Ok(())));
        }
        assert!(start.elapsed() > Duration::from_millis(250));
    }
}

#[test]
fn a_clients_debt_in_one_export_is_none_in_another_and_ends_with_the_export() {
    let rule = open().max_bytes_per_second(NonZeroU64::MIN);
    let limited =
        |path| Export::new(path, MemoryStore::new(1 << 20)).allow(Clients::local(), rule.clone());
    let server = TestServer::start(builder().export(limited("/a")).export(limited("/b")));
    let nfs = server.client(Tcp);
    let [a, b] = ["/a", "/b"].map(|path| nfs.create(nfs.mount(path).unwrap(), "file").unwrap());
    // Each of these uses up over an hour.
    nfs.status(&read(&a)).unwrap();
    let delayed = nfs.start(&read(&a));
    nfs.status(&read(&b)).unwrap();
    server.remove("/a").unwrap();
    assert_eq!(nfs.reply_to(&delayed).status(), Err(Status::Stale));
}

//! A process on a client that locks one file, and a server for it.

use std::net::SocketAddr;
use std::ops::Range;

use pacenfs::store::MemoryStore;
use pacenfs::{Clients, Export, LockConfig, Rule, Squash};
use pacenfs_xdr::nlm::*;
use pacenfs_xdr::{Opaque, nsm};
use support::{Client, EXPORT, Fh, TestServer, Transport, builder};

use crate::locks_mock::Machine;

/// As the end of a range: no end.
pub const END: u64 = u64::MAX;
pub const ALL: Range<u64> = 0..END;
/// The state number of a machine that has not restarted.
pub const FIRST_BOOT: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
}

pub fn config(callback_port: u16) -> LockConfig {
    let mut config = LockConfig::default();
    config.callback_port = callback_port;
    config
}

pub fn loopback() -> Clients {
    Clients::network("127.0.0.0/8".parse().unwrap())
}

pub fn open_rule() -> Rule {
    Rule::default().squash(Squash::None)
}

pub fn memory_export() -> Export {
    Export::new(EXPORT, MemoryStore::new(1 << 20))
}

/// A server in memory, and a file on it.
pub fn serve(config: LockConfig) -> (TestServer, Fh) {
    let export = memory_export().allow(loopback(), open_rule());
    let server = TestServer::start(builder().locks(config).export(export));
    let (nfs, root) = server.mounted(Transport::Tcp);
    let file = nfs.create(root, "file").unwrap();
    (server, file)
}

/// Two machines, each with one process that uses the same file.
pub struct Pair {
    pub server: TestServer,
    pub machines: [Machine; 2],
    pub a: Locker,
    pub b: Locker,
}

impl Pair {
    pub fn new(transport: Transport) -> Self {
        Self::with(transport, |_| {})
    }

    pub fn with(transport: Transport, adjust: impl FnOnce(&mut LockConfig)) -> Self {
        let (machines, port) = Machine::several();
        let mut config = config(port);
        adjust(&mut config);
        let (server, file) = serve(config);
        let [a, b] = [0, 1].map(|at| Locker::new(&machines[at], server.addr(), transport, file));
        Self { server, machines, a, b }
    }
}

/// Every machine gives the same name and numbers, so only the address tells them apart.
pub struct Locker {
    pub rpc: Client,
    pub file: Fh,
    pub name: &'static str,
    pub svid: u32,
    pub state: u32,
    pub cookie: [u8; 4],
    server: SocketAddr,
}

impl Locker {
    pub fn new(machine: &Machine, server: SocketAddr, transport: Transport, file: Fh) -> Self {
        Self::over(
            Client::connect_from((machine.address, 0).into(), server, transport),
            server,
            file,
        )
    }

    /// One that cannot be called back.
    pub fn without_machine(server: SocketAddr, file: Fh) -> Self {
        Self::over(Client::connect(server, Transport::Tcp), server, file)
    }

    fn over(rpc: Client, server: SocketAddr, file: Fh) -> Self {
        Self { rpc, file, name: "client", svid: 1, state: FIRST_BOOT, cookie: *b"abcd", server }
    }

    /// Another process of the same machine.
    pub fn sibling(&self, svid: u32) -> Self {
        let source = (self.rpc.wire().source().ip(), 0).into();
        Self { rpc: Client::connect_from(source, self.server, self.rpc.transport()), svid, ..*self }
    }

    pub fn on(&self, file: Fh) -> Self {
        Self { file, ..self.sibling(self.svid) }
    }

    pub fn describe(&self, range: Range<u64>) -> Lock<'_> {
        Lock {
            caller_name: Opaque(self.name.as_bytes()),
            file: Opaque(self.file.bytes()),
            owner: Opaque(b"owner"),
            svid: self.svid,
            offset: range.start,
            length: if range.end == END { 0 } else { range.end - range.start },
        }
    }

    pub fn lock_args(&self, kind: Kind, range: Range<u64>) -> LockArgs<'_> {
        let (cookie, exclusive, lock) =
            (Opaque(&self.cookie), kind == Kind::Write, self.describe(range));
        LockArgs { cookie, block: false, exclusive, lock, reclaim: false, state: self.state }
    }

    pub fn wait_args(&self, kind: Kind, range: Range<u64>) -> LockArgs<'_> {
        LockArgs { block: true, ..self.lock_args(kind, range) }
    }

    pub fn cancel_args(&self, kind: Kind, range: Range<u64>) -> CancelArgs<'_> {
        let LockArgs { cookie, exclusive, lock, .. } = self.lock_args(kind, range);
        CancelArgs { cookie, block: true, exclusive, lock }
    }

    pub fn unlock_args(&self, range: Range<u64>) -> UnlockArgs<'_> {
        UnlockArgs { cookie: Opaque(&self.cookie), lock: self.describe(range) }
    }

    pub fn test_args(&self, kind: Kind, range: Range<u64>) -> TestArgs<'_> {
        let LockArgs { cookie, exclusive, lock, .. } = self.lock_args(kind, range);
        TestArgs { cookie, exclusive, lock }
    }

    /// Any procedure whose results begin with the cookie and a status.
    #[track_caller]
    pub fn status(&self, args: &impl pacenfs_xdr::rpc::Arguments) -> Status {
        let reply = self.rpc.call(args);
        let results: Res<'_> = pacenfs_xdr::Decode::from_bytes(reply.body()).unwrap();
        assert_eq!(results.cookie.0, self.cookie);
        results.status
    }

    #[track_caller]
    pub fn lock(&self, kind: Kind, range: Range<u64>) -> Status {
        self.status(&self.lock_args(kind, range))
    }

    #[track_caller]
    pub fn take(&self, kind: Kind, range: Range<u64>) {
        assert_eq!(self.lock(kind, range), Status::Granted);
    }

    #[track_caller]
    pub fn wait(&self, kind: Kind, range: Range<u64>) {
        assert_eq!(self.status(&self.wait_args(kind, range)), Status::Blocked);
    }

    #[track_caller]
    pub fn reclaim(&self, kind: Kind, range: Range<u64>) -> Status {
        self.status(&LockArgs { reclaim: true, ..self.lock_args(kind, range) })
    }

    #[track_caller]
    pub fn unlock(&self, range: Range<u64>) {
        assert_eq!(self.status(&self.unlock_args(range)), Status::Granted);
    }

    /// A lock of someone else's that touches `range`.
    #[track_caller]
    pub fn sees(&self, range: Range<u64>) -> Option<(Kind, Range<u64>)> {
        self.rpc.ask(&self.test_args(Kind::Write, range), |results| match results.status {
            TestStatus::Granted => None,
            TestStatus::Denied { holder: Holder { exclusive, offset, length, .. } } => {
                let kind = if exclusive { Kind::Write } else { Kind::Read };
                Some((kind, offset..if length == 0 { END } else { offset + length }))
            }
            other => panic!("TEST gave {other:?}"),
        })
    }

    pub fn share_args(&self, access: u32, deny: u32) -> ShareArgs<'_> {
        let Lock { caller_name, file, owner, .. } = self.describe(ALL);
        let share = Share { caller_name, file, owner, deny, access };
        ShareArgs { cookie: Opaque(&self.cookie), share, reclaim: false }
    }

    #[track_caller]
    pub fn announce_restart(&self, name: &str, state: u32) {
        self.rpc.ask(&nsm::NotifyArgs { name: Opaque(name.as_bytes()), state }, |()| ());
    }
}

/// Takes the machine's next call, which must grant `expected`, and gives `status` for an answer.
#[track_caller]
pub fn answer_grant(machine: &Machine, expected: LockArgs<'_>, status: Status) {
    let call = machine.next_call();
    let GrantedArgs { cookie, exclusive, lock } = call.args();
    assert_eq!((exclusive, lock), (expected.exclusive, expected.lock));
    let cookie = cookie.0.to_vec();
    call.answer(&Res { cookie: Opaque(&cookie), status });
}

//! A server without sockets, with a few files in two memory stores.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use pacenfs::fuzzing::{Direct, Sender};
use pacenfs::store::{Bytes, Caller, MemoryStore};
use pacenfs::{Clients, Export, Rule, Squash};
use tokio::runtime::Runtime;

use crate::script::{STAND_IN, Step};
use crate::seeds;

/// The most data in one call or reply.
pub const MAX_TRANSFER: u32 = 16 << 10;
/// Small enough for a script to fill.
const STORE_BYTES: u64 = 16 << 10;
/// In virtual time, so a call that hangs fails at once.
const TIMEOUT: Duration = Duration::from_secs(3600);
const HANDLE_LEN: usize = 32;
/// The format's version, and the bytes that name the export.
const HANDLE_PREFIX_LEN: usize = 8;
/// In the reply to MNT the handle follows the status, and in that to CREATE one more word.
const FIRST_RESULT: usize = 28;

/// The kinds of client, each with an address and a rule of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// May do anything.
    Tcp,
    /// The same.
    Udp,
    /// Has root squashed, and waives durability.
    Squashed,
    /// May change nothing.
    ReadOnly,
    /// No rule allows it.
    Stranger,
}

impl Role {
    /// In the order of their numbers.
    pub const ALL: [Self; 5] =
        [Self::Tcp, Self::Udp, Self::Squashed, Self::ReadOnly, Self::Stranger];

    /// Otherwise it sends datagrams.
    pub fn is_tcp(self) -> bool {
        matches!(self, Self::Tcp | Self::ReadOnly)
    }

    fn address(self) -> IpAddr {
        Ipv4Addr::new(127, 0, 0, 1 + self as u8).into()
    }

    fn rule(self) -> Option<Rule> {
        match self {
            Self::Tcp | Self::Udp => Some(Rule::default().squash(Squash::None)),
            Self::Squashed => Some(Rule::default().sync(false).owned_by_caller(true)),
            Self::ReadOnly => Some(Rule::default().squash(Squash::None).read_only(true)),
            Self::Stranger => None,
        }
    }

    /// Made once, since that asks the kernel who owns a socket.
    fn sender(self, server: &Direct) -> Sender {
        static SENDERS: OnceLock<[Sender; Role::ALL.len()]> = OnceLock::new();
        // The portmapper takes changes only from a socket whose owner it finds. It carries nothing.
        static OWNED: LazyLock<UdpSocket> =
            LazyLock::new(|| UdpSocket::bind((Role::Udp.address(), 0)).expect("a socket"));
        let port = || OWNED.local_addr().expect("its address").port();
        let make = |role: Self| match SocketAddr::new(role.address(), port()) {
            address if role.is_tcp() => server.tcp_sender(address, MAX_TRANSFER),
            address => server.udp_sender(address, MAX_TRANSFER),
        };
        SENDERS.get_or_init(|| Self::ALL.map(make))[self as usize].clone()
    }
}

/// The server, and the handles that it has given.
pub struct Rig {
    /// Behind `/many`, where callers act as themselves, and `/one`, where all act as one user.
    pub stores: [Arc<MemoryStore>; 2],
    server: Direct,
    handles: Vec<[u8; HANDLE_LEN]>,
    runtime: Runtime,
}

impl Rig {
    /// A new server that has run [`seeds::setup`].
    pub fn start() -> Self {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().expect("a runtime");
        let stores = [(); 2].map(|()| Arc::new(MemoryStore::new(STORE_BYTES)));
        let export = |path, store: &Arc<MemoryStore>| {
            let rules = Role::ALL.iter().filter_map(|role| Some((role.address(), role.rule()?)));
            rules.fold(Export::shared(path, store.clone()), |export, (address, rule)| {
                // No sender has a socket whose owner could vouch for it.
                export.allow(Clients::network(address.into()), rule.privileged_port(false))
            })
        };
        let single = export("/one", &stores[1]).act_as(Caller::new(1000, 1000));
        let server = Direct::new(vec![export("/many", &stores[0]), single], 64).expect("a server");

        let mut rig = Self { stores, server, handles: Vec::new(), runtime };
        for step in seeds::setup() {
            let reply = rig.send(step.role, &rig.fill_in(&step)).expect("a reply");
            let handle =
                [FIRST_RESULT, FIRST_RESULT + 4].into_iter().find_map(|at| handle_at(&reply, at));
            rig.handles.push(*handle.expect("a handle"));
        }
        rig
    }

    /// The message of `step`, with handles in place of their stand-ins.
    pub fn fill_in(&self, step: &Step) -> Bytes {
        let mut message = step.message.clone();
        for at in (0..message.len()).step_by(4) {
            if let Some(place) = message[at..].first_chunk_mut::<HANDLE_LEN>()
                && place.starts_with(STAND_IN)
                && !self.handles.is_empty()
            {
                *place = self.handles[usize::from(place[STAND_IN.len()]) % self.handles.len()];
            }
        }
        message.into()
    }

    /// The reply to `message`, if there is one.
    pub fn send(&self, role: Role, message: &Bytes) -> Option<Vec<u8>> {
        let call = self.server.call(role.sender(&self.server), message);
        let reply = self.wait_for(call);
        // Lets the tasks that it started run, such as those that offer a lock to its waiters.
        self.wait_for(tokio::task::yield_now());
        reply
    }

    /// Runs `work` to its end.
    pub fn wait_for<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await }).expect("an end")
    }

    /// Whatever in `message` begins like a handle of one of the exports.
    pub fn handles_in(&self, message: &[u8]) -> Vec<[u8; HANDLE_LEN]> {
        let roots = &self.handles[..self.stores.len()];
        let found = (0..message.len()).step_by(4).filter_map(|at| handle_at(message, at).copied());
        found
            .filter(|handle| {
                roots.iter().any(|root| handle.starts_with(&root[..HANDLE_PREFIX_LEN]))
            })
            .collect()
    }

    /// Gives each new handle in `reply` the next stand-in.
    pub fn learn(&mut self, reply: &[u8]) {
        for handle in self.handles_in(reply) {
            if !self.handles.contains(&handle) {
                self.handles.push(handle);
            }
        }
    }
}

fn handle_at(message: &[u8], at: usize) -> Option<&[u8; HANDLE_LEN]> {
    message.get(at..)?.strip_prefix(&(HANDLE_LEN as u32).to_be_bytes())?.first_chunk()
}

//! A server with an empty export, and the combinations of store and network to try it in.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pacenfs::store::{LocalStore, MemoryStore, Store};
use pacenfs::{Clients, Export, Rule, Squash};
use pacenfs_xdr::nfs::{Attr, SetAttr, SetTime, Time, Wcc, WccAttr};
use support::Transport::{Tcp, Udp};
use support::{Client, EXPORT, Fh, Spy, TestServer, Transport, User, builder};
use tempfile::TempDir;

pub const MEMORY_LIMIT: u64 = 256 << 20;
pub const V4: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const V6: SocketAddr = SocketAddr::new(std::net::IpAddr::V6(Ipv6Addr::LOCALHOST), 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Memory,
    Local,
}

pub struct Site {
    pub server: TestServer,
    pub root: Fh,
    store: Arc<dyn Store>,
    /// Holds `export` and `state`.
    home: TempDir,
}

pub fn unsquashed() -> Rule {
    Rule::default().squash(Squash::None)
}

impl Site {
    pub fn new(backend: Backend) -> Self {
        Self::at(V4, backend)
    }

    pub fn at(addr: SocketAddr, backend: Backend) -> Self {
        let home = tempfile::tempdir().unwrap();
        let dir = home.path().join("export");
        std::fs::create_dir(&dir).unwrap();
        let store: Arc<dyn Store> = match backend {
            Backend::Memory => Arc::new(MemoryStore::new(MEMORY_LIMIT)),
            Backend::Local => Arc::new(LocalStore::open(dir).unwrap()),
        };
        let server = serve(addr, &store, home.path(), unsquashed());
        Self { root: server.mounted(Tcp).1, server, store, home }
    }

    /// A second server of the same files, with the same handles, under another rule.
    pub fn under(&self, rule: Rule) -> TestServer {
        serve(V4, &self.store, self.home.path(), rule)
    }

    pub fn is_local(&self) -> bool {
        self.store.as_local().is_some()
    }

    /// A client that says it is root.
    pub fn client(&self) -> Client {
        self.server.client(Tcp)
    }

    pub fn user(&self, uid: u32, gid: u32) -> Client {
        self.client().acting_as(User::new(uid, gid))
    }

    /// Where `name` is on the disk, for the local store. `..` is outside the export.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.home.path().join("export").join(name)
    }
}

fn serve(addr: SocketAddr, store: &Arc<dyn Store>, home: &Path, rule: Rule) -> TestServer {
    let export = Export::shared(EXPORT, Arc::clone(store)).state_dir(home.join("state"));
    TestServer::start(builder().listen(addr).export(export.allow(Clients::local(), rule)))
}

/// Runs `test` on both stores over both transports, each over IPv4 and, where there is any, IPv6.
pub fn everywhere(test: impl Fn(&Client, Fh)) {
    let v6 = if UdpSocket::bind(V6).is_ok() { V6 } else { V4 };
    for (backend, transport, addr) in [
        (Backend::Memory, Tcp, V4),
        (Backend::Memory, Udp, v6),
        (Backend::Local, Tcp, v6),
        (Backend::Local, Udp, V4),
    ] {
        println!("{backend:?} store, {transport:?} to {addr}");
        let site = Site::at(addr, backend);
        test(&site.server.client(transport), site.root);
    }
}

/// Runs `test` on both transports, against a memory store that it can watch.
pub fn spied_on(test: impl Fn(&TestServer, &Spy, Transport)) {
    for transport in Transport::BOTH {
        println!("{transport:?}");
        let spy = Spy::new(MemoryStore::new(MEMORY_LIMIT));
        test(&TestServer::of(spy.clone()), &spy, transport);
    }
}

/// Makes two tests of each function. A local store can act as several users only for root.
macro_rules! with_several_users {
    ($($test:ident),* $(,)?) => {
        mod memory_store {
            use crate::site::{Backend, Site};
            $(#[test]
            fn $test() {
                super::$test(&Site::new(Backend::Memory).open_to_all());
            })*
        }

        mod local_store {
            use crate::site::{Backend, Site};
            $(#[test]
            #[ignore = "needs root"]
            fn $test() {
                assert!(support::is_root(), "this test needs root");
                super::$test(&Site::new(Backend::Local).open_to_all());
            })*
        }
    };
}
pub(crate) use with_several_users;

impl Site {
    pub fn open_to_all(self) -> Self {
        self.client().setattr(self.root, owned(0, 0, 0o777)).unwrap();
        self
    }
}

pub fn owned(uid: u32, gid: u32, mode: u32) -> SetAttr {
    SetAttr { uid: Some(uid), gid: Some(gid), ..support::mode(mode) }
}

pub fn times(atime: Time, mtime: Time) -> SetAttr {
    let (atime, mtime) = (SetTime::Client { time: atime }, SetTime::Client { time: mtime });
    SetAttr { atime, mtime, ..SetAttr::default() }
}

/// Far enough back that any change shows, however coarse the file system's clock.
pub const LONG_AGO: Time = Time { seconds: 1_000_000_000, nanoseconds: 123_456_789 };

/// Dates `object` back to [`LONG_AGO`], and returns its attributes.
pub fn backdate(nfs: &Client, object: Fh) -> Attr {
    nfs.setattr(object, times(LONG_AGO, LONG_AGO)).unwrap();
    nfs.getattr(object).unwrap()
}

/// The wcc data of a change from `before` to `after`.
pub fn wcc(before: Attr, after: Attr) -> Wcc {
    let Attr { size, mtime, ctime, .. } = before;
    Wcc { before: Some(WccAttr { size, mtime, ctime }), after: Some(after) }
}

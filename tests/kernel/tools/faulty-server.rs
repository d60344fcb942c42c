//! Serves a directory as `/export` through a store with a fault, until SIGTERM.
//!
//!     faulty-server never-syncs|stalls|hangs adaptive|off DIR STATE-DIR ADDR:PORT
//!
//! It admits the /24 network that it listens on. `/other` is a healthy export in memory.
//! With `hangs`, reads of the file `stuck` wait for SIGUSR1.

use std::error::Error;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use pacenfs::store::{
    self, Bytes, Caller, FileId, LocalStore, MemoryStore, Name, Store, async_trait,
};
use pacenfs::{Clients, Export, IpNet, PacingConfig, PacingMode, Rule, Server, Squash};
use support::{Op, Spy};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

const USAGE: &str =
    "usage: faulty-server never-syncs|stalls|hangs adaptive|off DIR STATE-DIR ADDR:PORT";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [fault, mode, dir, state_dir, address] = &arguments[..] else { return Err(USAGE.into()) };
    let address: SocketAddr = address.parse()?;

    let store = Spy::new(LocalStore::open(dir)?);
    let export = match fault.as_str() {
        "never-syncs" => {
            store.ignore_syncs();
            Export::new("/export", store)
        }
        "stalls" => {
            stall_now_and_then(store.clone());
            Export::new("/export", store)
        }
        "hangs" => Export::new("/export", Hanging::new(store).await?),
        _ => return Err(USAGE.into()),
    };
    let mut pacing = PacingConfig::default();
    pacing.mode = match mode.as_str() {
        "adaptive" => PacingMode::Adaptive,
        "off" => PacingMode::Off,
        _ => return Err(USAGE.into()),
    };

    let clients = Clients::network(IpNet::new(address.ip(), 24)?.trunc());
    // Calls from the host come through QEMU's NAT, from high ports.
    let rule = Rule::default().squash(Squash::None).privileged_port(false);
    let other =
        Export::new("/other", MemoryStore::new(64 << 20)).allow(clients.clone(), rule.clone());
    let export = export.state_dir(state_dir).allow(clients, rule);
    let server = Server::builder()
        .listen(address)
        .pacing(pacing)
        .export(export)
        .export(other)
        .start()
        .await?;
    let mut terminate = signal(SignalKind::terminate())?;
    println!("port={}", server.local_addr().port());
    terminate.recv().await;
    Ok(server.shutdown().await?)
}

struct Hanging {
    inner: Spy,
    stuck: FileId,
    has_recovered: watch::Receiver<bool>,
}

impl Hanging {
    async fn new(inner: Spy) -> Result<Self, Box<dyn Error>> {
        let stuck =
            Store::lookup(&inner, &Caller::new(0, 0), Store::root(&inner), &Name::new("stuck")?)
                .await?
                .id;
        let (recover, has_recovered) = watch::channel(false);
        let mut signal = signal(SignalKind::user_defined1())?;
        tokio::spawn(async move { recover.send(signal.recv().await.is_some()) });
        Ok(Self { inner, stuck, has_recovered })
    }
}

#[async_trait]
impl store::Wrapper for Hanging {
    fn inner(&self) -> &dyn Store {
        &self.inner
    }

    async fn read(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        count: u32,
    ) -> store::Result<Bytes> {
        if id == self.stuck {
            _ = self.has_recovered.clone().wait_for(|&has_recovered| has_recovered).await;
        }
        Store::read(&self.inner, caller, id, offset, count).await
    }
}

/// Holds all writes for 10 to 50 ms, about ten times a second.
fn stall_now_and_then(store: Spy) {
    let mut rng = fastrand::Rng::with_seed(1);
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_millis(rng.u64(20..=120)));
            let gate = store.hold(Op::Write);
            thread::sleep(Duration::from_millis(rng.u64(10..=50)));
            gate.release();
        }
    });
}

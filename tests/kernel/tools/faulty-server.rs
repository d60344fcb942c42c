//! Serves a directory as `/export` through a store with a fault, until SIGTERM.
//!
//!     faulty-server never-syncs|stalls adaptive|off DIR STATE-DIR ADDR:PORT
//!
//! It admits the /24 network that it listens on.

use std::error::Error;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use pacenfs::store::LocalStore;
use pacenfs::{Clients, Export, IpNet, PacingConfig, PacingMode, Rule, Server, Squash};
use support::{Op, Spy};
use tokio::signal::unix::{SignalKind, signal};

const USAGE: &str = "usage: faulty-server never-syncs|stalls adaptive|off DIR STATE-DIR ADDR:PORT";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [fault, mode, dir, state_dir, address] = &arguments[..] else { return Err(USAGE.into()) };
    let address: SocketAddr = address.parse()?;

    let store = Spy::new(LocalStore::open(dir)?);
    match fault.as_str() {
        "never-syncs" => store.ignore_syncs(),
        "stalls" => stall_now_and_then(store.clone()),
        _ => return Err(USAGE.into()),
    }
    let mut pacing = PacingConfig::default();
    pacing.mode = match mode.as_str() {
        "adaptive" => PacingMode::Adaptive,
        "off" => PacingMode::Off,
        _ => return Err(USAGE.into()),
    };

    let clients = Clients::network(IpNet::new(address.ip(), 24)?.trunc());
    // Calls from the host come through QEMU's NAT, from high ports.
    let rule = Rule::default().squash(Squash::None).privileged_port(false);
    let export = Export::new("/export", store).state_dir(state_dir).allow(clients, rule);
    let server = Server::builder().listen(address).pacing(pacing).export(export).start().await?;
    let mut terminate = signal(SignalKind::terminate())?;
    println!("port={}", server.local_addr().port());
    terminate.recv().await;
    Ok(server.shutdown().await?)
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

//! Mounts a service that takes only whole files, until Ctrl-C: `uploading FOLDER MOUNTPOINT`.
//!
//! `FOLDER/remote` stands in for the service. Run again after a kill, it revives the mount and has
//! lost nothing.

mod remote;
mod store;

use std::path::Path;
use std::time::Duration;

use pacenfs::store::ByPath;
use pacenfs::{Export, MountOptions, MountPoint, Server};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use self::remote::Remote;
use self::store::Uploading;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, folder, point] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: uploading FOLDER MOUNTPOINT".into());
    };
    let places = ["remote", "drafts", "staged", "state"].map(|name| Path::new(folder).join(name));
    places.iter().try_for_each(std::fs::create_dir_all)?;
    let [files, drafts, staged, state] = places;
    let store = Uploading::open(Remote { files, drafts }, staged)?;

    let mut interrupt = signal(SignalKind::interrupt())?;
    // The state directory keeps the handles valid, and the old mount calls its old port.
    let export = Export::new("/uploading", ByPath::new(store)).state_dir(state);
    let address = MountPoint::look_at(point)?.server().unwrap_or("127.0.0.1:0".parse()?);
    let server = Server::builder().listen(address).udp(false).export(export).start().await?;
    let options = MountOptions::new(server.local_addr(), "/uploading");
    let mount = options.mount(point).await?;
    println!("{} with {options}", if mount.was_revived() { "revived" } else { "mounted" });
    interrupt.recv().await;
    let unmounted = mount.unmount().await;
    // A busy mount is only detached. Serve its users until they let go, or until a second Ctrl-C.
    let is_used = || unmounted.is_err() && server.stats().pacing.connections > 0;
    while is_used() && timeout(Duration::from_millis(50), interrupt.recv()).await.is_err() {}
    // This uploads what is still staged.
    server.shutdown().await?;
    Ok(unmounted?)
}

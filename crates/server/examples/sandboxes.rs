//! Gives each sandbox a volume with its own ceilings. A sandbox mounts `/NAME`, and its volume goes
//! when you type `NAME` to say that the sandbox has ended. The volume `hung` never answers a lookup,
//! to show that no other suffers for it.

use std::num::NonZeroU64;
use std::time::Duration;

use pacenfs::store::*;
use pacenfs::{
    Clients, Export, Exports, MountOptions, MountRequest, Server, ServerHandle, Unmounted,
};
use tokio::runtime::Handle;

const VOLUME_BYTES: u64 = 1 << 20;
const BYTES_PER_SECOND: NonZeroU64 = NonZeroU64::new(4 << 20).expect("it is not zero");

struct Hung(MemoryStore);

#[async_trait]
impl Wrapper for Hung {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn lookup(&self, _: &Caller, _: FileId, _: &Name) -> Result<Attributes> {
        std::future::pending().await
    }
}

/// Here the path says who a sandbox is, since only root on this machine can mount. Where sandboxes
/// mount for themselves, go by `request.client`.
async fn volume(request: MountRequest) -> Option<Export> {
    let (id, store) = (request.path.file_name()?.to_str()?, MemoryStore::new(VOLUME_BYTES));
    let export = match id {
        "hung" => Export::new(&request.path, Hung(store)),
        _ => Export::new(&request.path, store),
    };
    // If that id is being served, the client gets the volume that it has.
    Some(export.id(id).max_total_bytes_per_second(BYTES_PER_SECOND))
}

/// Only a hint: the volume may be mounted twice, or the unmount may fail.
async fn note_unmount(event: Unmounted) {
    if let Some(id) = event.id {
        println!("unmounting {id:?}");
    }
}

fn remove_ended(exports: &Exports, runtime: &Handle) {
    for id in std::io::stdin().lines().map_while(std::io::Result::ok) {
        let removed = runtime.block_on(async { exports.remove_id(&id).await });
        println!("removing {id:?}: {removed:?}");
    }
}

/// Prints the figures whenever they change.
async fn watch(server: ServerHandle) {
    let mut shown = String::new();
    while let Ok(stats) = server.stats() {
        let all = || stats.exports.iter();
        let stuck = Vec::from_iter(all().filter(|it| it.stuck_calls > 0).flat_map(|it| &it.id));
        let used = all().filter(|volume| volume.bytes_written > 0).count();
        let figures = format!("{} volumes, {used} written to, stuck: {stuck:?}", all().count());
        if figures != shown {
            println!("{figures}");
            shown = figures;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let builder = Server::builder().listen("127.0.0.1:0".parse()?).udp(false);
    let builder = builder.on_mount(Clients::local(), volume).on_unmount(note_unmount);
    let server = builder.stop_timeout(Duration::from_secs(2)).start().await?;
    let options = MountOptions::new(server.local_addr(), "/NAME");
    println!("mount -t nfs -o {options} {} /mnt", options.source());
    tokio::spawn(watch(server.handle()));
    let (exports, runtime) = (server.exports().clone(), Handle::current());
    std::thread::spawn(move || remove_ended(&exports, &runtime));
    tokio::signal::ctrl_c().await?;
    if let Err(error) = server.shutdown().await {
        println!("{error}");
    }
    Ok(())
}

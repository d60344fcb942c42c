//! A move from nfsserve: the file system stays as it is, and the listener changes.
//!
//! With the argument `before`, it runs as it did.

mod memory_fs;

use std::error::Error;

use nfsserve::tcp::{NFSTcp, NFSTcpListener};
use pacenfs::store::NfsServeStore;
use pacenfs::{Export, MountOptions, Server};

use crate::memory_fs::MemoryFs;

async fn before(files: MemoryFs) -> Result<(), Box<dyn Error>> {
    let mut listener = NFSTcpListener::bind("127.0.0.1:0", files).await?;
    listener.with_export_name("export");
    announce(listener.get_listen_port());
    tokio::select! {
        failed = listener.handle_forever() => Ok(failed?),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

async fn after(files: MemoryFs) -> Result<(), Box<dyn Error>> {
    let export = Export::new("/export", NfsServeStore::new(files).await);
    let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
    announce(server.local_addr().port());
    tokio::signal::ctrl_c().await?;
    Ok(server.shutdown().await?)
}

fn announce(port: u16) {
    let options = MountOptions::new(([127, 0, 0, 1], port).into(), "/export");
    println!("mount -t nfs -o {options} {} /mnt", options.source());
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    match std::env::args().nth(1).as_deref() {
        Some("before") => before(MemoryFs::default()).await,
        _ => after(MemoryFs::default()).await,
    }
}

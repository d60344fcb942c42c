//! Serves the current directory until Ctrl-C.

use pacenfs::store::LocalStore;
use pacenfs::{Export, MountOptions, Server};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let export = Export::new("/export", LocalStore::open(".")?);
    let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
    let options = MountOptions::new(server.local_addr(), "/export");
    println!("mount -t nfs -o {options} {} /mnt", options.source());
    tokio::signal::ctrl_c().await?;
    Ok(server.shutdown().await?)
}

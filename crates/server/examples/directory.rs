//! Serves the current directory until Ctrl-C.

use pacenfs::store::LocalStore;
use pacenfs::{Export, Server};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let export = Export::new("/export", LocalStore::open(".")?);
    let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
    let port = server.local_addr().port();
    println!("mount -t nfs -o vers=3,nolock,port={port},mountport={port} 127.0.0.1:/export /mnt");
    tokio::signal::ctrl_c().await?;
    Ok(server.shutdown().await?)
}

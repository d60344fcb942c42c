//! Wraps a store, to print who makes, moves and removes names, and when a file is left alone.

use std::time::Duration;

use pacenfs::store::*;
use pacenfs::{Export, MountOptions, Server};

struct Audited<S>(S);

/// A `Name` prints escaped, so no client can forge a line.
fn log<T>(caller: &Caller, action: String, result: Result<T>) -> Result<T> {
    match &result {
        Ok(_) => println!("uid {}: {action}", caller.uid),
        Err(error) => println!("uid {}: {action} failed: {error}", caller.uid),
    }
    result
}

#[async_trait]
impl<S: Store> Wrapper for Audited<S> {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.0.capabilities();
        capabilities.idle_after.get_or_insert(Duration::from_secs(1));
        capabilities
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        log(caller, format!("create {name}"), self.0.create(caller, dir, name, file, initial).await)
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        log(caller, format!("link {name}"), self.0.link(caller, id, dir, name).await)
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from: &Name,
        to_dir: FileId,
        to: &Name,
    ) -> Result<()> {
        let renamed = self.0.rename(caller, from_dir, from, to_dir, to).await;
        log(caller, format!("rename {from} to {to}"), renamed)
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        log(caller, format!("remove {name}"), self.0.remove(caller, dir, name).await)
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        log(caller, format!("remove {name}/"), self.0.remove_dir(caller, dir, name).await)
    }

    async fn idle(&self, id: FileId) {
        self.0.idle(id).await;
        println!("inode {} is idle", id.inode);
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let export = Export::new("/export", Audited(MemoryStore::new(256 << 20)));
    let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
    let options = MountOptions::new(server.local_addr(), "/export");
    println!("mount -t nfs -o {options} {} /mnt", options.source());
    tokio::signal::ctrl_c().await?;
    Ok(server.shutdown().await?)
}

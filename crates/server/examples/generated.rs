//! A read-only tree that is made up as it is read: the file `7/8` holds `56`.

use pacenfs::store::*;
use pacenfs::{Export, MountOptions, Server};

/// The root is inode 1, directory `a` is `100 * a`, and its file `b` is `100 * a + b`.
struct TimesTables;

const LAST: u64 = 99;

fn text(id: FileId) -> String {
    format!("{}\n", id.inode / 100 * (id.inode % 100))
}

fn describe(id: FileId) -> Attributes {
    if id.inode == 1 || id.inode.is_multiple_of(100) {
        return Attributes::new(id, FileKind::Directory);
    }
    Attributes::new(id, FileKind::Regular).with_size(text(id).len() as u64)
}

fn child(dir: FileId, number: u64) -> Attributes {
    describe(FileId::new(if dir.inode == 1 { 100 * number } else { dir.inode + number }))
}

#[async_trait]
impl Store for TimesTables {
    fn root(&self) -> FileId {
        FileId::new(1)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::read_only()
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        let is_known = id.inode == 1 || (100..100 * (LAST + 1)).contains(&id.inode);
        if is_known && id == FileId::new(id.inode) { Ok(describe(id)) } else { Err(Error::Stale) }
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        if !describe(dir).is_dir() {
            return Err(Error::NotDirectory);
        }
        let number = (1..=LAST).find(|number| number.to_string().as_bytes() == name.as_bytes());
        Ok(child(dir, number.ok_or(Error::NotFound)?))
    }

    async fn parent(&self, _: &Caller, _: FileId) -> Result<FileId> {
        Ok(self.root())
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        let mut entries = Vec::new();
        for number in (1..=LAST).filter(|&number| number > listing.after.0) {
            let name = Name::new(number.to_string())?;
            entries.push(DirEntry::with_attributes(name, child(dir, number), Cookie(number)));
        }
        Ok(DirPage::new(entries, true))
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        Ok(text(id).bytes().skip(offset as usize).take(count as usize).collect())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let export = Export::new("/export", TimesTables);
    let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
    let options = MountOptions::new(server.local_addr(), "/export");
    println!("mount -t nfs -o {options} {} /mnt", options.source());
    tokio::signal::ctrl_c().await?;
    Ok(server.shutdown().await?)
}

#[cfg(feature = "suite")]
#[tokio::test]
async fn it_keeps_the_contract_of_a_store() {
    assert!(suite::check(TimesTables).await.passed.contains(&"files_are_as_long_as_they_say"));
}

//! Mounts a tar archive, read-only, until Ctrl-C: `archive FILE.tar MOUNTPOINT`.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::{fs::File, io, sync::Arc, time::Duration};

use pacenfs::store::*;
use pacenfs::{Export, MountOptions, Server};
use tokio::time::timeout;

/// Each entry has its attributes, where its data starts, and the target of a link.
struct Archive(Arc<File>, BTreeMap<PathBuf, (Attributes, u64, Vec<u8>)>);

fn plain(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

fn open(path: &str) -> io::Result<Archive> {
    let folder = (Attributes::of_kind(FileKind::Directory), 0, Vec::new());
    let (file, mut all) = (File::open(path)?, BTreeMap::from([(PathBuf::new(), folder.clone())]));
    for entry in tar::Archive::new(&file).entries_with_seek()? {
        let entry = entry?;
        let (header, path) = (entry.header(), plain(&entry.path()?));
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let (kind, size) = match header.entry_type() {
            tar::EntryType::Regular | tar::EntryType::Link => (FileKind::Regular, entry.size()),
            tar::EntryType::Directory => (FileKind::Directory, 0),
            tar::EntryType::Symlink => (FileKind::Symlink, target.len() as u64),
            _ => continue,
        };
        let time = Timestamp { seconds: header.mtime()? as i64, nanoseconds: 0 };
        let stat = Attributes::of_kind(kind).with_size(size).with_times(time);
        let stat = stat.with_mode(header.mode()? | 0o444);
        let linked = entry.link_name()?.filter(|_| kind == FileKind::Regular);
        let linked = linked.and_then(|first| all.get(&plain(&first)).cloned());
        all.insert(path.clone(), linked.unwrap_or((stat, entry.raw_file_position(), target)));
        for above in path.ancestors().skip(1) {
            all.entry(above.into()).or_insert(folder.clone());
        }
    }
    Ok(Archive(file.into(), all))
}

#[async_trait]
impl PathStore for Archive {
    async fn stat(&self, path: &Path) -> Result<Attributes> {
        Ok(self.1.get(path).ok_or(Error::NotFound)?.0)
    }

    async fn list(&self, dir: &Path) -> Result<Vec<Name>> {
        let below = self.1.range(dir.to_owned()..).map_while(|it| it.0.strip_prefix(dir).ok());
        Ok(below.flat_map(Name::try_from).collect())
    }

    async fn read(&self, path: &Path, offset: u64, count: u32) -> Result<Bytes> {
        let (stat, start, _) = self.1.get(path).ok_or(Error::NotFound)?;
        let mut data = vec![0; stat.size.saturating_sub(offset).min(count.into()) as usize];
        let (file, at) = (self.0.clone(), start.saturating_add(offset));
        let read = move || file.read_exact_at(&mut data, at).map(|()| data.into());
        Ok(tokio::task::spawn_blocking(read).await??)
    }

    async fn read_link(&self, path: &Path) -> Result<Vec<u8>> {
        Ok(self.1.get(path).ok_or(Error::NotFound)?.2.clone())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, file, point] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: archive FILE.tar MOUNTPOINT".into());
    };
    let mut interrupt = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    let export = Export::new("/archive", ByPath::new(open(file)?));
    let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
    let options = MountOptions::new(server.local_addr(), "/archive").read_only(true);
    let mount = options.mount(point).await?;
    println!("mounted with {options}");
    interrupt.recv().await;
    let unmounted = mount.unmount().await;
    // A busy mount is only detached. Serve its users until they let go, or until a second Ctrl-C.
    let is_used = || unmounted.is_err() && server.stats().pacing.connections > 0;
    while is_used() && timeout(Duration::from_millis(50), interrupt.recv()).await.is_err() {}
    server.shutdown().await?;
    Ok(unmounted?)
}

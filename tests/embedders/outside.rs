//! A program of someone else's, which knows only pacenfs's documentation: a writable store that
//! "publishes" each file once it has gone idle. It checks the store, and then serves it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use pacenfs::store::*;
use pacenfs::{Clients, Export, Rule, Server, Squash};

const ROOT: FileId = FileId::new(1);
const MAX_SIZE: u64 = 64 << 20;

struct Node {
    attributes: Attributes,
    /// Its directory, and its name there.
    place: Option<(FileId, Name)>,
    data: Vec<u8>,
}

impl Node {
    fn change(&mut self, change: &SetAttributes) {
        let (file, now) = (&mut self.attributes, Timestamp::now());
        let time = |time| if let SetTime::To(time) = time { time } else { now };
        if let Some(size) = change.size {
            self.data.resize(size as usize, 0);
            (file.size, file.modified) = (size, now);
        }
        file.mode = change.mode.unwrap_or(file.mode);
        file.uid = change.uid.unwrap_or(file.uid);
        file.gid = change.gid.unwrap_or(file.gid);
        file.accessed = change.accessed.map_or(file.accessed, time);
        file.modified = change.modified.map_or(file.modified, time);
        file.changed = now;
    }

    fn touch(&mut self) {
        self.attributes.modified = Timestamp::now();
        self.attributes.changed = self.attributes.modified;
    }
}

struct Nodes {
    by_id: BTreeMap<FileId, Node>,
    last_inode: u64,
}

impl Nodes {
    fn get(&mut self, id: FileId) -> Result<&mut Node> {
        self.by_id.get_mut(&id).ok_or(Error::Stale)
    }

    fn entries(&self, dir: FileId) -> impl Iterator<Item = (&Name, Attributes)> {
        self.by_id.values().filter_map(move |node| match &node.place {
            Some((parent, name)) if *parent == dir => Some((name, node.attributes)),
            _ => None,
        })
    }

    fn find(&mut self, dir: FileId, name: &Name) -> Result<Attributes> {
        if !self.get(dir)?.attributes.is_dir() {
            return Err(Error::NotDirectory);
        }
        self.entries(dir).find(|entry| entry.0 == name).map(|entry| entry.1).ok_or(Error::NotFound)
    }
}

/// Has files and directories. Nothing can be renamed, and no directory removed.
struct Outbox(Mutex<Nodes>);

impl Outbox {
    fn new() -> Self {
        let attributes = Attributes::new(ROOT, FileKind::Directory);
        let by_id = BTreeMap::from([(ROOT, Node { attributes, place: None, data: Vec::new() })]);
        Self(Mutex::new(Nodes { by_id, last_inode: ROOT.inode }))
    }

    fn nodes(&self) -> MutexGuard<'_, Nodes> {
        self.0.lock().expect("no call has panicked")
    }
}

#[async_trait]
impl Store for Outbox {
    fn root(&self) -> FileId {
        ROOT
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.symlinks = false;
        capabilities.max_file_size = MAX_SIZE;
        capabilities.idle_after = Some(Duration::from_millis(500));
        capabilities
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        Ok(self.nodes().get(id)?.attributes)
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.nodes().find(dir, name)
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        Ok(self.nodes().get(dir)?.place.as_ref().map_or(ROOT, |place| place.0))
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        let nodes = self.nodes();
        let entries = nodes
            .entries(dir)
            .filter(|(_, file)| file.id.inode > listing.after.0)
            .map(|(name, file)| {
                DirEntry::with_attributes(name.clone(), file, Cookie(file.id.inode))
            })
            .collect();
        Ok(DirPage::new(entries, true))
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let mut nodes = self.nodes();
        let rest = nodes.get(id)?.data.get(offset as usize..).unwrap_or_default();
        Ok(Bytes::copy_from_slice(&rest[..rest.len().min(count as usize)]))
    }

    async fn space(&self, _: &Caller, _: FileId) -> Result<Space> {
        let mut space = Space::default();
        (space.total_bytes, space.free_bytes, space.available_bytes) =
            (MAX_SIZE, MAX_SIZE, MAX_SIZE);
        Ok(space)
    }

    async fn set_attributes(&self, _: &Caller, id: FileId, change: &SetAttributes) -> Result<()> {
        self.nodes().get(id)?.change(change);
        Ok(())
    }

    async fn write(
        &self,
        _: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        _: Stability,
    ) -> Result<Written> {
        let (mut nodes, data, start) = (self.nodes(), data.concat(), offset as usize);
        let node = nodes.get(id)?;
        if !data.is_empty() {
            node.data.resize(node.data.len().max(start + data.len()), 0);
            node.data[start..][..data.len()].copy_from_slice(&data);
            node.attributes.size = node.data.len() as u64;
            node.touch();
        }
        Ok(Written::new(data.len(), Stability::File))
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let mut nodes = self.nodes();
        match nodes.find(dir, name) {
            _ if !matches!(file, NewFile::Regular | NewFile::Directory) => Err(Error::Unsupported),
            Ok(_) => Err(Error::Exists),
            Err(Error::NotFound) => Ok(()),
            Err(error) => Err(error),
        }?;
        nodes.last_inode += 1;
        let mut attributes = Attributes::new(FileId::new(nodes.last_inode), file.kind());
        (attributes.uid, attributes.gid) = (caller.uid, caller.gid);
        let mut node = Node { attributes, place: Some((dir, name.clone())), data: Vec::new() };
        node.touch();
        node.change(initial);
        nodes.get(dir)?.touch();
        Ok(nodes.by_id.entry(attributes.id).or_insert(node).attributes)
    }

    async fn remove(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        let mut nodes = self.nodes();
        let file = nodes.find(dir, name)?;
        if file.is_dir() {
            return Err(Error::IsDirectory);
        }
        nodes.by_id.remove(&file.id);
        nodes.get(dir)?.touch();
        Ok(())
    }

    async fn idle(&self, id: FileId) {
        if let Ok(Node { place: Some((_, name)), data, attributes }) = self.nodes().get(id) {
            println!("published {name} of uid {}: {} bytes", attributes.uid, data.len());
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    if std::env::args().nth(1).as_deref() == Some("check") {
        let set_ids = [
            "a_set_group_id_directory_hands_down_its_group",
            "a_write_by_another_user_clears_set_user_id",
        ];
        let report = suite::check_except(Outbox::new(), &set_ids).await;
        println!("{} cases passed, {} skipped", report.passed.len(), report.skipped.len());
        return Ok(());
    }
    let builder = Server::builder().listen("127.0.0.1:0".parse()?);
    let hook = |_| async {
        let rule = Rule::default().squash(Squash::None);
        Some(Export::new("/export", Outbox::new()).allow(Clients::local(), rule))
    };
    let server = builder.on_mount(Clients::local(), hook).start().await?;
    println!("port={}", server.local_addr().port());
    tokio::signal::ctrl_c().await?;
    Ok(server.shutdown().await?)
}

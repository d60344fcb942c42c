//! A client for testing a server and its stores, with no mount and no root. Needs the feature `suite`.
//!
//! ```
//! use pacenfs::store::MemoryStore;
//! use pacenfs::testing::Client;
//! use pacenfs::{Export, Server};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let export = Export::new("/export", MemoryStore::new(1 << 20));
//! let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
//! let mut client = Client::mount(server.local_addr(), "/export").await?;
//! client.write("hello", "world").await?;
//! assert_eq!(client.read("hello").await?, b"world");
//! assert_eq!(client.read("other").await.unwrap_err().kind(), std::io::ErrorKind::NotFound);
//! # Ok(())
//! # }
//! ```

mod wire;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use pacenfs_client::Credential;
use pacenfs_xdr::nfs::{self, CreateHow, DirOp, Handle, SetAttr, Stable};
use pacenfs_xdr::{Payload, mount};
use rustix::process::{getegid, geteuid};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use self::wire::{Wire, checked};
use crate::export::MountPath;
use crate::store::{Attributes, Name, SetAttributes};

const TRANSFER_SIZE: usize = 1 << 16;

/// A client that has mounted one export. It caches nothing, follows no symbolic link, and makes
/// one call at a time. Paths start at the export's root.
///
/// Each NFS status becomes the error that a program would see, except that "try later" is
/// [`WouldBlock`](ErrorKind::WouldBlock). `store::Error::from` turns it back.
pub struct Client {
    wire: Wire,
    export: Vec<u8>,
    root: File,
}

/// The handle of a file or directory. It follows renames, and any [`Client`] can use it, also one of
/// a server that has restarted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File(Vec<u8>);

impl File {
    fn handle(&self) -> Handle<'_> {
        Handle::new(&self.0)
    }

    fn at<'a>(&'a self, name: &'a [u8]) -> DirOp<'a> {
        DirOp { dir: self.handle(), name }
    }
}

fn mode(mode: u32) -> SetAttr {
    SetAttr { mode: Some(mode), ..SetAttr::default() }
}

impl Client {
    /// Connects over TCP and mounts `export`, as the user that this process runs as.
    pub async fn mount(server: SocketAddr, export: impl AsRef<Path>) -> io::Result<Self> {
        Self::mount_over(TcpStream::connect(server).await?, export).await
    }

    /// The same over a stream that leads to a server.
    pub async fn mount_over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        export: impl AsRef<Path>,
    ) -> io::Result<Self> {
        let mut wire = Wire::new(stream, Credential::new(geteuid().as_raw(), getegid().as_raw()));
        let export = export.as_ref().as_os_str().as_bytes().to_vec();
        if export.len() > MountPath::MAX_LEN {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let root = match wire.call(mount::MountArgs { path: mount::Path::new(&export) }).await? {
            Ok(mounted) => File(mounted.handle.0.into()),
            Err(mount::Status::Access) => return Err(ErrorKind::PermissionDenied.into()),
            Err(mount::Status::NoEnt) => return Err(ErrorKind::NotFound.into()),
            Err(status) => return Err(io::Error::other(format!("the mount failed: {status:?}"))),
        };
        Ok(Self { wire, export, root })
    }

    /// Makes later calls claim to be from this user and group.
    pub fn act_as(&mut self, uid: u32, gid: u32) {
        self.wire.credential = Credential::new(uid, gid);
    }

    /// Tells the server that it unmounts.
    pub async fn unmount(mut self) -> io::Result<()> {
        self.wire.call(mount::UnmountArgs { path: mount::Path::new(&self.export) }).await
    }

    /// Looks a path up.
    pub async fn open(&mut self, path: impl AsRef<Path>) -> io::Result<File> {
        let mut file = self.root.clone();
        for part in path.as_ref().components() {
            if part != Component::RootDir {
                let args = nfs::LookupArgs { what: file.at(part.as_os_str().as_bytes()) };
                file = File(checked(self.wire.call(args).await?)?.object.0.into());
            }
        }
        Ok(file)
    }

    /// Makes an empty file with mode 644, or empties the one that is there.
    pub async fn create(&mut self, path: impl AsRef<Path>) -> io::Result<File> {
        let (dir, name) = self.place(path.as_ref()).await?;
        let how = CreateHow::Unchecked { attr: SetAttr { size: Some(0), ..mode(0o644) } };
        let made = checked(self.wire.call(nfs::CreateArgs { at: dir.at(name), how }).await?)?;
        Ok(File(made.object.ok_or(ErrorKind::InvalidData)?.0.into()))
    }

    /// What `stat` would show. Of the id, only the inode number is set.
    pub async fn stat(&mut self, path: impl AsRef<Path>) -> io::Result<Attributes> {
        let file = self.open(path).await?;
        let args = nfs::GetAttrArgs { object: file.handle() };
        checked(self.wire.call(args).await?).map(wire::attributes)
    }

    /// Changes a file's mode, owner, size or times.
    pub async fn set_attributes(
        &mut self,
        path: impl AsRef<Path>,
        to: SetAttributes,
    ) -> io::Result<()> {
        let (file, attr) = (self.open(path).await?, wire::set_attr(to));
        let args = nfs::SetAttrArgs { object: file.handle(), attr, guard: None };
        checked(self.wire.call(args).await?).map(drop)
    }

    /// The names in a directory, sorted, with all but printable ASCII escaped.
    pub async fn list(&mut self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let (dir, mut names) = (self.open(path).await?, Vec::new());
        let (cookie, verifier) = (nfs::Cookie(0), [0; 8]);
        let mut args = nfs::ReadDirArgs { dir: dir.handle(), cookie, verifier, count: 8192 };
        loop {
            let page = checked(self.wire.call(args).await?)?;
            names.extend(page.entries.iter().flat_map(|entry| Name::new(entry.name)));
            match page.entries.iter().last().filter(|_| !page.eof) {
                Some(last) => (args.cookie, args.verifier) = (last.cookie, page.verifier),
                None => break,
            }
        }
        names.sort();
        Ok(names.iter().map(Name::to_string).collect())
    }

    /// All that a file holds.
    pub async fn read(&mut self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let file = self.open(path).await?;
        self.read_at(&file, 0, usize::MAX).await
    }

    /// `count` bytes from `offset`, or as many as there are.
    pub async fn read_at(&mut self, file: &File, offset: u64, count: usize) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        while data.len() < count {
            let offset = offset.saturating_add(data.len() as u64);
            let count = (count - data.len()).min(TRANSFER_SIZE) as u32;
            let args = nfs::ReadArgs { file: file.handle(), offset, count };
            let more = checked(self.wire.call(args).await?)?;
            data.extend_from_slice(more.data.0);
            if more.eof || more.data.0.is_empty() {
                break;
            }
        }
        Ok(data)
    }

    /// Creates a file, writes `data` and commits it.
    pub async fn write(
        &mut self,
        path: impl AsRef<Path>,
        data: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let file = self.create(path).await?;
        self.write_at(&file, 0, data).await?;
        self.commit(&file).await
    }

    /// Writes all of `data`, and does not ask that it be durable.
    pub async fn write_at(
        &mut self,
        file: &File,
        offset: u64,
        data: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let (mut offset, mut rest, stable) = (offset, data.as_ref(), Stable::Unstable);
        while let Some(piece) = rest.chunks(TRANSFER_SIZE).next() {
            let (count, data) = (piece.len() as u32, Payload(piece));
            let args = nfs::WriteArgs { file: file.handle(), offset, count, stable, data };
            let count = checked(self.wire.call(args).await?)?.count;
            rest = rest.get(count as usize..).filter(|_| count > 0).ok_or(ErrorKind::WriteZero)?;
            offset += u64::from(count);
        }
        Ok(())
    }

    /// Asks that what was written be durable. It sends nothing again if the server has lost it.
    pub async fn commit(&mut self, file: &File) -> io::Result<()> {
        let args = nfs::CommitArgs { file: file.handle(), offset: 0, count: 0 };
        checked(self.wire.call(args).await?).map(drop)
    }

    /// Makes a directory with mode 755.
    pub async fn create_dir(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let (dir, name) = self.place(path.as_ref()).await?;
        let args = nfs::MkDirArgs { at: dir.at(name), attr: mode(0o755) };
        checked(self.wire.call(args).await?).map(drop)
    }

    /// Makes a symbolic link to `target` at `path`.
    pub async fn symlink(
        &mut self,
        target: impl AsRef<Path>,
        path: impl AsRef<Path>,
    ) -> io::Result<()> {
        let (dir, name) = self.place(path.as_ref()).await?;
        let target = target.as_ref().as_os_str().as_bytes();
        let args = nfs::SymlinkArgs { at: dir.at(name), attr: mode(0o777), target };
        checked(self.wire.call(args).await?).map(drop)
    }

    /// The target of a symbolic link.
    pub async fn read_link(&mut self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let link = self.open(path).await?;
        Ok(checked(self.wire.call(nfs::ReadLinkArgs { link: link.handle() }).await?)?.target.into())
    }

    /// Removes anything but a directory.
    pub async fn remove(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let (dir, name) = self.place(path.as_ref()).await?;
        checked(self.wire.call(nfs::RemoveArgs { what: dir.at(name) }).await?).map(drop)
    }

    /// Removes an empty directory.
    pub async fn remove_dir(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let (dir, name) = self.place(path.as_ref()).await?;
        checked(self.wire.call(nfs::RmDirArgs { what: dir.at(name) }).await?).map(drop)
    }

    /// Moves a file or directory.
    pub async fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let (from, to) = (self.place(from.as_ref()).await?, self.place(to.as_ref()).await?);
        let args = nfs::RenameArgs { from: from.0.at(from.1), to: to.0.at(to.1) };
        checked(self.wire.call(args).await?).map(drop)
    }

    /// The directory of `path`, and its last name.
    async fn place<'a>(&mut self, path: &'a Path) -> io::Result<(File, &'a [u8])> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.open(dir).await?, name.as_bytes()))
    }
}

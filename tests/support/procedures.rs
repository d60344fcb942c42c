//! The usual form of each procedure, with results that own their bytes. For the rest, such as the
//! attributes that come with a failure, there is [`Client::ask`].

use pacenfs_xdr::nfs::*;
use pacenfs_xdr::rpc::Arguments;
use pacenfs_xdr::{Payload, mount};

use crate::{Client, Fh};

type Outcome<T> = Result<T, Status>;

/// Attributes that set only the mode.
pub fn mode(mode: u32) -> SetAttr {
    SetAttr { mode: Some(mode), ..SetAttr::default() }
}

/// Attributes that set only the size.
pub fn size(size: u64) -> SetAttr {
    SetAttr { size: Some(size), ..SetAttr::default() }
}

/// An entry of a listing. Only READDIRPLUS gives `attr` and `handle`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of `entryplus3`")]
pub struct Listed {
    pub name: Vec<u8>,
    pub fileid: u64,
    pub cookie: Cookie,
    pub attr: Option<Attr>,
    pub handle: Option<Fh>,
}

impl From<Entry<'_>> for Listed {
    fn from(Entry { fileid, name, cookie }: Entry<'_>) -> Self {
        Self { name: name.to_vec(), fileid, cookie, attr: None, handle: None }
    }
}

impl From<EntryPlus<'_>> for Listed {
    fn from(EntryPlus { entry, attr, handle }: EntryPlus<'_>) -> Self {
        Self { attr, handle: handle.map(|handle| Fh::new(handle.0)), ..entry.into() }
    }
}

fn status<T, B>(results: Result<T, Failure<B>>) -> Outcome<T> {
    results.map_err(|failure| failure.status)
}

fn created(results: Result<Created<'_>, Failure<Wcc>>) -> Outcome<Fh> {
    status(results).map(|made| Fh::new(made.object.expect("the new file's handle").0))
}

impl Client {
    /// NULL. Its reply also shows that no earlier one is waiting to be read.
    #[track_caller]
    pub fn null(&self) {
        self.ask(&NullArgs {}, |()| ());
    }

    /// Any NFS procedure but NULL, for its status alone. The whole reply must still decode.
    #[track_caller]
    pub fn status<A: Arguments>(&self, args: &A) -> Outcome<()> {
        let reply = self.call(args);
        reply.results::<A>();
        reply.status()
    }

    /// MNT.
    #[track_caller]
    pub fn mount(&self, path: impl AsRef<[u8]>) -> Result<Fh, mount::Status> {
        let args = mount::MountArgs { path: mount::Path::new(path.as_ref()) };
        self.ask(&args, |results| results.map(|ok| Fh::new(ok.handle.0)))
    }

    /// GETATTR.
    #[track_caller]
    pub fn getattr(&self, object: Fh) -> Outcome<Attr> {
        self.ask(&GetAttrArgs { object: object.arg() }, status)
    }

    /// SETATTR without a guard.
    #[track_caller]
    pub fn setattr(&self, object: Fh, attr: SetAttr) -> Outcome<Wcc> {
        self.ask(&SetAttrArgs { object: object.arg(), attr, guard: None }, status)
    }

    /// LOOKUP.
    #[track_caller]
    pub fn lookup(&self, dir: Fh, name: impl AsRef<[u8]>) -> Outcome<Fh> {
        let args = LookupArgs { what: dir.at(&name) };
        self.ask(&args, |results| status(results).map(|ok| Fh::new(ok.object.0)))
    }

    /// ACCESS: which of the bits asked for are granted.
    #[track_caller]
    pub fn access(&self, object: Fh, access: u32) -> Outcome<u32> {
        self.ask(&AccessArgs { object: object.arg(), access }, status).map(|ok| ok.access)
    }

    /// READLINK.
    #[track_caller]
    pub fn readlink(&self, link: Fh) -> Outcome<Vec<u8>> {
        let args = ReadLinkArgs { link: link.arg() };
        self.ask(&args, |results| status(results).map(|ok| ok.target.to_vec()))
    }

    /// READ: the data, and `eof`.
    #[track_caller]
    pub fn read(&self, file: Fh, offset: u64, count: u32) -> Outcome<(Vec<u8>, bool)> {
        self.ask(&ReadArgs { file: file.arg(), offset, count }, |results| {
            let ok = status(results)?;
            assert_eq!(ok.count as usize, ok.data.0.len(), "READ's count is not its data's length");
            Ok((ok.data.0.to_vec(), ok.eof))
        })
    }

    /// As many READs as it takes to reach the end.
    #[track_caller]
    pub fn contents(&self, file: Fh) -> Outcome<Vec<u8>> {
        let mut contents = Vec::new();
        loop {
            let (data, eof) = self.read(file, contents.len() as u64, 1 << 20)?;
            contents.extend_from_slice(&data);
            if eof {
                return Ok(contents);
            }
            assert!(!data.is_empty(), "READ gave neither data nor eof");
        }
    }

    /// An unstable WRITE.
    #[track_caller]
    pub fn write(&self, file: Fh, offset: u64, data: impl AsRef<[u8]>) -> Outcome<WriteOk> {
        self.ask(&file.write(offset, data.as_ref(), Stable::Unstable), status)
    }

    /// A WRITE that asks for `stable`.
    #[track_caller]
    pub fn write_as(&self, file: Fh, offset: u64, data: &[u8], stable: Stable) -> Outcome<WriteOk> {
        self.ask(&file.write(offset, data, stable), status)
    }

    /// CREATE in any of its modes.
    #[track_caller]
    pub fn create_as(&self, dir: Fh, name: impl AsRef<[u8]>, how: CreateHow) -> Outcome<Fh> {
        self.ask(&CreateArgs { at: dir.at(&name), how }, created)
    }

    /// A guarded CREATE with mode 0644.
    #[track_caller]
    pub fn create(&self, dir: Fh, name: impl AsRef<[u8]>) -> Outcome<Fh> {
        self.create_as(dir, name, CreateHow::Guarded { attr: mode(0o644) })
    }

    /// Creates a file that holds `data`, and panics if it cannot.
    #[track_caller]
    pub fn put(&self, dir: Fh, name: impl AsRef<[u8]>, data: impl AsRef<[u8]>) -> Fh {
        const PIECE: usize = 8192;
        let file = self.create(dir, name).expect("CREATE");
        for (index, piece) in data.as_ref().chunks(PIECE).enumerate() {
            let written = self.write(file, (index * PIECE) as u64, piece).expect("WRITE");
            assert_eq!(written.count as usize, piece.len());
        }
        file
    }

    /// MKDIR with mode 0755.
    #[track_caller]
    pub fn mkdir(&self, dir: Fh, name: impl AsRef<[u8]>) -> Outcome<Fh> {
        self.ask(&MkDirArgs { at: dir.at(&name), attr: mode(0o755) }, created)
    }

    /// SYMLINK.
    #[track_caller]
    pub fn symlink(&self, dir: Fh, name: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> Outcome<Fh> {
        let args = SymlinkArgs { at: dir.at(&name), attr: mode(0o777), target: to.as_ref() };
        self.ask(&args, created)
    }

    /// MKNOD.
    #[track_caller]
    pub fn mknod(&self, dir: Fh, name: impl AsRef<[u8]>, what: Node) -> Outcome<Fh> {
        self.ask(&MkNodArgs { at: dir.at(&name), what }, created)
    }

    /// REMOVE.
    #[track_caller]
    pub fn remove(&self, dir: Fh, name: impl AsRef<[u8]>) -> Outcome<()> {
        self.status(&RemoveArgs { what: dir.at(&name) })
    }

    /// RMDIR.
    #[track_caller]
    pub fn rmdir(&self, dir: Fh, name: impl AsRef<[u8]>) -> Outcome<()> {
        self.status(&RmDirArgs { what: dir.at(&name) })
    }

    /// RENAME.
    #[track_caller]
    pub fn rename(&self, from: DirOp<'_>, to: DirOp<'_>) -> Outcome<()> {
        self.status(&RenameArgs { from, to })
    }

    /// LINK.
    #[track_caller]
    pub fn link(&self, file: Fh, dir: Fh, name: impl AsRef<[u8]>) -> Outcome<()> {
        self.status(&LinkArgs { file: file.arg(), at: dir.at(&name) })
    }

    /// READDIR: a page of at most `count` bytes, and `eof`.
    #[track_caller]
    pub fn readdir(&self, dir: Fh, cookie: Cookie, count: u32) -> Outcome<(Vec<Listed>, bool)> {
        self.ask(&ReadDirArgs { dir: dir.arg(), cookie, verifier: [0; 8], count }, |results| {
            status(results).map(|ok| (ok.entries.iter().map(Listed::from).collect(), ok.eof))
        })
    }

    /// READDIRPLUS, with `count` for both limits.
    #[track_caller]
    pub fn readdirplus(&self, dir: Fh, cookie: Cookie, count: u32) -> Outcome<(Vec<Listed>, bool)> {
        let (dir, verifier) = (dir.arg(), [0; 8]);
        let args = ReadDirPlusArgs { dir, cookie, verifier, dir_count: count, max_count: count };
        self.ask(&args, |results| {
            status(results).map(|ok| (ok.entries.iter().map(Listed::from).collect(), ok.eof))
        })
    }

    /// All names in `dir` but `.` and `..`, sorted, with odd bytes escaped.
    #[track_caller]
    pub fn names(&self, dir: Fh) -> Outcome<Vec<String>> {
        let (mut names, mut cookie) = (Vec::new(), Cookie(0));
        loop {
            let (page, eof) = self.readdir(dir, cookie, 8192)?;
            names.extend(page.iter().map(|entry| entry.name.escape_ascii().to_string()));
            if eof {
                names.retain(|name| name != "." && name != "..");
                names.sort();
                return Ok(names);
            }
            let last = page.last().expect("a page before the last has entries");
            assert_ne!(std::mem::replace(&mut cookie, last.cookie), last.cookie, "no progress");
        }
    }

    /// FSSTAT.
    #[track_caller]
    pub fn fsstat(&self, object: Fh) -> Outcome<FsStatOk> {
        self.ask(&FsStatArgs { object: object.arg() }, status)
    }

    /// FSINFO.
    #[track_caller]
    pub fn fsinfo(&self, object: Fh) -> Outcome<FsInfoOk> {
        self.ask(&FsInfoArgs { object: object.arg() }, status)
    }

    /// COMMIT. A `count` of zero reaches the end of the file.
    #[track_caller]
    pub fn commit(&self, file: Fh, offset: u64, count: u32) -> Outcome<CommitOk> {
        self.ask(&CommitArgs { file: file.arg(), offset, count }, status)
    }
}

impl Fh {
    /// The arguments of a WRITE to this file.
    pub fn write<'a>(&'a self, offset: u64, data: &'a [u8], stable: Stable) -> WriteArgs<'a> {
        let count = data.len() as u32;
        WriteArgs { file: self.arg(), offset, count, stable, data: Payload(data) }
    }
}

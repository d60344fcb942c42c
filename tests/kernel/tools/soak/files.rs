//! The calls that the workers make, with what a careful client does about a restart.

use std::ops::Range;

use pacenfs_xdr::mount;
use pacenfs_xdr::nfs::*;
use pacenfs_xdr::rpc::Arguments;
use support::{Fh, mode, size};

use crate::link::Link;

impl Link {
    pub fn mount(&mut self) -> Fh {
        let reply = self.call(&mount::MountArgs { path: mount::Path::new(b"/export") });
        Fh::new(reply.results::<mount::MountArgs>().expect("MNT").handle.0)
    }

    pub fn transfer_size(&mut self, object: Fh) -> usize {
        let reply = self.call(&FsInfoArgs { object: object.arg() });
        reply.results::<FsInfoArgs>().expect("FSINFO").write_max as usize
    }

    /// A server forgets its replies when it is killed. Then, and only then, a call that is sent
    /// again may fail with `if_made`, because its change was made the first time.
    #[track_caller]
    fn change(&mut self, args: &impl Arguments, if_made: Status) {
        match self.call(args).status() {
            Err(status) if status == if_made && self.met_restart => self.tally.ran_twice += 1,
            status => status.expect("a change of names succeeds"),
        }
    }

    pub fn create(&mut self, dir: Fh, name: &str) -> Fh {
        let how = CreateHow::Guarded { attr: mode(0o600) };
        self.change(&CreateArgs { at: dir.at(name), how }, Status::Exist);
        self.lookup(dir, name)
    }

    pub fn mkdir(&mut self, dir: Fh, name: &str) -> Fh {
        self.change(&MkDirArgs { at: dir.at(name), attr: mode(0o700) }, Status::Exist);
        self.lookup(dir, name)
    }

    pub fn link(&mut self, file: Fh, to: DirOp<'_>) {
        self.change(&LinkArgs { file: file.arg(), at: to }, Status::Exist);
    }

    pub fn rename(&mut self, from: DirOp<'_>, to: DirOp<'_>) {
        self.change(&RenameArgs { from, to }, Status::NoEnt);
    }

    pub fn remove(&mut self, what: DirOp<'_>) {
        self.change(&RemoveArgs { what }, Status::NoEnt);
    }

    pub fn rmdir(&mut self, what: DirOp<'_>) {
        self.change(&RmDirArgs { what }, Status::NoEnt);
    }

    pub fn lookup(&mut self, dir: Fh, name: &str) -> Fh {
        let reply = self.call(&LookupArgs { what: dir.at(name) });
        Fh::new(reply.results::<LookupArgs>().expect("LOOKUP").object.0)
    }

    pub fn size(&mut self, object: Fh) -> Result<u64, Status> {
        let reply = self.call(&GetAttrArgs { object: object.arg() });
        reply.results::<GetAttrArgs>().map(|attr| attr.size).map_err(|failure| failure.status)
    }

    pub fn resize(&mut self, file: Fh, length: usize) {
        let args = SetAttrArgs { object: file.arg(), attr: size(length as u64), guard: None };
        self.call(&args).status().expect("SETATTR");
    }

    /// The names in `dir` but `.` and `..`, sorted. The pages are small, to make several.
    pub fn names(&mut self, dir: Fh) -> Vec<String> {
        let (mut names, mut cookie) = (Vec::new(), Cookie(0));
        loop {
            let (dir, verifier) = (dir.arg(), [0; 8]);
            let args = ReadDirPlusArgs { dir, cookie, verifier, dir_count: 2048, max_count: 2048 };
            let reply = self.call(&args);
            let page = reply.results::<ReadDirPlusArgs>().expect("READDIRPLUS");
            for EntryPlus { entry, .. } in page.entries.iter() {
                cookie = entry.cookie;
                names.push(entry.name.escape_ascii().to_string());
            }
            if page.eof {
                names.retain(|name| name != "." && name != "..");
                names.sort();
                return names;
            }
        }
    }

    /// Makes `range` of `contents` durable in `file`, in calls of `piece` bytes. What is not stable
    /// at once is committed, and sent again if the verifier shows that the server may have lost it.
    pub fn store(
        &mut self,
        file: Fh,
        contents: &[u8],
        range: Range<usize>,
        (piece, stable): (usize, Stable),
    ) {
        let mut unsafe_offsets: Vec<usize> = range.clone().step_by(piece).collect();
        while !unsafe_offsets.is_empty() {
            let mut uncommitted = Vec::new();
            for offset in unsafe_offsets {
                let data = &contents[offset..range.end.min(offset + piece)];
                let reply = self.call(&file.write(offset as u64, data, stable));
                let written = reply.results::<WriteArgs>().expect("WRITE");
                assert_eq!(written.count as usize, data.len(), "a short write");
                self.tally.bytes_written += data.len() as u64;
                if written.committed == Stable::Unstable {
                    assert_eq!(stable, Stable::Unstable, "a stable write was only cached");
                    uncommitted.push((offset, written.verifier));
                }
            }
            if !uncommitted.is_empty() {
                let (offset, count) = (range.start as u64, range.len() as u32);
                let reply = self.call(&CommitArgs { file: file.arg(), offset, count });
                let now = reply.results::<CommitArgs>().expect("COMMIT").verifier;
                uncommitted.retain(|(_, then)| *then != now);
            }
            self.tally.rewrites += uncommitted.len() as u64;
            unsafe_offsets = uncommitted.into_iter().map(|(offset, _)| offset).collect();
        }
    }

    /// Reads all of `file`, which must hold `contents`.
    pub fn compare(&mut self, file: Fh, contents: &[u8], piece: usize) {
        assert_eq!(self.size(file), Ok(contents.len() as u64), "the size of {file:?}");
        for (expected, offset) in contents.chunks(piece).zip((0..).step_by(piece)) {
            let reply = self.call(&ReadArgs { file: file.arg(), offset, count: piece as u32 });
            let read = reply.results::<ReadArgs>().expect("READ");
            assert!(read.data.0 == expected, "{file:?} has other data after byte {offset}");
        }
        self.tally.bytes_compared += contents.len() as u64;
    }
}

//! Judges each reply against its call and the replies before it.

use foldhash::HashSet;
use pacenfs_client::{Error, Reply};
use pacenfs_xdr::nfs::{self, Failure, Handle, Stable, Status, Verifier};

use crate::block::{Block, FileIndex};
use crate::pattern;
use crate::request::{Folder, Page, Request};

/// One READ in this many is compared in full; the others by samples.
const FULL_CHECK_EVERY: u32 = 64;

/// What was wrong with a reply that was well formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Fault {
    #[error("{}", format!("NFS3ERR_{:?}", .0).to_uppercase())]
    Refused(Status),
    #[error("the data is not what was written")]
    WrongData,
    #[error("the count of bytes is wrong")]
    WrongCount,
    #[error("the write is less stable than was asked")]
    LessStable,
    #[error("the write verifier changed, so data may be lost")]
    NewVerifier,
    #[error("the listing does not have each file once")]
    WrongListing,
}

impl<T> From<Failure<T>> for Fault {
    fn from(failure: Failure<T>) -> Self {
        Self::Refused(failure.status)
    }
}

/// What a good reply achieved.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) bytes: u32,
    pub(crate) entries: u32,
    /// The call that finishes the job: the rest of a short transfer, or the next page.
    pub(crate) follow_up: Option<Request>,
}

type Verdict = Result<Progress, Fault>;

/// One client's memory of its replies.
#[derive(Default)]
pub(crate) struct Checker {
    reads: u32,
    verifier: Option<Verifier>,
    uncommitted: HashSet<FileIndex>,
}

impl Checker {
    pub(crate) fn judge(
        &mut self,
        request: Request,
        reply: Reply<'_>,
        folder: &mut Folder,
    ) -> Result<Verdict, Error> {
        macro_rules! results {
            ($args:ident) => {
                match reply.results::<nfs::$args<'_>>()? {
                    Ok(results) => results,
                    Err(failure) => return Ok(Err(failure.into())),
                }
            };
        }
        match request {
            Request::Null => reply.results::<nfs::NullArgs>()?,
            Request::GetAttr(_) => _ = results!(GetAttrArgs),
            Request::Access(_) => _ = results!(AccessArgs),
            Request::Lookup(file) => _ = learn(folder, file, Some(results!(LookupArgs).object)),
            Request::Create(file) => {
                return Ok(Ok(learn(folder, file, results!(CreateArgs).object)));
            }
            Request::Read(block) => return Ok(self.read(block, results!(ReadArgs))),
            Request::Write(block, how) => return Ok(self.write(block, how, results!(WriteArgs))),
            Request::Commit(_) => return Ok(self.commit(results!(CommitArgs).verifier)),
            Request::List(page) => return Ok(list(page, results!(ReadDirPlusArgs), folder)),
            Request::Remove(_) => match reply.results::<nfs::RemoveArgs<'_>>()? {
                // Its CREATE never arrived, or this is the reply to a resend.
                Ok(_) | Err(Failure { status: Status::NoEnt, .. }) => {}
                Err(failure) => return Ok(Err(failure.into())),
            },
        }
        Ok(Ok(Progress::default()))
    }

    /// Notes a call as it is sent: a COMMIT covers only the writes that were answered by then.
    pub(crate) fn note_sent(&mut self, request: Request) {
        if let Request::Commit(Block { file, offset: 0, count: 0 }) = request {
            self.uncommitted.remove(&file);
        }
    }

    /// The files that still need a COMMIT.
    pub(crate) fn take_uncommitted(&mut self) -> HashSet<FileIndex> {
        std::mem::take(&mut self.uncommitted)
    }

    fn read(&mut self, block: Block, results: nfs::ReadOk<'_>) -> Verdict {
        let data = results.data.0;
        let rest = rest_of(block, results.count)?;
        if data.len() != results.count as usize || (results.eof && rest.is_some()) {
            return Err(Fault::WrongCount);
        }
        let expected = pattern::at(block.file, block.offset, results.count);
        let in_full = self.reads.is_multiple_of(FULL_CHECK_EVERY);
        self.reads = self.reads.wrapping_add(1);
        let matches =
            if in_full { data == expected } else { pattern::samples_match(data, expected) };
        if matches {
            Ok(Progress { bytes: results.count, entries: 0, follow_up: rest.map(Request::Read) })
        } else {
            Err(Fault::WrongData)
        }
    }

    fn write(&mut self, block: Block, asked: Stable, results: nfs::WriteOk) -> Verdict {
        let follow_up = rest_of(block, results.count)?.map(|rest| Request::Write(rest, asked));
        if results.committed < asked {
            return Err(Fault::LessStable);
        }
        if results.committed == Stable::Unstable {
            self.uncommitted.insert(block.file);
            self.compare(results.verifier)?;
        }
        Ok(Progress { bytes: results.count, entries: 0, follow_up })
    }

    fn commit(&mut self, verifier: Verifier) -> Verdict {
        // Where every write was stable, the verifier guards nothing.
        if self.verifier.is_some() {
            self.compare(verifier)?;
        }
        Ok(Progress::default())
    }

    fn compare(&mut self, verifier: Verifier) -> Result<(), Fault> {
        match self.verifier.replace(verifier) {
            Some(before) if before != verifier => Err(Fault::NewVerifier),
            _ => Ok(()),
        }
    }
}

/// What is left of `block` after a transfer of `done` bytes.
fn rest_of(block: Block, done: u32) -> Result<Option<Block>, Fault> {
    let count = block.count.checked_sub(done).filter(|_| done > 0).ok_or(Fault::WrongCount)?;
    Ok((count > 0).then(|| Block { offset: block.offset + u64::from(done), count, ..block }))
}

/// Keeps the handle of a file that scripts will use. A CREATE need not send it.
fn learn(folder: &mut Folder, file: FileIndex, handle: Option<Handle<'_>>) -> Progress {
    match (folder.files.get_mut(file.0 as usize).filter(|known| known.is_empty()), handle) {
        (Some(unknown), Some(handle)) => handle.0.clone_into(unknown),
        (Some(_), None) => {
            return Progress { follow_up: Some(Request::Lookup(file)), ..Progress::default() };
        }
        (None, _) => {}
    }
    Progress::default()
}

fn list(page: Page, results: nfs::ReadDirPlusOk<'_>, folder: &Folder) -> Verdict {
    let (mut entries, mut cookie) = (0, page.cookie);
    for nfs::EntryPlus { entry, .. } in results.entries.iter() {
        entries += u32::from(!matches!(entry.name, b"." | b".."));
        cookie = entry.cookie;
    }
    let (entries_before, expected) = (page.entries_before + entries, folder.files.len() as u32);
    // Only the first page may hold nothing but `.` and `..`, so every listing ends.
    let has_advanced = entries > 0 || (page == Page::default() && cookie != page.cookie);
    let follow_up = match results.eof {
        true if entries_before == expected => None,
        false if has_advanced && entries_before <= expected => {
            Some(Request::List(Page { cookie, verifier: results.verifier, entries_before }))
        }
        _ => return Err(Fault::WrongListing),
    };
    Ok(Progress { bytes: 0, entries, follow_up })
}

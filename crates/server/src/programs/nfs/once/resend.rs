//! Answering the resend of a change that was made. It gets the first reply. If there was none yet,
//! one is built from the files as they are now.

use pacenfs_xdr::Decode;
use pacenfs_xdr::nfs::{
    Attr, CreateArgs, CreateHow, Created, DirOp, Handle, Linked, Procedure, Renamed, Wcc,
};

use super::Once;
use crate::export::journal::Past;
use crate::export::{Grant, HandleVersion};
use crate::programs::nfs::error::Error;
use crate::programs::nfs::object::Object;
use crate::rpc::{Fault, Request, Results};
use crate::store::{FileId, FileKind};

/// A call that an earlier server has run.
pub(super) struct Resend<'a> {
    pub request: &'a Request<'a>,
    pub procedure: Once,
    pub subjects: [DirOp<'a>; 2],
    pub grant: &'a Grant<'a>,
}

impl Resend<'_> {
    pub async fn answer(&self, past: Past) -> Result<Results, Fault> {
        if let Some(made) = past.made {
            self.note_made(made);
        }
        match past.results {
            Some(body) => {
                let mut results = Results::from_body(&body);
                results.status = u32::from_bytes(&body).unwrap_or_default();
                Ok(results)
            }
            None => Box::pin(self.rebuild(past.made)).await.or_else(|error| self.fail(error)),
        }
    }

    /// It never says to try later; see [`try_later`](super::try_later).
    pub fn fail(&self, error: Error) -> Result<Results, Fault> {
        if error == Error::Jukebox {
            Err(Fault::Unanswered)
        } else {
            Ok(self.procedure.failure(error))
        }
    }

    /// The last server's notes died with it, and the client's next calls rely on them.
    fn note_made(&self, made: FileId) {
        let is_exclusive = |args: CreateArgs<'_>| matches!(args.how, CreateHow::Exclusive { .. });
        if self.procedure == Once::Nfs(Procedure::Create)
            && self.request.decode().is_ok_and(is_exclusive)
        {
            self.grant.export.unfinished.insert(made, self.grant.caller.uid);
        }
        self.grant.guest.iter().for_each(|guest| guest.note_created(made));
    }

    async fn rebuild(&self, made: Option<FileId>) -> Result<Results, Error> {
        let export = self.grant.export;
        let first = self.open(self.subjects[0].dir).await?;
        let second = self.open(self.subjects[1].dir).await?;
        let made = match (made, &first) {
            // It truncated a file that was there.
            (None, Some(dir)) if self.procedure == Once::Nfs(Procedure::Create) => {
                dir.child(&dir.name(self.subjects[0].name)?).await.ok().map(|file| file.id)
            }
            _ => made,
        };
        let handle = made.map(|id| export.handle(HandleVersion::of(self.subjects[0].dir.0), id));
        let made = match &handle {
            Some(handle) => self.open(Handle::new(handle)).await?,
            None => None,
        };

        // The last server may have died before its sync.
        if self.grant.rule.sync {
            let needs_sync = |it: &&Object<'_>| {
                matches!(it.attributes.kind, FileKind::Regular | FileKind::Directory)
                    || matches!(self.procedure, Once::Nfs(Procedure::SetAttr) | Once::SetAcl)
            };
            let files = [&made, &first, &second].into_iter().flatten().filter(needs_sync);
            let files: Vec<_> = files.map(Object::id).collect();
            export.writer.sync_changes(&self.grant.caller, &files).await?;
        }

        let attr = |object: &Option<Object<'_>>| -> Option<Attr> { object.as_ref()?.attr() };
        let wcc = |object| Wcc { before: None, after: attr(object) };
        let Once::Nfs(procedure) = self.procedure else { return Ok(Results::ok(attr(&first))) };
        Ok(match procedure {
            Procedure::SetAttr | Procedure::Remove | Procedure::RmDir => Results::ok(wcc(&first)),
            Procedure::Rename => {
                Results::ok(Renamed { from_dir_wcc: wcc(&first), to_dir_wcc: wcc(&second) })
            }
            Procedure::Link => Results::ok(Linked { attr: attr(&first), dir_wcc: wcc(&second) }),
            _ => Results::ok(Created {
                object: handle.as_ref().map(|handle| Handle::new(handle)),
                attr: attr(&made),
                dir_wcc: wcc(&first),
            }),
        })
    }

    /// `None` if the file has gone since.
    async fn open(&self, handle: Handle<'_>) -> Result<Option<Object<'_>>, Error> {
        match Object::open(self.request, handle).await {
            Err(Error::Stale) => Ok(None),
            opened => opened.map(Some),
        }
    }
}

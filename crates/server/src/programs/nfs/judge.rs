//! After a crash: asking the store whether each interrupted change was made, and finishing those
//! that were half made.
//!
//! No call has changed the names concerned since the intent, so what differs from what it found is
//! its own work, or that of a local program.

use std::sync::Arc;
use std::time::Duration;

use pacenfs_xdr::Decode;

use super::acl::lists::{self, Digest};
use super::intent::{At, Intent, Shape, settable};
use super::permission::mode_without_set_ids;
use crate::export::journal::{Doubt, Verdict};
use crate::export::{Backing, Served};
use crate::store::{
    AclKind, Attributes, Caller, Error, FileId, FileKind, Name, NewFile, Result, SetAttributes,
    SetTime,
};

/// A store that says to try later is asked this often, and this many times.
const RETRY_AFTER: Duration = Duration::from_millis(250);
const RETRIES: usize = 240;

/// Comes before anything in `export` is changed.
pub(super) async fn settle_doubts(export: &Served) {
    if let Some(journal) = export.journal.as_ref().filter(|journal| journal.has_doubts()) {
        for doubt in journal.take_doubts() {
            tokio::spawn(settle(export.backing(), doubt));
        }
        Box::pin(journal.await_doubts()).await;
    }
}

async fn settle(export: Arc<Backing>, doubt: Doubt) {
    let reader = export.capabilities.acts_as.clone().unwrap_or(Caller::new(0, 0));
    let (judge, mut verdict) = (Judge { export: &export, reader }, Ok(Verdict::NotApplied));
    if let Ok(intent) = Intent::from_bytes(doubt.intent()) {
        for _ in 0..RETRIES {
            verdict = judge.verdict(&intent).await;
            if verdict != Err(Error::TryLater) {
                break;
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
    doubt.settle(verdict.unwrap_or_else(|error| {
        tracing::warn!("cannot tell what became of a change before the restart: {error}");
        Verdict::NotApplied
    }));
}

struct Judge<'a> {
    export: &'a Backing,
    /// Someone who may look at everything.
    reader: Caller,
}

impl Judge<'_> {
    async fn verdict(&self, intent: &Intent<'_>) -> Result<Verdict> {
        let mut made = None;
        let is_applied = match *intent {
            Intent::SetAttr { file, found, change, ref caller } => {
                self.finish_change(file, found, change, caller).await?
            }
            Intent::Create { at, shape, initial, ref caller } => {
                made = self.finish_create(at, shape, initial, caller).await?;
                made.is_some()
            }
            Intent::Remove { at, file } => self.id_at(at).await? != Some(file),
            // Where the server assigns ids, the crash may have cost the file its own.
            Intent::Rename { from, to, file, replaced } => {
                self.id_at(from).await? != Some(file)
                    && ![None, replaced].contains(&self.id_at(to).await?)
            }
            Intent::Link { at, file } => self.id_at(at).await? == Some(file),
            Intent::SetAcl { file, kind, found } => {
                if_there(self.list_of(file, kind).await)?.is_some_and(|now| now != found)
            }
        };
        Ok(if is_applied { Verdict::Applied { made } } else { Verdict::NotApplied })
    }

    async fn finish_change(
        &self,
        file: FileId,
        found: SetAttributes,
        change: SetAttributes,
        caller: &Caller,
    ) -> Result<bool> {
        let store = self.export.store_of(file);
        let Some(now) = if_there(store.attributes(&self.reader, file).await)? else {
            return Ok(false);
        };
        if !has_begun(found, change, &now) {
            return Ok(false);
        }
        // The rest is set even if it matches, since a guard relies on the change time moving.
        let rest = change.with_size(lacking(change, &now).size);
        if rest != SetAttributes::default() {
            store.set_attributes(caller, file, &rest).await?;
        }
        Ok(true)
    }

    async fn finish_create(
        &self,
        at: At<'_>,
        shape: Shape,
        initial: SetAttributes,
        caller: &Caller,
    ) -> Result<Option<FileId>> {
        let Some(file) = self.file_at(at).await? else { return Ok(None) };
        let is_unused = match file.kind {
            FileKind::Directory => true,
            FileKind::Regular => {
                file.links <= 1 && [Some(0), initial.size].contains(&Some(file.size))
            }
            _ => file.links <= 1,
        };
        if !is_unused || self.shape_of(&file).await? != shape {
            return Ok(None);
        }
        let store = self.export.store_of(at.dir);
        if file.uid != caller.uid && Some(file.uid) != initial.uid {
            // As on FAT, where all files have one owner and mode, whoever makes them.
            let fixed = |it: &Attributes| (it.uid, it.gid, it.mode & 0o666);
            let dir = store.attributes(&self.reader, at.dir).await?;
            return Ok((fixed(&file) == fixed(&dir)).then_some(file.id));
        }
        let (mut rest, local) = (lacking(initial, &file), self.export.local());
        if local.is_some() {
            rest = SetAttributes::default().with_size(rest.size);
        }
        if rest != SetAttributes::default() {
            store.set_attributes(caller, file.id, &rest).await?;
        }
        // Only it knows whether a mode differs by the umask, or by an access control list.
        if let Some(local) = local {
            local.finish_create(caller, at.dir, &Name::new(at.name)?, file.id, initial).await?;
        }
        Ok(Some(file.id))
    }

    async fn shape_of(&self, file: &Attributes) -> Result<Shape> {
        Ok(match file.kind {
            FileKind::Regular => NewFile::Regular.into(),
            FileKind::Directory => NewFile::Directory.into(),
            FileKind::Symlink => {
                let target = self.export.store_of(file.id).read_link(&self.reader, file.id).await?;
                NewFile::Symlink(&target).into()
            }
            FileKind::BlockDevice => NewFile::BlockDevice(file.device).into(),
            FileKind::CharDevice => NewFile::CharDevice(file.device).into(),
            FileKind::Socket => NewFile::Socket.into(),
            FileKind::Fifo => NewFile::Fifo.into(),
        })
    }

    async fn list_of(&self, file: FileId, kind: AclKind) -> Result<Digest> {
        let store = self.export.store_of(file);
        let file = store.attributes(&self.reader, file).await?;
        Ok(Digest::of(lists::of(store, &self.reader, &file, kind).await?.as_ref()))
    }

    async fn file_at(&self, at: At<'_>) -> Result<Option<Attributes>> {
        let name = Name::new(at.name)?;
        if_there(self.export.store_of(at.dir).lookup(&self.reader, at.dir, &name).await)
    }

    async fn id_at(&self, at: At<'_>) -> Result<Option<FileId>> {
        Ok(self.file_at(at).await?.map(|file| file.id))
    }
}

fn if_there<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(Error::NotFound | Error::Stale) => Ok(None),
        found => found.map(Some),
    }
}

/// The part of `change` that `file` does not show. A time that is to be the present shows in none.
fn lacking(change: SetAttributes, file: &Attributes) -> SetAttributes {
    without(change, settable(file))
}

fn without(change: SetAttributes, shown: SetAttributes) -> SetAttributes {
    fn other<T: PartialEq>(wanted: Option<T>, shown: Option<T>) -> Option<T> {
        if wanted == shown { None } else { wanted }
    }
    SetAttributes::default()
        .with_mode(other(change.mode, shown.mode))
        .with_uid(other(change.uid, shown.uid))
        .with_gid(other(change.gid, shown.gid))
        .with_size(other(change.size, shown.size))
        .with_accessed(other(change.accessed, shown.accessed))
        .with_modified(other(change.modified, shown.modified))
}

/// Whether a file that was as `found` shows any step of `change`, or needed none.
fn has_begun(found: SetAttributes, change: SetAttributes, now: &Attributes) -> bool {
    let (to_do, shown) = (without(change, found), settable(now));
    // Finishing it would cut off what has been written since, though no client may want that any more.
    let is_written = (found.size, found.modified) != (shown.size, shown.modified);
    if is_written && lacking(change, now).size.is_some() {
        return false;
    }
    let is_touched = |asked, found, shown| asked == Some(SetTime::Now) && found != shown;
    let mut before = *now;
    before.mode = found.mode.unwrap_or_default();
    // A change of size or owner begins by clearing these.
    let lost_set_ids = (change.size.is_some() || change.uid.or(change.gid).is_some())
        && mode_without_set_ids(&before) == Some(now.mode);
    let needed_none = to_do == SetAttributes::default() && without(change, shown) == to_do;
    needed_none
        || lost_set_ids
        || without(to_do, shown) != to_do
        || is_touched(change.accessed, found.accessed, shown.accessed)
        || is_touched(change.modified, found.modified, shown.modified)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_has_begun_if_any_of_its_own_steps_shows() {
        let mut found = Attributes::new(FileId::new(1), FileKind::Regular);
        (found.mode, found.size) = (0o4755, 10);
        let none = SetAttributes::default();
        let (truncate, touch) = (none.with_size(0), none.with_modified(SetTime::Now));
        type Step = fn(&mut Attributes);
        let cases: [(SetAttributes, Step, bool); 11] = [
            (truncate, |_| {}, false),
            (truncate, |file| file.size = 20, false),
            (truncate, |file| file.mode = 0o755, true),
            (truncate, |file| (file.mode, file.size) = (0o755, 20), false),
            (touch.with_size(0), |file| file.modified.seconds = 1, false),
            (truncate.with_uid(7), |file| file.size = 0, true),
            (none.with_size(10), |_| {}, true),
            (none.with_size(10), |file| file.size = 20, false),
            (none.with_size(10).with_uid(7), |_| {}, false),
            (touch, |file| file.accessed.seconds = 1, false),
            (touch, |file| file.modified.seconds = 1, true),
        ];
        for (case, (change, step, expected)) in cases.into_iter().enumerate() {
            let mut now = found;
            step(&mut now);
            assert_eq!(has_begun(settable(&found), change, &now), expected, "case {case}");
        }
    }
}

//! Changing attributes and names. All of this runs on the store's threads, as the caller.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pacenfs_os::fs::{PathFd, TimeChange};
use pacenfs_store::{Error, FileId, Result, SetAttributes, SetTime};
use rustix::fs::FileType;

use super::backend::Backend;
use super::clock::Moment;
use super::node::Node;
use super::reached::{Reached, worth};
use super::volume::Key;
use super::writers::Writer;

impl Backend {
    /// A new size needs a `writer`.
    pub(super) fn set_attributes(
        &self,
        node: &Node,
        writer: Option<&Writer>,
        change: &SetAttributes,
    ) -> Result<()> {
        node.is_as_created.store(false, SeqCst);
        let writing = writer.map(|writer| &*writer.file);
        let applied = self.apply((&node.fd, node.kind), writing, change);
        if change.mode.is_some_and(|mode| mode & 0o111 != 0) {
            node.may_be_program.store(true, Relaxed);
        }
        applied
    }

    /// Applies `change`. A new size needs a descriptor that is open for `writing`.
    pub(super) fn apply(
        &self,
        (fd, kind): (&PathFd, FileType),
        writing: Option<&File>,
        change: &SetAttributes,
    ) -> Result<()> {
        if let Some(size) = change.size {
            i64::try_from(size).map_err(|_| Error::TooLarge)?;
            writing.ok_or(Error::Invalid)?.set_len(size)?;
        }
        if change.uid.is_some() || change.gid.is_some() {
            fd.set_owner(change.uid, change.gid)?;
        }
        // After the owner, because a new one clears the set-user-id and set-group-id bits.
        if let Some(mode) = change.mode.filter(|_| kind != FileType::Symlink) {
            self.tree.modes.set(fd, mode & 0o7777)?;
        }
        let set_times = || fd.set_times(encode(change.accessed), encode(change.modified));
        match (change.accessed, change.modified) {
            (None, None) => {}
            // Any writer may touch one time, as clients do when they truncate. The kernel would
            // allow that only to the owner, and to other writers only both at once.
            (None, Some(SetTime::Now)) | (Some(SetTime::Now), None) => {
                self.acting
                    .as_server(set_times)?
                    .or_else(|_| fd.set_times(TimeChange::Now, TimeChange::Now))?;
            }
            _ => set_times()?,
        }
        Ok(())
    }

    pub(super) fn remove(&self, dir: &Node, name: &[u8], is_directory: bool) -> Result<()> {
        self.tree.check_unreserved(&dir.fd, name)?;
        let _locked = self.tree.recording.lock_names(&[(dir.as_dir(), name)]);
        let remove = || {
            let remove = || dir.fd.remove(name, is_directory);
            self.tree.modes.changing(&[&dir.fd], remove).map_err(|error| match error.into() {
                Error::Exists => Error::NotEmpty,
                error => error,
            })
        };
        // The server has just looked the name up. If it has changed hands since, the other file is
        // found to be gone as if another program had removed it.
        let is_plain = PathFd::FOLLOWS_FILE && dir.volume.is_native() && !dir.volume.is_recorded;
        let known = is_plain.then(|| self.tree.nodes.by_name(dir.key(), name, Moment::now()));
        if let Some(node) = known.flatten().filter(|node| node.id.volume == dir.id.volume) {
            self.tree.check_unreserved_file(&dir.fd, (&node.fd, node.kind))?;
            remove()?;
            let is_gone = node.fd.status().is_ok_and(|now| node.volume.has_removed(&now));
            self.forget_name((node.key(), Some(node.id)), is_gone, dir, name);
            return Ok(());
        }
        let file = self.enter_to_unlink(dir, name)?;
        self.tree.check_unreserved_file(&dir.fd, (&file.fd, file.status.kind))?;
        remove()?;
        self.note_unlinked(file, dir, name);
        Ok(())
    }

    pub(super) fn rename(
        &self,
        (from, name): (&Node, &[u8]),
        (to, new_name): (&Node, &[u8]),
    ) -> Result<()> {
        let tree = &self.tree;
        tree.check_unreserved(&from.fd, name)?;
        tree.check_unreserved(&to.fd, new_name)?;
        let _locked = tree.recording.lock_names(&[(from.as_dir(), name), (to.as_dir(), new_name)]);
        let moved = tree.enter(from.as_dir(), name)?;
        let replaced = self.enter_to_unlink(to, new_name).ok();
        tree.check_unreserved_file(&from.fd, (&moved.fd, moved.status.kind))?;
        if let Some(replaced) = &replaced {
            tree.check_unreserved_file(&to.fd, (&replaced.fd, replaced.status.kind))?;
        }
        // A directory that moves has its `..` rewritten.
        let directories = [&from.fd, &to.fd, &moved.fd];
        let directories = &directories[..if moved.status.is_dir() { 3 } else { 2 }];
        tree.modes.changing(directories, || from.fd.rename(name, &to.fd, new_name))?;
        // Between two names of one file, a rename does nothing.
        if replaced.as_ref().is_some_and(|replaced| replaced.key() == moved.key()) {
            return Ok(());
        }
        tree.index.relocate(
            moved.key(),
            (from.key(), name),
            (to.key(), new_name),
            worth(&moved.status),
        );
        if let Some(replaced) = replaced {
            self.note_unlinked(replaced, to, new_name);
        }
        if let Some(id) = moved.known_id {
            tree.recording.record_link(id, to.as_dir(), new_name);
            tree.recording.record_unlink(id, (from.as_dir(), name), true);
            tree.recording.record_changes(id, &moved.fd, &moved.volume);
        }
        Ok(())
    }

    pub(super) fn link(&self, file: &Node, dir: &Node, name: &[u8]) -> Result<()> {
        self.tree.check_unreserved_new(dir.as_dir(), name)?;
        let _locked = self.tree.recording.lock_names(&[(dir.as_dir(), name)]);
        let link = || dir.fd.link(name, &file.fd);
        self.tree.modes.changing(&[&dir.fd], link).map_err(|error| match error.into() {
            // No name was looked up, so it is the file or the directory that has gone.
            Error::NotFound => Error::Stale,
            error => error,
        })?;
        self.tree.recording.record_link(file.id, dir.as_dir(), name);
        if let Ok(status) = self.tree.modes.fresh_status(&file.fd) {
            self.tree.note_entry(dir, name, file.id, &status);
        }
        Ok(())
    }

    /// Opens a name that is about to go. Its count of links will tell whether the file lives on.
    fn enter_to_unlink(&self, dir: &Node, name: &[u8]) -> io::Result<Reached> {
        let mut file = self.tree.enter(dir.as_dir(), name)?;
        file.refresh(&self.tree.modes)?;
        Ok(file)
    }

    /// Brings the caches up to date after `file` has lost `name` in `dir`.
    fn note_unlinked(&self, file: Reached, dir: &Node, name: &[u8]) {
        let tree = &self.tree;
        // Only the link count is proof: the file may have other names, or have been swapped.
        let is_gone = file.fd.status().is_ok_and(|now| file.volume.has_removed(&now));
        let is_gone = file.known_id.map_or(is_gone, |id| {
            let has_other_names = !is_gone && !file.status.is_dir() && file.status.links > 1;
            tree.recording.record_changes(id, &file.fd, &file.volume);
            tree.recording.record_unlink(id, (dir.as_dir(), name), has_other_names)
        });
        self.forget_name((file.key(), file.id().ok()), is_gone, dir, name);
    }

    fn forget_name(
        &self,
        (key, id): (Key, Option<FileId>),
        is_gone: bool,
        dir: &Node,
        name: &[u8],
    ) {
        let tree = &self.tree;
        match id {
            Some(id) if is_gone => tree.evict(id),
            id => {
                tree.index.forget(key, dir.key(), name);
                tree.nodes.remove(key);
                if let Some(writer) = id.and_then(|id| tree.writers.peek(id)) {
                    tree.writers.close_if_clean(writer);
                }
            }
        }
    }
}

fn encode(time: Option<SetTime>) -> TimeChange {
    match time {
        None => TimeChange::Keep,
        Some(SetTime::Now) => TimeChange::Now,
        Some(SetTime::To(time)) => TimeChange::To((time.seconds, time.nanoseconds)),
    }
}

//! Making new files. All of this runs on the store's threads, as the caller.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use pacenfs_os::fs::{Family, PathFd, Status};
use pacenfs_store::{
    Attributes, Caller, Device, Error, FileId, Name, NewFile, Result, SetAttributes,
};
use rustix::fs::FileType;

use super::backend::Backend;
use super::modes::chmod_drops_group_bit;
use super::node::Node;
use super::query::describe;
use super::reached::Reached;
use super::store::LocalStore;

const SET_GROUP_ID: u32 = 0o2000;

/// A [`NewFile`] that can move to another thread.
pub(super) enum Blueprint {
    Regular,
    Directory,
    Symlink(Vec<u8>),
    Special(FileType, Device),
}

impl From<NewFile<'_>> for Blueprint {
    fn from(file: NewFile<'_>) -> Self {
        match file {
            NewFile::Regular => Self::Regular,
            NewFile::Directory => Self::Directory,
            NewFile::Symlink(target) => Self::Symlink(target.to_vec()),
            NewFile::BlockDevice(device) => Self::Special(FileType::BlockDevice, device),
            NewFile::CharDevice(device) => Self::Special(FileType::CharacterDevice, device),
            NewFile::Socket => Self::Special(FileType::Socket, Device::default()),
            NewFile::Fifo => Self::Special(FileType::Fifo, Device::default()),
        }
    }
}

impl LocalStore {
    /// Gives `made` all of `initial` but its size, after a crash in the middle of its creation.
    #[doc(hidden)]
    pub async fn finish_create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        made: FileId,
        initial: SetAttributes,
    ) -> Result<()> {
        let (dir, name) = (self.node(dir).await?, name.clone());
        self.change_as(caller, move |backend| {
            Creation { backend, dir: &dir, name: name.as_bytes(), initial }.finish(made)
        })
        .await
    }
}

/// One file to be made.
pub(super) struct Creation<'a> {
    pub backend: &'a Backend,
    pub dir: &'a Node,
    pub name: &'a [u8],
    pub initial: SetAttributes,
}

/// A file that has been made and given its attributes.
struct Made {
    reached: Reached,
    writing: Option<File>,
    was_adjusted: bool,
}

impl Creation<'_> {
    pub(super) fn run(&self, blueprint: &Blueprint) -> Result<(Arc<Node>, Attributes)> {
        let tree = &self.backend.tree;
        tree.check_unreserved_new(self.dir.as_dir(), self.name)?;
        let _locked = tree.recording.lock_names(&[(self.dir.as_dir(), self.name)]);
        let Made { mut reached, writing, was_adjusted } = match blueprint {
            Blueprint::Regular => self.make_regular(),
            other => self.make_other(other),
        }
        .map_err(|error| if error == Error::NotFound { Error::Stale } else { error })?;
        tree.recording.record_new(self.dir.as_dir(), self.name, &mut reached)?;
        let (node, status) = tree.adopt_entry(self.dir, self.name, reached)?;
        match writing {
            Some(file) => drop(tree.keep_writer(&node, file)),
            None => node.is_as_created.store(!was_adjusted && !status.is_dir(), SeqCst),
        }
        let made = describe(node.id, &node.note_status(status));
        Ok((node, made))
    }

    /// Does what [`run`](Self::run) would have done next for `made`, which has the name already.
    fn finish(&self, made: FileId) -> Result<()> {
        let reached = self.backend.tree.enter(self.dir.as_dir(), self.name)?;
        if reached.id()? != made {
            return Err(Error::Stale);
        }
        self.adjust(reached, None, true).map(drop)
    }

    fn mode(&self) -> u32 {
        self.initial.mode.unwrap_or(0o600) & 0o7777
    }

    fn in_dir<T>(&self, change: impl Fn(&PathFd) -> io::Result<T>) -> io::Result<T> {
        let _alone = self.dir.adding.lock();
        self.backend.tree.modes.changing(&[&self.dir.fd], || change(&self.dir.fd))
    }

    fn make_regular(&self) -> Result<Made> {
        let tree = &self.backend.tree;
        // Times may be the verifier of an exclusive create, and then must come with the name.
        let has_times = self.initial.accessed.is_some() || self.initial.modified.is_some();
        if has_times
            && tree.tuning.use_unnamed_files
            && let Ok(file) = self.in_dir(|dir| dir.make_unnamed_file(self.mode()))
            && let Ok(made) = self.finish_regular(file, false)
        {
            match self.in_dir(|dir| dir.link(self.name, &made.reached.fd)) {
                Ok(()) => return self.name_made(made),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(Error::Exists);
                }
                // The plain way works, or fails for a better reason.
                Err(_) => {}
            }
        }
        let file = tree.opening(|| self.in_dir(|dir| dir.make_file(self.name, self.mode())))?;
        self.finish_regular(file, true).inspect_err(|_| self.undo(false))
    }

    fn finish_regular(&self, file: File, is_named: bool) -> Result<Made> {
        let tree = &self.backend.tree;
        let fd = tree.opening(|| self.dir.fd.made_child(self.name, &file))?;
        let status = tree.status(&fd)?;
        self.adjust(Reached::new(fd, status, self.dir.volume), Some(file), is_named)
    }

    fn name_made(&self, mut made: Made) -> Result<Made> {
        let tree = &self.backend.tree;
        // A path descriptor from before the link would never learn the name, nor follow it when it moves.
        match tree.open_entry(self.dir.as_dir(), self.name) {
            Ok(named) if named.key() == made.reached.key() => made.reached = named,
            _ => made.reached.status = tree.status(&made.reached.fd)?,
        }
        Ok(made)
    }

    fn make_other(&self, blueprint: &Blueprint) -> Result<Made> {
        let (name, mode) = (self.name, self.mode());
        let kind = self.in_dir(|dir| match blueprint {
            Blueprint::Symlink(target) => {
                dir.make_symlink(name, target).map(|()| FileType::Symlink)
            }
            Blueprint::Special(kind, Device { major, minor }) => {
                dir.make_special(name, *kind, mode, (*major, *minor)).map(|()| *kind)
            }
            _ => dir.make_directory(name, mode).map(|()| FileType::Directory),
        })?;
        let undo = |_: &Error| self.undo(kind == FileType::Directory);
        match self.backend.tree.open_entry(self.dir.as_dir(), name).map_err(Error::from) {
            Ok(reached) if reached.status.kind == kind => {
                self.adjust(reached, None, true).inspect_err(undo)
            }
            // Something else has taken the name already, and must be left alone.
            Ok(_) | Err(Error::NotFound) => Err(Error::Exists),
            Err(error) => Err(error).inspect_err(undo),
        }
    }

    /// Sets what the call that made the file could not, or what the umask took away.
    fn adjust(&self, mut reached: Reached, writing: Option<File>, is_named: bool) -> Result<Made> {
        let made = &reached.status;
        let mut change = self.initial;
        change.size = change.size.filter(|size| *size != 0 && writing.is_some());
        change.uid = change.uid.filter(|uid| *uid != made.uid);
        change.gid = change.gid.filter(|gid| *gid != made.gid);
        let clears_set_ids = change.size.is_some() || change.uid.or(change.gid).is_some();
        change.mode = self.mode_to_set(made, clears_set_ids)?;
        let was_adjusted = change != SetAttributes::default();
        if was_adjusted {
            // A caller outside the directory's group would clear the bit that it inherited.
            let keeps_group_bit = made.is_dir()
                && made.mode & SET_GROUP_ID != 0
                && self.backend.acting.is_user(made.uid);
            if let Some(mode) = change.mode.take_if(|_| keeps_group_bit) {
                self.backend.acting.as_server(|| reached.fd.set_mode(mode))??;
            }
            self.apply(&reached, writing.as_ref(), change)?;
            // Its status is read again when it gets a name. Until then only owner and mode count.
            if is_named || change.mode.or(change.uid).is_some() {
                reached.status = self.backend.tree.status(&reached.fd)?;
            }
        }
        self.backend.tree.modes.note_given(&reached.status);
        Ok(Made { reached, writing, was_adjusted })
    }

    /// Like `open` and `mkdir`, this does not fail for an owner or a mode that the file system has
    /// no place for. On FAT a new file is not even its maker's to change.
    fn apply(&self, made: &Reached, writing: Option<&File>, change: SetAttributes) -> Result<()> {
        let (Backend { acting, .. }, none) = (self.backend, SetAttributes::default());
        let apply = |part| self.backend.apply((&made.fd, made.status.kind), writing, &part);
        let has_fixed_owner =
            made.volume.family == Family::Fat || made.status.uid != acting.present_uid();
        let tolerate = |applied, may_be_refused| match applied {
            Err(Error::NotPermitted | Error::AccessDenied) if may_be_refused => Ok(()),
            Err(Error::Unsupported) => Ok(()),
            applied => applied,
        };
        let SetAttributes { size, uid, gid, mode, accessed, modified, .. } = change;
        apply(none.with_size(size))?;
        tolerate(apply(none.with_uid(uid).with_gid(gid)), has_fixed_owner)?;
        tolerate(apply(none.with_mode(mode)), true)?;
        let set_times = || apply(none.with_accessed(accessed).with_modified(modified));
        // Only a descriptor proves that this is the file that the caller has made.
        let is_helped = has_fixed_owner && writing.is_some();
        let timed = if is_helped { acting.as_server(set_times)? } else { set_times() };
        tolerate(timed, has_fixed_owner)
    }

    fn mode_to_set(&self, made: &Status, clears_set_ids: bool) -> Result<Option<u32>> {
        let inherited = if made.is_dir() { made.mode & SET_GROUP_ID } else { 0 };
        let mut mode = self.mode() | inherited;
        // A default access control list takes the umask's place, and has the last word.
        if (mode ^ made.mode) & 0o777 != 0 && self.dir.fd.has_default_acl()? {
            mode = mode & !0o777 | made.mode & 0o777;
        }
        // What the umask took matters less than the bit that the directory has inherited.
        let is_ordinary_user = self.backend.acting.only_user().is_some();
        if is_ordinary_user && inherited != 0 && chmod_drops_group_bit(made)? {
            return Ok(None);
        }
        let is_right = mode == made.mode && !(clears_set_ids && mode & 0o6000 != 0);
        Ok(Some(mode).filter(|_| !is_right && made.kind != FileType::Symlink))
    }

    /// A call that fails should leave nothing behind. Its own error is the one to report.
    fn undo(&self, is_directory: bool) {
        let _ = self.in_dir(|dir| dir.remove(self.name, is_directory));
    }
}

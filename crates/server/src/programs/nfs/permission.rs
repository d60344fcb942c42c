//! Who may do what to a file: the rules of POSIX, with the exceptions that a stateless server needs.

use super::error::Error;
use super::object::Object;
use crate::store::{Attributes, FileKind, Permissions, SetAttributes, SetTime};

const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
const STICKY: u32 = 0o1000;
const GROUP_EXECUTE: u32 = 0o010;

fn require(allowed: bool, otherwise: Error) -> Result<(), Error> {
    if allowed { Ok(()) } else { Err(otherwise) }
}

/// The mode that `file` must have once it is written to or given away, if that is another.
pub(super) fn mode_without_set_ids(file: &Attributes) -> Option<u32> {
    // Without group execute, the set-group-id bit marks a file for locking, and grants nothing.
    let granting = if file.mode & GROUP_EXECUTE == 0 { SET_UID } else { SET_UID | SET_GID };
    (!file.is_dir() && file.mode & granting != 0).then_some(file.mode & !granting)
}

impl Object<'_> {
    fn controls(&self, file: &Attributes) -> bool {
        (self.caller().is_root() || self.caller().uid == file.uid)
            && self.grant.guest.as_ref().is_none_or(|guest| guest.controls(file))
    }

    /// The store can act as only one user, whoever calls.
    pub fn is_single_user(&self) -> bool {
        self.grant.export.acts_as.is_some()
    }

    pub async fn permissions(&self) -> Result<Permissions, Error> {
        self.permissions_on(&self.attributes).await
    }

    async fn permissions_on(&self, file: &Attributes) -> Result<Permissions, Error> {
        let may = self.callers_permissions(file).await?;
        match &self.grant.guest {
            Some(guest) if !self.grant.stands_in_for_root() || !self.controls(file) => {
                Ok(guest.limit(may, self.store(), file).await?)
            }
            _ => Ok(may),
        }
    }

    async fn callers_permissions(&self, file: &Attributes) -> Result<Permissions, Error> {
        if self.caller().is_root() || self.caller().uid == file.uid {
            // Run by root, `tar` fills a directory without first opening it to its owner.
            let is_open = file.is_dir() && self.grant.stands_in_for_root();
            let by_mode = self.caller().permissions_by_mode(file);
            return Ok(if is_open { Permissions::from_bits(0o7) } else { by_mode });
        }
        Ok(self.store().permissions(self.caller(), file).await?)
    }

    pub fn require_writable_export(&self) -> Result<(), Error> {
        require(!self.grant.rule.read_only, Error::RoFs)
    }

    pub fn require_regular(&self) -> Result<(), Error> {
        require(!self.attributes.is_dir(), Error::IsDir)?;
        require(self.attributes.kind == FileKind::Regular, Error::Inval)
    }

    /// The owner is always let in, since the server cannot know that the file was opened before its
    /// mode changed. Running a program reads it (RFC 1813, section 4.4).
    pub async fn require_read(&self) -> Result<(), Error> {
        if self.controls(&self.attributes) {
            return Ok(());
        }
        let may = self.permissions().await?;
        require(may.read || may.execute, Error::Access)
    }

    /// The owner is always let in: `git` creates a file read-only, and then writes it.
    pub async fn require_write(&self, file: &Attributes) -> Result<(), Error> {
        require(self.controls(file) || self.permissions_on(file).await?.write, Error::Access)
    }

    /// A call that names `file` has not opened it before, so its mode binds the owner too.
    pub async fn require_write_by_name(&self, file: &Attributes) -> Result<(), Error> {
        let is_exempt = self.grant.stands_in_for_root() && self.grant.guest.is_none();
        let is_allowed = is_exempt || self.permissions_on(file).await?.write;
        require(is_allowed, Error::Access)
    }

    pub async fn require_search(&self) -> Result<Permissions, Error> {
        require(self.attributes.is_dir(), Error::NotDir)?;
        let may = self.permissions().await?;
        require(may.execute, Error::Access).map(|()| may)
    }

    /// Whether the caller may add and remove entries here. Fails if it may not even look.
    pub async fn may_change_entries(&self) -> Result<bool, Error> {
        self.require_writable_export()?;
        Ok(self.require_search().await?.write)
    }

    pub async fn require_change_entries(&self) -> Result<(), Error> {
        require(self.may_change_entries().await?, Error::Access)
    }

    /// In a sticky directory, only the owner of it or of `entry` may take that entry away.
    pub fn require_unlink(&self, entry: &Attributes) -> Result<(), Error> {
        let is_sticky = self.attributes.mode & STICKY != 0;
        require(!is_sticky || self.controls(&self.attributes) || self.controls(entry), Error::Perm)
    }

    /// Giving a directory another parent rewrites its `..`.
    pub async fn require_reparent(&self, moved: &Attributes) -> Result<(), Error> {
        require(!moved.is_dir() || self.permissions_on(moved).await?.write, Error::Access)
    }

    /// As with Linux's `protected_hardlinks`, a guest cannot pin a file that is not its to change.
    pub async fn require_link(&self) -> Result<(), Error> {
        if self.grant.guest.is_none() || self.controls(&self.attributes) {
            return Ok(());
        }
        let may = self.permissions().await?;
        require(may.read && may.write, Error::Perm)
    }

    /// Checks a change to `file`, and returns what is to be made of it.
    pub async fn permit_change(
        &self,
        file: &Attributes,
        asked: SetAttributes,
    ) -> Result<SetAttributes, Error> {
        let asked = match &self.grant.guest {
            Some(guest) => {
                let changes_owners = asked.uid.is_some() || asked.gid.is_some();
                require(!changes_owners || self.controls(file), Error::Perm)?;
                guest.limit_attributes(file.kind, asked)
            }
            None => asked,
        };
        let mut change = self.permit_owners(file, asked)?;
        let times = [change.accessed, change.modified];
        let sets_exact_time = times.iter().any(|time| matches!(time, Some(SetTime::To(_))));
        if change.mode.is_some() || sets_exact_time {
            require(self.controls(file), Error::Perm)?;
        }
        if let Some(size) = change.size {
            require(!file.is_dir(), Error::IsDir)?;
            require(file.kind == FileKind::Regular, Error::Inval)?;
            require(size <= self.grant.export.capabilities.max_file_size, Error::FBig)?;
        }
        if change.size.is_some() || times.contains(&Some(SetTime::Now)) {
            self.require_write(file).await?;
        }
        change.mode = match change.mode {
            Some(mode) => Some(self.limit_set_gid(mode, change.gid.unwrap_or(file.gid))),
            None if change.uid.is_some() || change.gid.is_some() => mode_without_set_ids(file),
            None => None,
        };
        Ok(change)
    }

    fn permit_owners(
        &self,
        file: &Attributes,
        asked: SetAttributes,
    ) -> Result<SetAttributes, Error> {
        let caller = self.caller();
        if caller.is_root() {
            return Ok(asked);
        }
        let is_owner = caller.uid == file.uid;
        let uid = asked.uid.filter(|&uid| is_owner && uid == file.uid);
        let gid = asked.gid.filter(|&gid| is_owner && (gid == file.gid || caller.is_in_group(gid)));
        // `cp -a` and `tar` fail if a chown does, so a server that cannot make one ignores it.
        require((uid, gid) == (asked.uid, asked.gid) || self.is_single_user(), Error::Perm)?;
        Ok(asked.with_uid(uid).with_gid(gid))
    }

    /// What a new file of this directory gets of the attributes asked for. As with other servers,
    /// an owner that the caller may not choose is ignored.
    pub fn permit_initial(
        &self,
        kind: FileKind,
        asked: SetAttributes,
    ) -> Result<SetAttributes, Error> {
        let (caller, dir) = (self.caller(), &self.attributes);
        let is_device = matches!(kind, FileKind::BlockDevice | FileKind::CharDevice);
        let guest = self.grant.guest.as_ref();
        require(!is_device || (caller.is_root() && guest.is_none()), Error::Perm)?;
        let asked = guest.map_or(asked, |guest| guest.limit_attributes(kind, asked));
        let size = asked.size.filter(|&size| kind == FileKind::Regular && size > 0);
        require(size.unwrap_or(0) <= self.grant.export.capabilities.max_file_size, Error::FBig)?;

        let uid = asked.uid.filter(|_| caller.is_root());
        let gid = asked.gid.filter(|&gid| caller.is_root() || caller.is_in_group(gid));
        let inherited_gid = if dir.mode & SET_GID == 0 { caller.gid } else { dir.gid };
        let mode = match kind {
            FileKind::Directory => asked.mode.unwrap_or(0o755),
            FileKind::Symlink => 0o777,
            _ => self.limit_set_gid(asked.mode.unwrap_or(0o644), gid.unwrap_or(inherited_gid)),
        };
        Ok(asked.with_mode(mode).with_uid(uid).with_gid(gid).with_size(size))
    }

    /// No one may make a program that runs in a group that they are not in.
    fn limit_set_gid(&self, mode: u32, gid: u32) -> u32 {
        if self.caller().is_root() || self.caller().is_in_group(gid) {
            mode
        } else {
            mode & !SET_GID
        }
    }
}

//! Finding a file without a search, by the kernel's handle that its id was folded from.
//!
//! `open_by_handle_at` opens any file of a file system, inside the export or not. So a file is
//! taken only with one of two proofs:
//!
//! - The path that the kernel shows for it leads to it from the export's root. The kernel can work
//!   that out for any directory, but knows another file's only while it has the name cached.
//! - It has a name somewhere, and the export shows every name of its volume.

use std::io;

use pacenfs_os::fs::{Access, Family, PathFd};
use pacenfs_os::mounts::{self, MountTable};
use pacenfs_store::{Error, FileId, Result};
use rustix::fs::FileType;

use super::location::path_of;
use super::reached::{Found, Reached};
use super::tree::Tree;

/// The inode number of the directory where a btrfs subvolume begins.
const SUBVOLUME_TOP: u64 = 256;

enum Outcome {
    Inside(Box<Reached>),
    Gone,
    /// Only a search can tell.
    Unknown,
}

impl Tree {
    /// Finds `id`, or learns that it is gone, if the server may open files by their handles.
    pub(super) fn open_by_handle(&self, id: FileId) -> Result<Option<Found>> {
        let until = self.trust_from_now();
        match self.ask_kernel(id) {
            Ok(Outcome::Inside(file)) => self.confirm(id, *file, until).map(Some),
            Ok(Outcome::Gone) => Err(Error::Stale),
            Ok(Outcome::Unknown) | Err(_) => Ok(None),
        }
    }

    fn ask_kernel(&self, id: FileId) -> io::Result<Outcome> {
        let Some(top) = self.top_of(id.volume)? else { return Ok(Outcome::Unknown) };
        let volume = top.volume;
        let Some(own) = volume.handle(&top.fd)? else { return Ok(Outcome::Unknown) };
        let rebuild = |inode, folded| own.sibling(volume.family, inode, folded);
        let is_understood = rebuild(top.status.inode, own.folded()).as_ref() == Some(&own);
        let Some(handle) = rebuild(id.inode, id.generation).filter(|_| is_understood) else {
            return Ok(Outcome::Unknown);
        };
        let dir = top.fd.open(Access::Read)?;
        let fd = match PathFd::by_handle(&dir, &handle) {
            // That means something only if a live handle works.
            Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => {
                return PathFd::by_handle(&dir, &own).map(|_| Outcome::Gone);
            }
            opened => opened?,
        };
        let status = self.status(&fd)?;
        if volume.has_removed(&status) {
            return Ok(Outcome::Gone);
        }
        // Only a descent name by name would meet the hidden directory.
        let may_be_hidden = self.may_hide_on(status.device);
        let follow = if may_be_hidden { Self::descend_to } else { Self::follow };
        if let Some(route) = self.present_route(&fd)
            && let Some(file) = follow(self, &route, id.into())?
        {
            return Ok(Outcome::Inside(file.into()));
        }
        if may_be_hidden
            || status.kind != FileType::RegularFile
            || !volume.holds(&status)
            || !shows_all(&top)?
        {
            return Ok(Outcome::Unknown);
        }
        // Landlock and AppArmor go by a file's path, and may refuse one that has none.
        fd.open(Access::Read)?;
        Ok(Outcome::Inside(Reached::new(fd, status, volume).into()))
    }

    /// The directory where `volume` begins, reached from the root just now.
    fn top_of(&self, volume: u32) -> io::Result<Option<Reached>> {
        let volume = self.volume(volume).filter(|it| it.has_kernel_ids() && it.is_native());
        let Some(volume) = volume.filter(|_| self.tuning.use_open_by_handle) else {
            return Ok(None);
        };
        let key = if volume.id == 0 { self.root.key() } else { volume.key(volume.top) };
        let top = self.index.route(key).map_or(Ok(None), |route| self.descend_to(&route, key))?;
        Ok(top.filter(|top| top.status.is_dir()))
    }
}

/// Whether every name in the volume lies below `top`, and no mount covers any.
fn shows_all(top: &Reached) -> io::Result<bool> {
    let (table, mount) = (MountTable::current()?, mounts::of(top.fd.on_same_volume())?);
    let Some(listed) = table.get(mount) else { return Ok(false) };
    if top.volume.family != Family::Btrfs {
        return Ok(top.status.is_mount_root && listed.is_whole && !table.has_mounts_on(mount));
    }
    // A subvolume may be a small part of its mount.
    let is_covered = || -> io::Result<bool> {
        Ok(table.has_mounts_on(mount) && MountTable::read()?.has_mounts_in(&path_of(&top.fd)?))
    };
    Ok(top.status.inode == SUBVOLUME_TOP && !is_covered()?)
}

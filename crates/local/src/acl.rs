//! Reading and setting POSIX access control lists, and applying them where the kernel cannot be
//! asked: about a caller whom the server cannot become, or about a program on a `noexec` mount.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pacenfs_os::fs::PathFd;
use pacenfs_store::{Acl, AclKind, Attributes, Caller, Error, FileId, Permissions, Result};
use rustix::fs::FileType;

use super::acl_format::{decode, encode};
use super::clock::Moment;
use super::store::LocalStore;

impl LocalStore {
    pub(super) async fn acl_of(&self, id: FileId, kind: AclKind) -> Result<Option<Acl>> {
        self.with_node(self.node(id).await?, move |_, node| read(&node.fd, kind)).await
    }

    pub(super) async fn replace_acl(
        &self,
        caller: &Caller,
        id: FileId,
        kind: AclKind,
        acl: Option<&Acl>,
    ) -> Result<()> {
        let (node, bytes) = (self.node(id).await?, acl.map(encode));
        if node.kind == FileType::Symlink {
            return Err(Error::Unsupported);
        }
        self.change_as(caller, move |backend| {
            node.is_as_created.store(false, SeqCst);
            let set = || node.fd.set_acl(kind == AclKind::Default, bytes.as_deref());
            let done = backend.tree.modes.set_by(&node.fd, set);
            // The cache may have another node for the file by now.
            for node in backend.tree.nodes.get(node.key(), Moment::now()).iter().chain([&node]) {
                node.access.outdate();
                node.may_be_program.store(true, Relaxed);
            }
            Ok(done?)
        })
        .await
    }
}

fn read(fd: &PathFd, kind: AclKind) -> Result<Option<Acl>> {
    let bytes = match kind {
        AclKind::Access => fd.access_acl()?,
        AclKind::Default => fd.default_acl()?,
    };
    bytes.as_deref().map(decode).transpose()
}

pub(super) fn permissions(fd: &PathFd, caller: &Caller, file: &Attributes) -> Result<Permissions> {
    let acl = if may_apply(caller, file) { read(fd, AclKind::Access)? } else { None };
    Ok(acl.map_or_else(|| caller.permissions_by_mode(file), |acl| acl.permissions(caller, file)))
}

/// Whether a list could change the answer. Like the kernel, this ignores one whose mask is empty.
fn may_apply(caller: &Caller, file: &Attributes) -> bool {
    !caller.is_root() && caller.uid != file.uid && file.mode & 0o070 != 0
}

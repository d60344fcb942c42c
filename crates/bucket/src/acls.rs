//! POSIX access control lists. They are part of a file's node, so they cost no key and no request.

use std::sync::Arc;

use pacenfs_store::{Acl, AclKind, Caller, Error, FileAcls, FileId, FileKind, Result};

use super::layout::{Node, Record};
use super::volume::Volume;

impl Node {
    pub(super) fn acls(&self) -> Result<FileAcls> {
        if self.attributes.kind == FileKind::Symlink {
            return Ok(FileAcls::default());
        }
        FileAcls::decode(&self.tail).ok_or_else(|| {
            tracing::error!(inode = self.inode(), "a file's access control lists are damaged");
            Error::Io
        })
    }

    pub(super) fn acl(&self, kind: AclKind) -> Result<Option<Acl>> {
        Ok(self.acls()?.get(&self.attributes, kind))
    }
}

impl Volume {
    pub(super) async fn set_acl(
        self: &Arc<Self>,
        caller: &Caller,
        id: FileId,
        kind: AclKind,
        acl: Option<&Acl>,
    ) -> Result<()> {
        let mut change = self.begin().await?;
        let mut node = self.node(id).await?;
        if node.attributes.kind == FileKind::Symlink {
            return Err(Error::Unsupported);
        }
        let mut acls = node.acls()?;
        acls.set(&mut node.attributes, kind, acl);
        node.tail = acls.encode();
        change.put_node(node);
        change.record(caller, None);
        change.apply().await
    }
}

//! POSIX access control lists. They are part of a file's node, so they cost no key and no request.

use std::sync::Arc;

use pacenfs_store::{Acl, AclKind, Attributes, Error, FileId, FileKind, Result};

use super::layout::{Acls, Node, Record};
use super::volume::Volume;

impl Acls {
    /// The lists of `new`, which is made in the directory that has these. Narrows its mode.
    pub(super) fn hand_down(self, new: &mut Attributes) -> Self {
        let Some(default) = self.default else { return Self::default() };
        new.mode &= default.mode() | !0o777;
        let access = (!default.is_minimal()).then(|| default.clone());
        Self { access, default: new.is_dir().then_some(default) }
    }
}

impl Node {
    pub(super) fn acls(&self) -> Result<Acls> {
        if self.attributes.kind == FileKind::Symlink {
            return Ok(Acls::default());
        }
        Acls::decode(&self.tail).ok_or_else(|| {
            tracing::error!(inode = self.inode(), "a file's access control lists are damaged");
            Error::Io
        })
    }

    pub(super) fn acl(&self, kind: AclKind) -> Result<Option<Acl>> {
        let Acls { access, default } = self.acls()?;
        Ok(match kind {
            AclKind::Access => access.map(|acl| acl.with_mode(self.attributes.mode)),
            AclKind::Default => default,
        })
    }
}

impl Volume {
    pub(super) async fn set_acl(
        self: &Arc<Self>,
        id: FileId,
        kind: AclKind,
        acl: Option<&Acl>,
    ) -> Result<()> {
        let mut change = self.begin().await?;
        let mut node = self.node(id).await?;
        let (mut acls, file) = (node.acls()?, &mut node.attributes);
        match kind {
            _ if file.kind == FileKind::Symlink => return Err(Error::Unsupported),
            AclKind::Access => {
                file.mode = acl.map_or(file.mode, |acl| file.mode & !0o777 | acl.mode());
                acls.access = acl.filter(|acl| !acl.is_minimal()).cloned();
            }
            AclKind::Default => acls.default = acl.cloned(),
        }
        file.mark_changed();
        node.tail = acls.encode();
        change.put_node(node);
        change.apply().await
    }
}

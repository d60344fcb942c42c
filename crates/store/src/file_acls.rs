//! The two access control lists of one file, for stores that keep them themselves.

use super::{Acl, AclKind, Attributes, Caller, FileKind, Permissions};

/// A file's access control lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileAcls {
    /// `None` if the mode says it all. The entries that the mode mirrors may be out of date.
    pub access: Option<Acl>,
    /// What a directory hands down.
    pub default: Option<Acl>,
}

impl FileAcls {
    /// The lists of `new`, which is made in the directory that has these. Narrows its mode.
    pub fn hand_down(&self, new: &mut Attributes) -> Self {
        let Some(default) = self.default.as_ref().filter(|_| new.kind != FileKind::Symlink) else {
            return Self::default();
        };
        new.mode &= default.mode() | !0o777;
        Self {
            access: (!default.is_minimal()).then(|| default.clone()),
            default: new.is_dir().then(|| default.clone()),
        }
    }

    /// One of the lists, in step with the mode of `file`.
    pub fn get(&self, file: &Attributes, kind: AclKind) -> Option<Acl> {
        match kind {
            AclKind::Access => self.access.clone().map(|acl| acl.with_mode(file.mode)),
            AclKind::Default => self.default.clone(),
        }
    }

    /// Replaces one of the lists, and brings the mode of `file` into step.
    pub fn set(&mut self, file: &mut Attributes, kind: AclKind, acl: Option<&Acl>) {
        match kind {
            AclKind::Access => {
                file.mode = acl.map_or(file.mode, |acl| file.mode & !0o777 | acl.mode());
                self.access = acl.filter(|acl| !acl.is_minimal()).cloned();
            }
            AclKind::Default => self.default = acl.cloned(),
        }
        file.mark_changed();
    }

    /// `None` if the mode decides.
    pub fn permissions(&self, caller: &Caller, file: &Attributes) -> Option<Permissions> {
        Some(self.access.as_ref()?.permissions(caller, file))
    }
}

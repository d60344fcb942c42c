//! The access control lists of one file.

use super::budget::Budget;
use crate::{Acl, AclKind, Attributes, Caller, FileKind, Permissions, Result};

#[derive(Default)]
pub(super) struct Acls {
    /// The entries that the mode mirrors may be out of date.
    access: Option<Acl>,
    default: Option<Acl>,
}

impl Acls {
    /// The lists of `new`, which is made in the directory that has these. Narrows its mode.
    pub(super) fn hand_down(&self, new: &mut Attributes) -> Self {
        let Some(default) = self.default.as_ref().filter(|_| new.kind != FileKind::Symlink) else {
            return Self::default();
        };
        new.mode &= default.mode() | !0o777;
        Self {
            access: (!default.is_minimal()).then(|| default.clone()),
            default: new.is_dir().then(|| default.clone()),
        }
    }

    /// What they have taken from the budget.
    pub(super) fn cost(&self) -> u64 {
        cost(self.access.as_ref()) + cost(self.default.as_ref())
    }

    pub(super) fn get(&self, file: &Attributes, kind: AclKind) -> Option<Acl> {
        match kind {
            AclKind::Access => self.access.clone().map(|acl| acl.with_mode(file.mode)),
            AclKind::Default => self.default.clone(),
        }
    }

    pub(super) fn set(
        &mut self,
        file: &mut Attributes,
        kind: AclKind,
        acl: Option<&Acl>,
        budget: &Budget,
    ) -> Result<()> {
        let (old, new) = match kind {
            AclKind::Access => (&mut self.access, acl.filter(|acl| !acl.is_minimal())),
            AclKind::Default => (&mut self.default, acl),
        };
        budget.take(cost(new).saturating_sub(cost(old.as_ref())))?;
        budget.give_back(cost(old.as_ref()).saturating_sub(cost(new)));
        *old = new.cloned();
        if let (AclKind::Access, Some(acl)) = (kind, acl) {
            file.mode = file.mode & !0o777 | acl.mode();
        }
        file.mark_changed();
        Ok(())
    }

    /// `None` if the mode decides.
    pub(super) fn permissions(&self, caller: &Caller, file: &Attributes) -> Option<Permissions> {
        Some(self.access.as_ref()?.permissions(caller, file))
    }
}

fn cost(acl: Option<&Acl>) -> u64 {
    acl.map_or(0, |acl| size_of_val(acl.entries()) as u64)
}

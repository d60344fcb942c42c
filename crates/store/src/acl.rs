//! POSIX access control lists, as acl(5) describes them.

use super::{Attributes, Caller, Error, Permissions, Result};

/// Which of a file's two lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclKind {
    /// The list that decides who may use the file.
    Access,
    /// The list that a directory hands down to new files.
    Default,
}

/// Whom an entry of an [`Acl`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AclTag {
    /// The file's owner.
    Owner,
    /// The user with this id.
    User(u32),
    /// The file's group.
    OwningGroup,
    /// The group with this id.
    Group(u32),
    /// The most that named users and all groups get.
    Mask,
    /// Everyone else.
    Others,
}

/// A valid access control list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acl(Vec<(AclTag, Permissions)>);

impl Acl {
    /// Takes entries in any order. It fails with [`Error::Invalid`] unless the owner, the owning
    /// group and others have one each, no tag comes twice, and named users or groups come with a
    /// mask. The id 2³² − 1 stands for no one, and is invalid too.
    pub fn new(entries: impl IntoIterator<Item = (AclTag, Permissions)>) -> Result<Self> {
        let mut acl = Self(entries.into_iter().collect());
        acl.0.sort_by_key(|&(tag, _)| tag);
        let has = |tag| acl.get(tag).is_some();
        let is_valid = acl.0.is_sorted_by(|one, next| one.0 < next.0)
            && [AclTag::Owner, AclTag::OwningGroup, AclTag::Others].into_iter().all(has)
            && (acl.is_minimal() || has(AclTag::Mask))
            && !has(AclTag::User(u32::MAX))
            && !has(AclTag::Group(u32::MAX));
        if is_valid { Ok(acl) } else { Err(Error::Invalid) }
    }

    /// The list that says what `mode` does.
    pub fn from_mode(mode: u32) -> Self {
        let tags = [AclTag::Owner, AclTag::OwningGroup, AclTag::Others];
        Self(tags.map(|tag| (tag, Permissions::default())).into()).with_mode(mode)
    }

    /// Its entries, in the order of their tags.
    pub fn entries(&self) -> &[(AclTag, Permissions)] {
        &self.0
    }

    /// Whether a mode can say the same.
    pub fn is_minimal(&self) -> bool {
        self.0.len() == 3
    }

    /// The nine permission bits of a file that has this list.
    pub fn mode(&self) -> u32 {
        let bits = |(tag, shift)| self.get(tag).unwrap_or_default().bits() << shift;
        self.mode_entries().into_iter().map(bits).sum()
    }

    /// What `chmod` makes of it.
    #[must_use]
    pub fn with_mode(mut self, mode: u32) -> Self {
        for (tag, shift) in self.mode_entries() {
            if let Some(at) = self.position(tag) {
                self.0[at].1 = Permissions::from_bits(mode >> shift);
            }
        }
        self
    }

    /// What `caller` may do with `file`, which has this list. The file's mode takes the place of the
    /// entries that it mirrors. As in Linux, a list whose mask is empty is ignored.
    pub fn permissions(&self, caller: &Caller, file: &Attributes) -> Permissions {
        let is_ignored = self.is_minimal() || file.mode & 0o070 == 0;
        if is_ignored || caller.is_root() || caller.uid == file.uid {
            return caller.permissions_by_mode(file);
        }
        let as_member = self.0.iter().filter(|(tag, _)| match *tag {
            AclTag::OwningGroup => caller.is_in_group(file.gid),
            AclTag::Group(gid) => caller.is_in_group(gid),
            _ => false,
        });
        let as_member = as_member.map(|(_, may)| may.bits()).reduce(|all, one| all | one);
        let granted = self.get(AclTag::User(caller.uid)).map(Permissions::bits).or(as_member);
        Permissions::from_bits(granted.map_or(file.mode, |bits| bits & file.mode >> 3))
    }

    /// The entries that a mode mirrors, each with the place of its bits.
    fn mode_entries(&self) -> [(AclTag, u32); 3] {
        let group = if self.is_minimal() { AclTag::OwningGroup } else { AclTag::Mask };
        [(AclTag::Owner, 6), (group, 3), (AclTag::Others, 0)]
    }

    fn position(&self, tag: AclTag) -> Option<usize> {
        self.0.binary_search_by_key(&tag, |&(tag, _)| tag).ok()
    }

    fn get(&self, tag: AclTag) -> Option<Permissions> {
        self.position(tag).map(|at| self.0[at].1)
    }
}

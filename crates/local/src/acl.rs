//! POSIX access control lists, as acl(5) applies them, for when the kernel cannot be asked: about a
//! caller whom the server cannot become, or about a program on a `noexec` mount.

use pacenfs_os::fs::PathFd;
use pacenfs_store::{Attributes, Caller, Error, Permissions, Result};

const VERSION: [u8; 4] = 2u32.to_le_bytes();
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;

pub(super) fn permissions(fd: &PathFd, caller: &Caller, file: &Attributes) -> Result<Permissions> {
    let acl = if may_apply(caller, file) { fd.access_acl()? } else { None };
    apply(acl.as_deref(), caller, file)
}

/// Whether a list could change the answer. Like the kernel, this ignores one whose mask is empty.
fn may_apply(caller: &Caller, file: &Attributes) -> bool {
    !caller.is_root() && caller.uid != file.uid && file.mode & 0o070 != 0
}

/// When a file has a list, its mode holds the mask in place of the group's rights.
pub fn apply(acl: Option<&[u8]>, caller: &Caller, file: &Attributes) -> Result<Permissions> {
    let Some(acl) = acl else { return Ok(caller.permissions_by_mode(file)) };
    let (entries, _) = acl.strip_prefix(&VERSION).ok_or(Error::Io)?.as_chunks::<8>();
    let (mut as_user, mut as_member) = (None, None);
    for &[tag_low, tag_high, rights, _, id @ ..] in entries {
        let (rights, id) = (u32::from(rights), u32::from_le_bytes(id));
        match u16::from_le_bytes([tag_low, tag_high]) {
            NAMED_USER if id == caller.uid => as_user = as_user.or(Some(rights)),
            OWNING_GROUP if caller.is_in_group(file.gid) => *as_member.get_or_insert(0) |= rights,
            NAMED_GROUP if caller.is_in_group(id) => *as_member.get_or_insert(0) |= rights,
            _ => {}
        }
    }
    let masked = as_user.or(as_member).map(|rights| rights & file.mode >> 3);
    Ok(Permissions::from_bits(masked.unwrap_or(file.mode)))
}

#[test]
fn the_first_of_two_entries_for_a_user_counts_as_in_the_kernel() {
    use pacenfs_store::{FileId, FileKind};

    let mut file = Attributes::new(FileId::new(1), FileKind::Regular);
    file.mode = 0o670;
    let entries = [0, 7].map(|rights| [NAMED_USER as u8, 0, rights, 0, 9, 0, 0, 0]);
    let acl = [&VERSION, entries.as_flattened()].concat();
    assert_eq!(apply(Some(&acl), &Caller::new(9, 9), &file), Ok(Permissions::from_bits(0)));
}

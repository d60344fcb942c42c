//! POSIX access control lists, as Linux stores them. The first two bytes are the file's mode.

use pacenfs::store::{Attributes, Caller, FileId, FileKind, Permissions};
use pacenfs_fuzz::within_memory;
use pacenfs_local::acl_format::{decode, encode};

use crate::Format;

const VERSION: [u8; 4] = [2, 0, 0, 0];
const NAMED_USER: u16 = 2;
const OWNING_GROUP: u16 = 4;
const NAMED_GROUP: u16 = 8;
const FILE_GID: u32 = 5;

pub const LIST: Format = Format { check, seeds };

fn check(input: &[u8]) {
    let Some((mode, list)) = input.split_first_chunk() else { return };
    let mut file = Attributes::new(FileId::new(1), FileKind::Regular);
    (file.mode, file.gid) = (u32::from(u16::from_le_bytes(*mode)) & 0o7777, FILE_GID);
    let Ok(acl) = within_memory(4096 + 16 * list.len(), || decode(list)) else { return };
    assert_eq!(decode(&encode(&acl)).as_ref(), Ok(&acl));
    // Linux leaves these to the mode.
    if acl.is_minimal() || file.mode & 0o070 == 0 {
        return;
    }
    for caller in [Caller::new(1, 3), Caller::new(2, 4).with_groups([3, FILE_GID])] {
        let [read, write, execute] =
            [4, 2, 1].map(|it| grants(&list[VERSION.len()..], &caller, file.mode, it));
        let expected = Permissions { read, write, execute };
        assert_eq!(acl.permissions(&caller, &file), expected, "{caller:?}");
    }
}

/// The access check of acl(5), for one right. Linux stops at the first entry for a user.
fn grants(entries: &[u8], caller: &Caller, mode: u32, right: u8) -> bool {
    let [mask, others] = [mode >> 3, mode].map(|bits| bits as u8 & right != 0);
    let mut is_member = false;
    let mut has_group_right = false;
    for &[tag_low, tag_high, rights, _, id @ ..] in entries.as_chunks::<8>().0 {
        let (id, has_right) = (u32::from_le_bytes(id), rights & right != 0);
        let gid = match u16::from_le_bytes([tag_low, tag_high]) {
            NAMED_USER if id == caller.uid => return has_right && mask,
            OWNING_GROUP => FILE_GID,
            NAMED_GROUP => id,
            _ => continue,
        };
        is_member |= caller.is_in_group(gid);
        has_group_right |= caller.is_in_group(gid) && has_right;
    }
    if is_member { has_group_right && mask } else { others }
}

fn seeds() -> Vec<Vec<u8>> {
    let entries = [
        (NAMED_USER, 6, 1),
        (NAMED_USER, 1, 7),
        (OWNING_GROUP, 4, 0),
        (NAMED_GROUP, 2, 3),
        (1, 6, 0),
        (0x10, 7, 0),
        (0x20, 1, 0),
    ];
    let entries = entries.map(|(tag, rights, id)| [tag as u8, 0, rights, 0, id, 0, 0, 0]);
    vec![[&0o671u16.to_le_bytes()[..], &VERSION, entries.as_flattened()].concat()]
}

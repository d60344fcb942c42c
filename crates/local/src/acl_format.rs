//! Access control lists as Linux keeps them in extended attributes.

use std::collections::BTreeMap;

use pacenfs_store::{Acl, AclTag, Error, Permissions, Result};

const VERSION: [u8; 4] = 2u32.to_le_bytes();
const OWNER: u16 = 0x01;
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
/// In an entry that needs no id, and in place of one that this user namespace lacks.
const NO_ID: u32 = u32::MAX;

/// The kernel lets an id come twice. It applies the first entry of a user, and all of a group.
pub fn decode(bytes: &[u8]) -> Result<Acl> {
    let (entries, _) = bytes.strip_prefix(&VERSION).ok_or(Error::Io)?.as_chunks::<8>();
    let mut merged = BTreeMap::new();
    for &[tag_low, tag_high, rights, _, id @ ..] in entries {
        let tag = match (u16::from_le_bytes([tag_low, tag_high]), u32::from_le_bytes(id)) {
            (NAMED_USER | NAMED_GROUP, NO_ID) => continue,
            (OWNER, _) => AclTag::Owner,
            (NAMED_USER, uid) => AclTag::User(uid),
            (OWNING_GROUP, _) => AclTag::OwningGroup,
            (NAMED_GROUP, gid) => AclTag::Group(gid),
            (MASK, _) => AclTag::Mask,
            (OTHERS, _) => AclTag::Others,
            _ => return Err(Error::Io),
        };
        let kept = merged.entry(tag).or_insert(rights);
        if let AclTag::Group(_) | AclTag::OwningGroup = tag {
            *kept |= rights;
        }
    }
    let entries = merged.into_iter().map(|(tag, bits)| (tag, Permissions::from_bits(bits.into())));
    Acl::new(entries).map_err(|_| Error::Io)
}

pub fn encode(acl: &Acl) -> Vec<u8> {
    let mut bytes = VERSION.to_vec();
    for &(tag, may) in acl.entries() {
        let (tag, id) = match tag {
            AclTag::Owner => (OWNER, NO_ID),
            AclTag::User(uid) => (NAMED_USER, uid),
            AclTag::OwningGroup => (OWNING_GROUP, NO_ID),
            AclTag::Group(gid) => (NAMED_GROUP, gid),
            AclTag::Mask => (MASK, NO_ID),
            AclTag::Others => (OTHERS, NO_ID),
        };
        bytes.extend([tag, may.bits() as u16].map(u16::to_le_bytes).as_flattened());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

#[test]
fn what_the_kernel_allows_beyond_posix_is_read_as_it_applies_it() {
    let bytes = |named: &[(u16, u8, u32)]| {
        let all = [&[(OWNER, 6, 0), (OWNING_GROUP, 0, 0), (MASK, 7, 0), (OTHERS, 0, 0)], named];
        let entry =
            |(tag, rights, id): (u16, u8, u32)| [[tag as u8, 0, rights, 0], id.to_le_bytes()];
        VERSION
            .into_iter()
            .chain(all.concat().into_iter().flat_map(entry).flatten())
            .collect::<Vec<_>>()
    };
    let odd = [
        (NAMED_USER, 0, 9),
        (NAMED_USER, 7, 9),
        (NAMED_USER, 7, NO_ID),
        (NAMED_GROUP, 4, 9),
        (NAMED_GROUP, 2, 9),
    ];
    let plain = decode(&bytes(&[(NAMED_USER, 0, 9), (NAMED_GROUP, 6, 9)])).unwrap();
    assert_eq!(decode(&bytes(&odd)), Ok(plain));
}

//! Access control lists between the wire's form and the store's.
//!
//! On the wire, entries come in any order, and a list that a mode could express still has a mask.

use pacenfs_xdr::acl::{Entries, Entry, RawEntry, tag};
use pacenfs_xdr::nfs::Attr;

use crate::programs::nfs::error::Error;
use crate::store::{Acl, AclKind, AclTag, Permissions};

/// The entries of `acl`, a list of `file`.
pub(super) fn encode(acl: &Acl, kind: AclKind, file: &Attr) -> Vec<RawEntry> {
    let flag = if kind == AclKind::Default { tag::DEFAULT } else { 0 };
    let mut entries = Vec::with_capacity(acl.entries().len() + 1);
    for &(whom, may) in acl.entries() {
        let mut push =
            |tag, id| entries.push(Entry { tag: tag | flag, id, rights: may.bits() }.into());
        match whom {
            AclTag::Owner => push(tag::OWNER, file.uid),
            AclTag::User(uid) => push(tag::USER, uid),
            AclTag::OwningGroup => push(tag::OWNING_GROUP, file.gid),
            AclTag::Group(gid) => push(tag::GROUP, gid),
            AclTag::Mask => push(tag::MASK, 0),
            AclTag::Others => push(tag::OTHERS, 0),
        }
        if whom == AclTag::OwningGroup && acl.is_minimal() {
            push(tag::MASK, 0);
        }
    }
    entries
}

/// `None` for no entries, which removes a list.
pub(super) fn decode(count: u32, entries: Entries<'_>) -> Result<Option<Acl>, Error> {
    if count as usize != entries.0.len() {
        return Err(Error::Inval);
    }
    if count == 0 {
        return Ok(None);
    }
    let acl = Acl::new(entries.iter().map(decode_entry).collect::<Result<Vec<_>, _>>()?)?;
    Ok(Some(match *acl.entries() {
        [_, (_, group), (_, mask), _] if group == mask => Acl::from_mode(acl.mode()),
        _ => acl,
    }))
}

fn decode_entry(Entry { tag, id, rights }: Entry) -> Result<(AclTag, Permissions), Error> {
    let whom = match tag & !tag::DEFAULT {
        tag::OWNER => AclTag::Owner,
        tag::USER => AclTag::User(id),
        tag::OWNING_GROUP => AclTag::OwningGroup,
        tag::GROUP => AclTag::Group(id),
        tag::MASK => AclTag::Mask,
        tag::OTHERS => AclTag::Others,
        _ => return Err(Error::Inval),
    };
    // Solaris may set further bits in the mask.
    if rights > 0o7 && whom != AclTag::Mask {
        return Err(Error::Inval);
    }
    Ok((whom, Permissions::from_bits(rights)))
}

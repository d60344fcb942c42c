//! A file's lists, as clients see them.

use std::hash::Hasher;

use siphasher::sip::SipHasher24;

use crate::store::{Acl, AclKind, AclTag, Attributes, Caller, FileKind, Result, Store};

/// A file always has an access list, which agrees with the mode in `file`.
pub async fn of(
    store: &dyn Store,
    caller: &Caller,
    file: &Attributes,
    kind: AclKind,
) -> Result<Option<Acl>> {
    let kept = match (kind, file.kind) {
        (_, FileKind::Symlink) => None,
        (AclKind::Default, _) if !file.is_dir() => None,
        _ => store.acl(caller, file.id, kind).await?,
    };
    Ok(match (kind, kept) {
        (AclKind::Access, Some(acl)) => Some(acl.with_mode(file.mode)),
        (AclKind::Access, None) => Some(Acl::from_mode(file.mode)),
        (AclKind::Default, kept) => kept,
    })
}

/// A hash of a list. The journal keeps it, so it must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub u64);

impl Digest {
    pub fn of(list: Option<&Acl>) -> Self {
        let mut hasher = SipHasher24::new();
        for &(whom, may) in list.map_or(&[][..], Acl::entries) {
            let (tag, id) = match whom {
                AclTag::Owner => (1, 0),
                AclTag::User(uid) => (2, uid),
                AclTag::OwningGroup => (3, 0),
                AclTag::Group(gid) => (4, gid),
                AclTag::Mask => (5, 0),
                AclTag::Others => (6, 0),
            };
            hasher.write([tag, id, may.bits()].map(u32::to_be_bytes).as_flattened());
        }
        Self(hasher.finish())
    }
}

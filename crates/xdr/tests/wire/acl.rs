//! NFSACL version 3, as Linux encodes it.

#![allow(clippy::result_large_err, reason = "each failure comes with attributes")]

use pacenfs_xdr::acl::*;
use pacenfs_xdr::{Decode, Encode, Error};

use crate::nfs_types::{nfs_fh3, post_op_attr, res};
use crate::oracle::{Layout, Oracle};

fn aclents(o: &mut Oracle) -> Entries<'static> {
    let count = o.one_of(&[(0, 0), (1, 1), (4, 4), (9, 9)]);
    let entry = |_| Entry { tag: o.uint(), id: o.uint(), rights: o.uint() }.into();
    Entries((0..count).map(entry).collect::<Vec<_>>().leak())
}

fn secattr(o: &mut Oracle) -> Lists<'static> {
    Lists {
        mask: o.uint(),
        access_count: o.uint(),
        access: aclents(o),
        default_count: o.uint(),
        default: aclents(o),
    }
}

procedures! {
    100_227, 3,
    null 0 "NULL": |_| NullArgs {} => |_| ();
    getacl 1 "GETACL": |o| GetAclArgs { object: nfs_fh3(o), mask: o.uint() }
        => |o| res(o, post_op_attr, |o| GetAclOk { attr: post_op_attr(o), lists: secattr(o) });
    setacl 2 "SETACL": |o| SetAclArgs { object: nfs_fh3(o), lists: secattr(o) }
        => |o| res(o, post_op_attr, post_op_attr);
}

#[test]
fn a_list_has_at_most_1024_entries() {
    let decode = |count| {
        let bytes = Entries(&vec![RawEntry::default(); count]).to_bytes();
        Entries::from_bytes(&bytes).map(|entries| entries.iter().len())
    };
    assert_eq!(decode(1024), Ok(1024));
    assert_eq!(decode(1025), Err(Error::TooLong { length: 1025, limit: 1024 }));
}

//! Calls to NFSACL.

use pacenfs_xdr::acl::{Entries, Entry, GetAclArgs, Lists, NullArgs, SetAclArgs, mask, tag};
use pacenfs_xdr::nfs::MkDirArgs;

use super::{DIR, FILE, NEW, USER, at, mode};
use crate::script::Step;

pub(super) fn scripts() -> Vec<Vec<Step>> {
    let tags = [tag::OWNER, tag::USER, tag::OWNING_GROUP, tag::GROUP, tag::MASK, tag::OTHERS];
    let entries = tags.map(|tag| Entry { tag, id: USER + 1, rights: 7 }.into());
    let set = |object, mask| {
        let (access, default) = (Entries(&entries), Entries(&entries));
        let lists = Lists { mask, access_count: 6, access, default_count: 6, default };
        Step::call_as(USER, SetAclArgs { object, lists })
    };
    let get = |object| Step::call(GetAclArgs { object, mask: mask::ALL });
    let mkdir = Step::call_as(USER + 1, MkDirArgs { at: at(DIR, "e"), attr: mode(0o750) });
    vec![
        vec![Step::call(NullArgs {}), set(FILE, mask::ACCESS), get(FILE)],
        vec![set(DIR, mask::ALL), mkdir, get(NEW)],
    ]
}

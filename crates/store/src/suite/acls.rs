//! Access control lists, for a store that says that it has them.

use super::partial::is_lacking;
use super::{Subject, checks, mode, name, skip};
use crate::AclKind::{self, Access, Default};
use crate::AclTag::{Group, Mask, Others, Owner, OwningGroup, User};
use crate::{Acl, Caller, FileId, NewFile, Permissions};

checks!(
    an_access_list_and_the_mode_follow_each_other,
    permissions_follow_a_changed_list_at_once,
    a_default_list_is_handed_down,
);

const FRIEND: u32 = 4001;
const TEAM: u32 = 4002;

/// Its mode is 761.
fn list(friends_rights: u32) -> Acl {
    let entries = [
        (Owner, 7),
        (User(FRIEND), friends_rights),
        (OwningGroup, 0),
        (Group(TEAM), 3),
        (Mask, 6),
        (Others, 1),
    ];
    Acl::new(entries.map(|(tag, bits)| (tag, Permissions::from_bits(bits)))).unwrap()
}

async fn get(t: &Subject, id: FileId, kind: AclKind) -> Option<Acl> {
    t.store.acl(&t.caller, id, kind).await.unwrap()
}

async fn set(t: &Subject, id: FileId, kind: AclKind, acl: Option<Acl>) {
    match t.store.set_acl(&t.caller, id, kind, acl.as_ref()).await {
        done if is_lacking(&done) => skip("it cannot set access control lists here"),
        done => done.unwrap(),
    }
}

async fn an_access_list_and_the_mode_follow_each_other(t: &Subject) {
    let file = t.file("f").await;
    let state = async || (t.stat(file).await.mode, get(t, file, Access).await);
    assert_eq!(state().await, (0o755, None));
    set(t, file, Access, Some(list(4))).await;
    assert_eq!(state().await, (0o761, Some(list(4))));
    t.set(file, mode(0o640)).await;
    assert_eq!(state().await, (0o640, Some(list(4).with_mode(0o640))));
    set(t, file, Access, None).await;
    assert_eq!(state().await, (0o640, None));
    set(t, file, Access, Some(list(4))).await;
    set(t, file, Access, Some(Acl::from_mode(0o604))).await;
    assert_eq!(state().await, (0o604, None));
}

async fn permissions_follow_a_changed_list_at_once(t: &Subject) {
    let file = t.file("f").await;
    let may = async |uid, gid| {
        let caller = Caller::new(uid, gid);
        t.store.permissions(&caller, &t.stat(file).await).await.unwrap().bits()
    };
    for (granted, masked) in [(7, 6), (0, 0), (4, 4)] {
        set(t, file, Access, Some(list(granted))).await;
        // A store that remembers answers must not take this for the only change.
        t.write(file, 0, b"data").await.unwrap();
        assert_eq!(may(FRIEND, TEAM).await, masked, "a named user who is granted {granted}");
    }
    assert_eq!(may(4003, TEAM).await, 2, "a named group");
    assert_eq!(may(4003, t.stat(file).await.gid).await, 0, "the owning group");
    assert_eq!(may(4003, 4003).await, 1, "others");
}

async fn a_default_list_is_handed_down(t: &Subject) {
    set(t, t.root, Default, Some(list(4))).await;
    assert_eq!((t.stat(t.root).await.mode, get(t, t.root, Access).await), (0o755, None));
    let dir = t.dir(t.root, "d").await;
    assert_eq!(t.stat(dir).await.mode, 0o741);
    assert_eq!(get(t, dir, Access).await, Some(list(4).with_mode(0o741)));
    assert_eq!(get(t, dir, Default).await, Some(list(4)));
    for (index, (default, its_mode, its_list)) in [
        (Some(list(4)), 0o660, Some(list(4).with_mode(0o660))),
        (Some(Acl::from_mode(0o750)), 0o640, None),
        (None, 0o666, None),
    ]
    .into_iter()
    .enumerate()
    {
        set(t, dir, Default, default).await;
        let (name, initial) = (name(index.to_string()), mode(0o666));
        let made = t.store.create(&t.caller, dir, &name, NewFile::Regular, &initial).await.unwrap();
        assert_eq!((made.mode, get(t, made.id, Access).await), (its_mode, its_list));
    }
}

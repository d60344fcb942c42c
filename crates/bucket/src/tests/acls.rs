//! Access control lists last as long as their files. The store's suite checks what they mean.

use pacenfs_store::AclKind::{Access, Default};
use pacenfs_store::AclTag::{Group, Mask, Others, Owner, OwningGroup, User};
use pacenfs_store::{Acl, Caller, NewFile, Permissions};

use super::*;

/// Its mode is 750.
pub(super) fn list() -> Acl {
    let entries =
        [(Owner, 7), (User(41), 4), (OwningGroup, 0), (Group(42), 1), (Mask, 5), (Others, 0)];
    Acl::new(entries.map(|(tag, bits)| (tag, Permissions::from_bits(bits)))).unwrap()
}

#[tokio::test(start_paused = true)]
async fn lists_survive_a_takeover_and_reach_followers_and_snapshots() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (store, caller) = (&server.store, &server.caller.clone());
    let id = server.file("f").await;
    // The commit stores the node that the buffers hold.
    server.write(id, 0, b"data").await.unwrap();
    store.set_acl(caller, id, Access, Some(&list())).await.unwrap();
    server.commit(id).await.unwrap();
    server.snapshot("s").await;
    store.set_acl(caller, ROOT, Default, Some(&list())).await.unwrap();
    server.commit(ROOT).await.unwrap();

    let server = bucket.replace(server).await;
    let made = server.file("made").await;
    let link = server.make(ROOT, "link", NewFile::Symlink(b"f")).await.unwrap();
    server.commit(ROOT).await.unwrap();
    for server in [bucket.follow().await, server] {
        for id in [id, made, server.at(".snapshots/s/f").await.unwrap()] {
            assert_eq!(server.store.acl(caller, id, Access).await, Ok(Some(list())));
            let may = server.store.permissions(&Caller::new(41, 41), &server.stat(id).await).await;
            assert_eq!(may, Ok(Permissions::from_bits(4)));
        }
        assert_eq!(server.store.read_link(caller, link).await.unwrap(), b"f");
    }
}

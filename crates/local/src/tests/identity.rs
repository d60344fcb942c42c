//! Acting as the caller, and access control lists.

use futures_util::future::join_all;
use pacenfs_os::identity;
use pacenfs_store::{Caller, Error, NewFile, SetTime};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::*;

fn as_root() -> Fixture {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
    let it = Fixture::new(usual());
    it.chmod_on_disk("", 0o777);
    it
}

async fn create_as(it: &Fixture, caller: &Caller, text: &str) -> Result<Attributes> {
    it.local.create(caller, it.root, &name(text), NewFile::Regular, &with_mode(0o666)).await
}

/// Entries of tag, rights and id, as the kernel takes them.
#[cfg(not(portable))]
fn set_acl(path: &Path, attribute: &str, entries: &[(u16, u16, u32)]) {
    let encode = |(tag, rights, id): &(u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    let acl: Vec<_> =
        2u32.to_le_bytes().into_iter().chain(entries.iter().flat_map(encode)).collect();
    rustix::fs::setxattr(path, attribute, &acl, rustix::fs::XattrFlags::empty()).unwrap();
}

#[cfg(not(portable))]
#[tokio::test]
async fn permissions_follow_the_access_control_list() {
    use pacenfs_store::Permissions;

    let it = Fixture::new(retentive());
    let file = it.planted("f").await;
    let rights =
        async |caller: Caller| it.local.permissions(&caller, &it.stat(file).await).await.unwrap();
    it.chmod_on_disk("f", 0o664);
    tokio::time::sleep(Duration::from_millis(30)).await;
    assert_eq!(rights(Caller::new(501, 9)).await, Permissions::from_bits(0o4));

    let (owner, group, mask, others) = ((1, 6, 0), (4, 0, 0), (0x10, 6, 0), (0x20, 4, 0));
    let mut acl = vec![owner, (2, 7, 501), (2, 0, 502)];
    acl.extend((510..560).map(|uid| (2, 1, uid)));
    acl.extend([group, (8, 2, 601), mask, others]);
    set_acl(&it.path("f"), "system.posix_acl_access", &acl);
    for (caller, bits) in [
        (Caller::new(501, 9), 0o6),
        (Caller::new(502, 601), 0o0),
        (Caller::new(503, it.stat(file).await.gid), 0o0),
        (Caller::new(503, 9).with_groups([601]), 0o2),
        (Caller::new(503, 9), 0o4),
    ] {
        assert_eq!(rights(caller.clone()).await, Permissions::from_bits(bits), "{caller:?}");
    }
}

#[cfg(not(portable))]
#[tokio::test]
async fn only_a_caller_who_is_writing_is_not_judged_again_after_each_write() {
    use pacenfs_store::Stability::Unstable;

    let it = Fixture::new(retentive());
    let file = it.planted("f").await;
    it.chmod_on_disk("f", 0o666);
    let [writer, reader] = [501, 502].map(|uid| Caller::new(uid, 9));
    let write = async || it.local.write(&writer, file, 0, &["x".into()], Unstable).await.unwrap();
    let may_write =
        async |caller| it.local.permissions(caller, &it.stat(file).await).await.unwrap().write;
    write().await;
    assert_eq!([may_write(&writer).await, may_write(&reader).await], [true; 2]);

    // The mode stays as it is, and the write hides the change of the list.
    let acl = [(1, 6, 0), (2, 0, 501), (2, 0, 502), (4, 6, 0), (0x10, 6, 0), (0x20, 6, 0)];
    set_acl(&it.path("f"), "system.posix_acl_access", &acl);
    fs::write(it.path("f"), "local").unwrap();
    assert_eq!([may_write(&writer).await, may_write(&reader).await], [true, false]);

    tokio::time::sleep(Duration::from_millis(30)).await;
    it.chmod_on_disk("f", 0o666);
    assert!(!may_write(&writer).await);
}

#[cfg(not(portable))]
#[tokio::test]
async fn a_default_access_control_list_limits_a_new_file_and_the_umask_does_not() {
    let it = Fixture::new(usual());
    assert_eq!(create_as(&it, &it.caller, "plain").await.unwrap().mode, 0o666);
    set_acl(&it.path(""), "system.posix_acl_default", &[(1, 7, 0), (4, 7, 0), (0x20, 0, 0)]);
    assert_eq!(create_as(&it, &it.caller, "limited").await.unwrap().mode, 0o660);
}

#[tokio::test]
#[ignore = "needs root"]
async fn no_callers_identity_reaches_another_call() {
    let it = as_root();
    let before = identity::current().unwrap();
    let callers = (0..600).map(|n| match n % 4 {
        0 => Caller::new(0, before.1),
        kind => Caller::new(1000 + kind, 2000 + n % 3).with_groups(0..n % 5),
    });
    let see = async |caller: Caller| {
        let seen = it.local.change_as(&caller, |_| {
            // Slow enough for the pool to start threads meanwhile.
            std::thread::sleep(Duration::from_micros(300));
            Ok((identity::current()?, identity::is_privileged()?))
        });
        let own = (caller.uid, caller.gid, caller.groups().to_vec());
        let due = if caller.is_root() { (before.clone(), true) } else { (own, false) };
        assert_eq!(seen.await, Ok(due));
    };
    join_all(callers.map(see)).await;
    assert_eq!(identity::current().unwrap(), before);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_call_that_panics_or_half_switches_leaves_no_identity_behind() {
    let it = as_root();
    let (before, root) = (identity::current().unwrap(), it.caller.clone());
    let user = Caller::new(8, 9).with_groups([10]);
    // Its groups are taken on, and then its user is refused.
    let impossible = Caller::new(u32::MAX, 11).with_groups([12]);
    let next = [(root, before), (Caller::new(5, 6), (5, 6, Vec::new()))];
    for (first, (second, due)) in [&user, &impossible]
        .into_iter()
        .flat_map(|first| next.iter().map(move |next| (first, next)))
    {
        let failed = it.local.change_as(first, |_| -> Result<()> { panic!("on purpose") });
        assert!(failed.await.is_err());
        let seen = it.local.change_as(second, |_| Ok(identity::current()?));
        assert_eq!(seen.await.as_ref(), Ok(due));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_id_that_cannot_be_taken_on_is_refused_rather_than_run_as_root() {
    let it = as_root();
    let impossible = Caller::new(7, 7).with_groups([u32::MAX]);
    for caller in [Caller::new(u32::MAX, 7), Caller::new(7, u32::MAX), impossible] {
        assert_eq!(create_as(&it, &caller, "f").await, Err(Error::NotPermitted));
    }
    let made = create_as(&it, &Caller::new(8, 9), "f").await.unwrap();
    assert_eq!((made.uid, made.gid), (8, 9));
}

#[tokio::test]
#[ignore = "needs root"]
async fn root_that_cannot_switch_changes_nothing_for_others() {
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::SETUID);
    set_capabilities(None, sets).unwrap();
    let it = as_root();
    assert_eq!(it.local.capabilities().acts_as, None);
    assert_eq!(create_as(&it, &Caller::new(8, 9), "f").await, Err(Error::NotPermitted));
    assert_eq!(create_as(&it, &Caller::new(0, 0), "f").await.unwrap().uid, 0);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_writer_who_is_not_the_owner_can_truncate_and_touch() {
    let it = as_root();
    let file = it.planted("f").await;
    it.chmod_on_disk("f", 0o4777);
    let change = SetAttributes::default().with_size(0).with_modified(SetTime::Now);
    it.local.set_attributes(&Caller::new(8, 9), file, &change).await.unwrap();
    assert_eq!((it.stat(file).await.size, it.mode_on_disk("f")), (0, 0o777));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_stranger_to_the_group_still_passes_on_its_bit() {
    let it = as_root();
    it.chmod_on_disk("", 0o2777);
    let (stranger, mode) = (Caller::new(8, 9), with_mode(0o777));
    let made =
        it.local.create(&stranger, it.root, &name("d"), NewFile::Directory, &mode).await.unwrap();
    assert_eq!((made.uid, made.gid, made.mode), (8, it.stat(it.root).await.gid, 0o2777));
}

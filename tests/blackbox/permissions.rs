//! What each user may do, when the server can act as any of them.

use pacenfs_xdr::nfs::access::{DELETE, EXECUTE, EXTEND, LOOKUP, MODIFY, READ};
use pacenfs_xdr::nfs::*;
use support::{Client, Fh, Op, User, mode, size};

use crate::changes::{Change, Files};
use crate::creation::MAKERS;
use crate::site::{LONG_AGO, Site, owned, spied_on, times, with_several_users};

const OWNER: u32 = 1001;
const OTHER: u32 = 1002;
const GROUP: u32 = 2001;
const OTHER_GROUP: u32 = 2002;
const ALL_BITS: u32 = 0x3f;

with_several_users![
    new_files_belong_to_their_caller,
    the_mode_decides_by_owner_then_group_then_others,
    the_owner_may_read_and_write_whatever_the_mode,
    a_create_does_not_truncate_its_callers_read_only_file,
    a_directorys_bits_decide_listing_lookup_and_changes,
    no_entry_changes_without_write_permission,
    a_sticky_directory_protects_other_users_entries,
    moving_a_directory_to_another_parent_needs_write_permission_on_it,
    a_setgid_directory_passes_on_its_group,
    only_root_gives_files_away_and_owners_choose_among_their_groups,
    only_the_owner_sets_modes_and_exact_times,
    changing_the_data_or_the_owner_clears_the_set_id_bits,
    only_root_makes_devices,
];

fn file(site: &Site, name: &str, mode: u32) -> Fh {
    let file = site.client().put(site.root, name, "data");
    site.client().setattr(file, owned(OWNER, GROUP, mode)).unwrap();
    file
}

fn dir(site: &Site, name: &str, mode: u32) -> Fh {
    let dir = site.client().mkdir(site.root, name).unwrap();
    site.client().setattr(dir, owned(OWNER, GROUP, mode)).unwrap();
    dir
}

/// The owner, someone in the file's group by a further group, and someone unrelated.
fn users(site: &Site) -> [Client; 3] {
    let member = site.client().acting_as(User::with_groups(OTHER, OTHER_GROUP, &[7, GROUP]));
    [site.user(OWNER, GROUP), member, site.user(OTHER, OTHER_GROUP)]
}

pub fn ownership(nfs: &Client, object: Fh) -> (u32, u32) {
    nfs.getattr(object).map(|attr| (attr.uid, attr.gid)).unwrap()
}

fn allowed_if(is_allowed: bool) -> Option<Status> {
    (!is_allowed).then_some(Status::Access)
}

fn new_files_belong_to_their_caller(site: &Site) {
    let nfs = site.user(OWNER, GROUP);
    for (kind, make) in MAKERS {
        let made = make(&nfs, site.root, format!("{kind:?}").as_bytes()).unwrap();
        assert_eq!(ownership(&nfs, made), (OWNER, GROUP), "{kind:?}");
    }
    let how = CreateHow::Guarded { attr: owned(0, 0, 0o6755) };
    let claimed = nfs.create_as(site.root, "claimed", how).unwrap();
    assert_eq!(ownership(&nfs, claimed), (OWNER, GROUP));
}

fn the_mode_decides_by_owner_then_group_then_others(site: &Site) {
    let [owner, member, stranger] = users(site);
    let by_primary_group = site.user(OTHER, GROUP);
    for bits in 0..8 {
        // Each class has other bits than the rest, so reading the wrong ones shows.
        let (own, others) = (bits ^ 5, bits ^ 7);
        let name = bits.to_string();
        let file = file(site, &name, own << 6 | bits << 3 | others);
        let access = |bits: u32| {
            let when = |bit, granted| if bits & bit == 0 { 0 } else { granted };
            Ok(when(4, READ) | when(2, MODIFY | EXTEND) | when(1, EXECUTE))
        };
        assert_eq!(owner.access(file, ALL_BITS), access(own));
        for (nfs, bits) in [(&member, bits), (&by_primary_group, bits), (&stranger, others)] {
            assert_eq!(nfs.access(file, ALL_BITS), access(bits));
            assert_eq!(nfs.access(file, READ), access(bits & 4));
            // A client must read a program to run it.
            assert_eq!(nfs.contents(file).err(), allowed_if(bits & 5 != 0), "{bits:o}");
            assert_eq!(nfs.write(file, 0, "more").err(), allowed_if(bits & 2 != 0), "{bits:o}");
            assert_eq!(nfs.setattr(file, size(2)).err(), allowed_if(bits & 2 != 0), "{bits:o}");
            let truncating = CreateHow::Unchecked { attr: size(1) };
            assert_eq!(
                nfs.create_as(site.root, &name, truncating).err(),
                allowed_if(bits & 2 != 0)
            );
        }
    }
    let closed = file(site, "closed", 0);
    assert_eq!(site.client().access(closed, ALL_BITS), Ok(READ | MODIFY | EXTEND));
    assert_eq!(site.client().contents(closed).unwrap(), b"data");
}

fn the_owner_may_read_and_write_whatever_the_mode(site: &Site) {
    write_like_git(&site.user(OWNER, GROUP), site.root);
}

fn a_create_does_not_truncate_its_callers_read_only_file(site: &Site) {
    let nfs = site.user(OWNER, GROUP);
    let how = CreateHow::Unchecked { attr: SetAttr { size: Some(0), ..mode(0o444) } };
    let file = nfs.create_as(site.root, "file", how).unwrap();
    assert_eq!(nfs.create_as(site.root, "file", how), Ok(file));
    nfs.write(file, 0, "kept").unwrap();
    assert_eq!(nfs.create_as(site.root, "file", how), Err(Status::Access));
    assert_eq!(nfs.contents(file).unwrap(), b"kept");
}

/// Creates a file read-only, fills it and links it into place.
pub fn write_like_git(nfs: &Client, dir: Fh) {
    for bits in [0o444, 0] {
        let file = nfs.create_as(dir, "draft", CreateHow::Guarded { attr: mode(bits) }).unwrap();
        nfs.write(file, 0, "object!").unwrap();
        nfs.setattr(file, size(6)).unwrap();
        nfs.commit(file, 0, 0).unwrap();
        nfs.link(file, dir, format!("{bits:o}")).and(nfs.remove(dir, "draft")).unwrap();
        assert_eq!(nfs.contents(file).unwrap(), b"object");
        assert_eq!(nfs.getattr(file).unwrap().mode, bits);
    }
}

fn a_directorys_bits_decide_listing_lookup_and_changes(site: &Site) {
    let [_, _, nfs] = users(site);
    let change = MODIFY | EXTEND | DELETE;
    let granted = [0, LOOKUP, 0, LOOKUP | change];
    for bits in 0..8 {
        let dir = dir(site, &bits.to_string(), 0o770 | bits);
        site.client().create(dir, "file").unwrap();
        let (may_list, may_search) = (bits & 4 != 0, bits & 1 != 0);
        let access = granted[bits as usize & 3] | if may_list { READ } else { 0 };
        assert_eq!(nfs.access(dir, ALL_BITS), Ok(access), "{bits:o}");
        assert_eq!(nfs.names(dir).err(), allowed_if(may_list), "{bits:o}");
        assert_eq!(nfs.lookup(dir, "file").err(), allowed_if(may_search), "{bits:o}");
        assert_eq!(nfs.create(dir, "new").err(), allowed_if(bits & 3 == 3), "{bits:o}");
        if may_list {
            let entries = nfs.readdirplus(dir, Cookie(0), 4096).unwrap().0;
            assert!(entries.iter().all(|entry| entry.handle.is_some() == may_search), "{bits:o}");
        }
    }
}

fn no_entry_changes_without_write_permission(site: &Site) {
    let [_, _, stranger] = users(site);
    for change in Change::ALL {
        let files = Files::new(&site.client(), site.root, change);
        let status = stranger.exchange(&change.call(&stranger, &files)).status();
        assert_eq!(status, Err(Status::Access), "{change:?}");
        assert_eq!(stranger.names(files.dir).unwrap(), ["file", "subdir"]);
    }
    let closed = dir(site, "closed", 0o755);
    stranger.create(site.root, "mine").unwrap();
    assert_eq!(stranger.rename(site.root.at("mine"), closed.at("mine")), Err(Status::Access));
}

fn a_sticky_directory_protects_other_users_entries(site: &Site) {
    let tmp = dir(site, "tmp", 0o1777);
    let [dir_owner, _, author] = users(site);
    let thief = site.user(1003, OTHER_GROUP);
    for name in ["a", "b", "c"] {
        author.create(tmp, name).unwrap();
    }
    author.mkdir(tmp, "dir").and(thief.create(tmp, "own")).unwrap();
    let attempts = [
        thief.remove(tmp, "a"),
        thief.rmdir(tmp, "dir"),
        thief.rename(tmp.at("a"), tmp.at("taken")),
        thief.rename(tmp.at("own"), tmp.at("a")),
    ];
    assert_eq!(attempts, [Err(Status::Perm); 4]);
    for (nfs, name) in [(author, "a"), (dir_owner, "b"), (site.client(), "c")] {
        assert_eq!(nfs.remove(tmp, name), Ok(()), "{name}");
    }
}

fn moving_a_directory_to_another_parent_needs_write_permission_on_it(site: &Site) {
    let ([_, _, nfs], root) = (users(site), site.root);
    let (_, open) = (dir(site, "closed", 0o755), dir(site, "open", 0o777));
    assert_eq!(nfs.rename(root.at("closed"), open.at("moved")), Err(Status::Access));
    assert_eq!(nfs.rename(root.at("closed"), root.at("renamed")), Ok(()));
}

fn a_setgid_directory_passes_on_its_group(site: &Site) {
    let ([_, member, nfs], shared) = (users(site), dir(site, "shared", 0o2777));
    for (kind, make) in MAKERS {
        let attr =
            nfs.getattr(make(&nfs, shared, format!("{kind:?}").as_bytes()).unwrap()).unwrap();
        let is_setgid = attr.mode & 0o2000 != 0;
        assert_eq!((attr.uid, attr.gid, is_setgid), (OTHER, GROUP, kind == FileType::Directory));
    }
    for (nfs, name, expected) in [(member, "member's", 0o2755), (nfs, "stranger's", 0o755)] {
        let program = nfs.create_as(shared, name, CreateHow::Guarded { attr: mode(0o2755) });
        assert_eq!(nfs.getattr(program.unwrap()).unwrap().mode, expected, "{name}");
    }
}

fn only_root_gives_files_away_and_owners_choose_among_their_groups(site: &Site) {
    let (file, root, stranger) = (file(site, "file", 0o666), site.client(), site.user(OTHER, 7));
    let owner = site.client().acting_as(User::with_groups(OWNER, GROUP, &[7]));
    for (nfs, uid, gid, expected) in [
        (&owner, Some(OTHER), None, Err(Status::Perm)),
        (&owner, None, Some(OTHER_GROUP), Err(Status::Perm)),
        (&stranger, Some(OTHER), None, Err(Status::Perm)),
        (&stranger, None, Some(7), Err(Status::Perm)),
        (&owner, Some(OWNER), Some(GROUP), Ok((OWNER, GROUP))),
        (&owner, None, Some(7), Ok((OWNER, 7))),
        (&root, Some(OTHER), Some(OTHER_GROUP), Ok((OTHER, OTHER_GROUP))),
    ] {
        let result = nfs.setattr(file, SetAttr { uid, gid, ..SetAttr::default() });
        assert_eq!(result.map(|_| ownership(nfs, file)), expected, "{uid:?}:{gid:?}");
    }
}

fn only_the_owner_sets_modes_and_exact_times(site: &Site) {
    let ([owner, writer, reader], file) = (users(site), file(site, "file", 0o464));
    let now = SetAttr { mtime: SetTime::Server, ..SetAttr::default() };
    for (attr, expected) in [
        (mode(0o464), [None, Some(Status::Perm), Some(Status::Perm)]),
        (times(LONG_AGO, LONG_AGO), [None, Some(Status::Perm), Some(Status::Perm)]),
        (SetAttr { atime: SetTime::Server, ..now }, [None, None, Some(Status::Access)]),
        (now, [None, None, Some(Status::Access)]),
    ] {
        let refusals = [&owner, &writer, &reader].map(|nfs| nfs.setattr(file, attr).err());
        assert_eq!(refusals, expected, "{attr:?}");
    }
    let outside_the_group = site.user(OWNER, OTHER_GROUP);
    assert_eq!(outside_the_group.setattr(file, mode(0o2755)).unwrap().after.unwrap().mode, 0o755);
}

fn changing_the_data_or_the_owner_clears_the_set_id_bits(site: &Site) {
    let ([_, _, stranger], root) = (users(site), site.client());
    let give_away = SetAttr { uid: Some(OTHER), ..SetAttr::default() };
    let changes: [(_, &dyn Fn(Fh) -> _); 3] = [
        ("written", &|file| stranger.write(file, 0, "evil").map(|written| written.wcc)),
        ("truncated", &|file| stranger.setattr(file, size(1))),
        ("given away", &|file| root.setattr(file, give_away)),
    ];
    for (name, change) in changes {
        let program = file(site, name, 0o6777);
        assert_eq!(root.getattr(program).unwrap().mode, 0o6777);
        assert_eq!(change(program).unwrap().after.unwrap().mode, 0o777, "{name}");
    }
}

/// Both of our stores would clear them too, but another store need not.
#[test]
fn the_set_id_bits_are_gone_before_a_store_sees_the_write() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let program = nfs.create(root, "program").unwrap();
        nfs.setattr(program, owned(OWNER, GROUP, 0o6777)).unwrap();
        let gate = spy.hold(Op::Write);
        let stranger = server.client(transport).acting_as(User::new(OTHER, OTHER_GROUP));
        stranger.start(&program.write(0, b"evil", Stable::Unstable));
        gate.wait_for(1);
        assert_eq!(nfs.getattr(program).unwrap().mode, 0o777);
    });
}

fn only_root_makes_devices(site: &Site) {
    // 240 is set aside for local use, so no driver stands behind these.
    let (attr, device) = (mode(0), Device { major: 240, minor: 70_000 });
    for (kind, what) in [
        (FileType::Block, Node::Block { attr, device }),
        (FileType::Character, Node::Character { attr, device }),
    ] {
        let (name, root) = (format!("{kind:?}"), site.client());
        assert_eq!(site.user(OWNER, GROUP).mknod(site.root, &name, what), Err(Status::Perm));
        let node = root.mknod(site.root, &name, what).unwrap();
        assert_eq!(root.getattr(node).map(|attr| (attr.kind, attr.rdev)), Ok((kind, device)));
        assert_eq!(root.read(node, 0, 1), Err(Status::Inval));
    }
}

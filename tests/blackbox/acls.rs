//! NFSACL. What a list means to a store is in the stores' suite.

use pacenfs::store::{self, Caller, MemoryStore, Store, Wrapper};
use pacenfs_xdr::acl::tag::{DEFAULT, GROUP, MASK, OTHERS, OWNER, OWNING_GROUP, USER};
use pacenfs_xdr::acl::{Entries, Entry, GetAclArgs, Lists, RawEntry, SetAclArgs, mask};
use pacenfs_xdr::nfs::Status;
use pacenfs_xdr::rpc::{Header, Outcome};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use support::Transport::Tcp;
use support::{Call, Client, Fh, IS_PORTABLE, Op, TestServer, User, builder, mode};

use crate::site::{Backend, Site, everywhere, owned, spied_on, unsquashed, with_several_users};

/// Tag, id and rights.
type Row = (u32, u32, u32);

const AUTHOR: u32 = 1001;
const FRIEND: u32 = 1002;
const TEAM: u32 = 2001;
/// Its mode is 660.
pub const SHARED: [Row; 5] =
    [(OWNER, 0, 6), (USER, FRIEND, 6), (OWNING_GROUP, 0, 0), (MASK, 0, 6), (OTHERS, 0, 0)];

/// What Linux sends for a mode.
pub fn plain(mode: u32) -> [Row; 4] {
    let [owner, group, others] = [6, 3, 0].map(|shift| mode >> shift & 7);
    [(OWNER, 0, owner), (OWNING_GROUP, 0, group), (MASK, 0, group), (OTHERS, 0, others)]
}

pub fn set_call(
    nfs: &Client,
    file: Fh,
    access: &[Row],
    default: &[Row],
    edit: impl Fn(&mut Lists<'_>),
) -> Call {
    let raw = |&(tag, id, rights): &Row| RawEntry::from(Entry { tag, id, rights });
    let [access, default] = [access, default].map(|rows| Vec::from_iter(rows.iter().map(raw)));
    let mut lists = Lists {
        mask: mask::ACCESS | mask::DEFAULT,
        access_count: access.len() as u32,
        access: Entries(&access),
        default_count: default.len() as u32,
        default: Entries(&default),
    };
    edit(&mut lists);
    nfs.prepare(&SetAclArgs { object: file.arg(), lists })
}

fn send(
    nfs: &Client,
    file: Fh,
    access: &[Row],
    default: &[Row],
    edit: impl Fn(&mut Lists<'_>),
) -> Result<(), Status> {
    let reply = nfs.exchange(&set_call(nfs, file, access, default, edit));
    reply.results::<SetAclArgs<'_>>().map(drop).map_err(|failure| failure.status)
}

fn set(nfs: &Client, file: Fh, access: &[Row], default: &[Row]) -> Result<(), Status> {
    send(nfs, file, access, default, |_| ())
}

/// Both lists, without what only repeats the file's owners or the kind of list.
pub fn get(nfs: &Client, file: Fh) -> [Vec<Row>; 2] {
    nfs.ask(&GetAclArgs { object: file.arg(), mask: mask::ALL }, |results| {
        let (attr, lists) = results.map(|ok| (ok.attr.unwrap(), ok.lists)).unwrap();
        assert_eq!(lists.mask, mask::ALL);
        [(lists.access_count, lists.access, 0), (lists.default_count, lists.default, DEFAULT)].map(
            |(count, entries, flag)| {
                assert_eq!(count as usize, entries.iter().len());
                let row = |Entry { tag, id, rights }| match tag ^ flag {
                    OWNER => (OWNER, id ^ attr.uid, rights),
                    OWNING_GROUP => (OWNING_GROUP, id ^ attr.gid, rights),
                    tag => (tag, id, rights),
                };
                entries.iter().map(row).collect()
            },
        )
    })
}

#[test]
fn lists_come_back_as_they_were_set() {
    if IS_PORTABLE {
        return;
    }
    everywhere(|nfs, root| {
        let dir = nfs.mkdir(root, "d").unwrap();
        nfs.setattr(dir, mode(0o1750)).unwrap();
        assert_eq!(get(nfs, dir), [&plain(0o750)[..], &[]]);
        let mut unsorted = SHARED;
        unsorted.reverse();
        set(nfs, dir, &unsorted, &plain(0o770)).unwrap();
        assert_eq!(get(nfs, dir), [&SHARED[..], &plain(0o770)]);
        assert_eq!(nfs.getattr(dir).unwrap().mode, 0o1660);

        let counts = GetAclArgs { object: dir.arg(), mask: mask::ACCESS_COUNT | mask::DEFAULT };
        nfs.ask(&counts, |results| {
            let Lists { access_count, access, default, .. } = results.unwrap().lists;
            assert_eq!((access_count, access.0.len(), default.0.len()), (5, 0, 4));
        });
        send(nfs, dir, &plain(0o700), &[], |lists| lists.mask = mask::ACCESS).unwrap();
        assert_eq!(get(nfs, dir), [plain(0o700), plain(0o770)]);
        set(nfs, dir, &[], &[]).unwrap();
        assert_eq!(get(nfs, dir), [&plain(0o700)[..], &[]]);

        let link = nfs.symlink(root, "s", "d").unwrap();
        assert_eq!(set(nfs, link, &SHARED, &[]), Err(Status::NotSupp));
        assert_eq!(get(nfs, dir), [&plain(0o700)[..], &[]]);
    });
}

#[test]
fn a_malformed_call_changes_nothing() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let with = |row: Row| [&SHARED[..], &[row]].concat();
        let without = |at: usize| [&SHARED[..at], &SHARED[at + 1..]].concat();
        let added =
            [(USER, FRIEND, 4), (OWNER, 1, 4), (GROUP, u32::MAX, 4), (GROUP, 1, 8), (3, 0, 0)];
        for bad in added.map(with).into_iter().chain([0, 2, 3, 4].map(without)) {
            assert_eq!(set(&nfs, root, &bad, &SHARED), Err(Status::Inval), "{bad:?}");
            assert_eq!(set(&nfs, root, &SHARED, &bad), Err(Status::Inval), "{bad:?}");
        }
        assert_eq!(send(&nfs, root, &SHARED, &[], |it| it.access_count = 4), Err(Status::Inval));
        assert_eq!(send(&nfs, root, &SHARED, &[], |it| it.mask |= 0x10), Err(Status::Inval));
        assert_eq!(nfs.status(&GetAclArgs { object: root.arg(), mask: 0x10 }), Err(Status::Inval));
        let file = nfs.create(root, "f").unwrap();
        assert_eq!(set(&nfs, file, &SHARED, &SHARED), Err(Status::Inval));
        assert_eq!((spy.count(Op::SetAcl), spy.count(Op::SetAttributes)), (0, 0));
    });
}

/// The local store has the kernel to check and keep each list.
#[test]
fn both_stores_take_or_refuse_any_list_alike() {
    if IS_PORTABLE {
        return;
    }
    let sites = [Backend::Memory, Backend::Local].map(Site::new);
    let clients = sites.each_ref().map(|site| {
        let nfs = site.server.client(Tcp);
        let file = nfs.create(site.root, "f").unwrap();
        (nfs, file)
    });
    let tags = select(&[USER, USER, USER, GROUP, GROUP, GROUP, MASK, OWNER, 0x40][..]);
    let rows = (0..0o1000u32, vec((tags, 1..6u32, 0..8u32), 0..4))
        .prop_map(|(mode, further)| [&plain(mode)[..], &further].concat())
        .prop_shuffle();
    let rng_seed = RngSeed::Fixed(227);
    let config = Config { cases: 128, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&rows, |rows| {
        let mut sorted = rows.clone();
        sorted.sort_unstable();
        let is_named = |row: &&Row| [USER, GROUP].contains(&row.0);
        let is_valid = rows.iter().filter(|row| !is_named(row)).count() == 4
            && sorted.is_sorted_by(|one, next| (one.0, one.1) < (next.0, next.1));
        for (nfs, file) in &clients {
            let [before, _] = get(nfs, *file);
            prop_assert_eq!(set(nfs, *file, &rows, &[]).is_ok(), is_valid);
            prop_assert_eq!(&get(nfs, *file)[0], if is_valid { &sorted } else { &before });
        }
        Ok(())
    });
    outcome.unwrap();
}

with_several_users![
    only_the_owner_sets_a_list_and_it_holds_at_once,
    set_group_id_goes_as_with_chmod
];

fn only_the_owner_sets_a_list_and_it_holds_at_once(site: &Site) {
    if IS_PORTABLE && site.is_local() {
        return;
    }
    let file = site.client().put(site.root, "f", "data");
    site.client().setattr(file, owned(AUTHOR, TEAM, 0o660)).unwrap();
    let (author, friend, member) =
        (site.user(AUTHOR, TEAM), site.user(FRIEND, FRIEND), site.user(1003, TEAM));
    let write = |nfs: &Client| nfs.write(file, 0, "more").map(drop);
    assert_eq!([write(&friend), write(&member)], [Err(Status::Access), Ok(())]);
    assert_eq!(set(&member, file, &SHARED, &[]), Err(Status::Perm));
    set(&author, file, &SHARED, &[]).unwrap();
    assert_eq!([write(&friend), write(&member)], [Ok(()), Err(Status::Access)]);
    set(&author, file, &plain(0o660), &[]).unwrap();
    assert_eq!([write(&member), write(&friend)], [Ok(()), Err(Status::Access)]);

    let under = |rule| set(&site.under(rule).client(Tcp), file, &SHARED, &[]);
    assert_eq!(under(unsquashed().read_only(true)), Err(Status::RoFs));
    assert_eq!(under(pacenfs::Rule::default()), Err(Status::Perm));
    assert_eq!(get(&friend, file)[0], plain(0o660));
}

fn set_group_id_goes_as_with_chmod(site: &Site) {
    if IS_PORTABLE && site.is_local() {
        return;
    }
    let team = site.client().mkdir(site.root, "team").unwrap();
    site.client().setattr(team, owned(0, TEAM, 0o2777)).unwrap();
    set(&site.client(), team, &[], &SHARED).unwrap();
    let outsider = site.user(AUTHOR, AUTHOR);
    let dir = outsider.mkdir(team, "d").unwrap();
    let has_bit = || outsider.getattr(dir).unwrap().mode & 0o2000 != 0;
    // As Linux does after each MKDIR there.
    let [access, default] = get(&outsider, dir);
    set(&outsider, dir, &access, &default).unwrap();
    assert!(has_bit() && default == SHARED);
    set(&outsider, dir, &SHARED, &default).unwrap();
    assert!(!has_bit());
}

#[test]
fn a_guest_cannot_open_up_a_set_user_id_program() {
    let host = Caller::new(AUTHOR, TEAM);
    let rule = pacenfs::Rule::default().squash(pacenfs::Squash::All).anonymous(FRIEND, FRIEND);
    let store = std::sync::Arc::new(MemoryStore::new(1 << 20));
    let export = pacenfs::Export::shared(support::EXPORT, store.clone()).act_as(host);
    let server = TestServer::start(builder().export(export.allow(pacenfs::Clients::local(), rule)));
    let (nfs, root) = server.mounted(Tcp);
    let file = nfs.create(root, "f").unwrap();
    TestServer::of(store).client(Tcp).setattr(file, mode(0o4700)).unwrap();
    set(&nfs, file, &SHARED, &[]).unwrap();
    assert_eq!(nfs.getattr(file).unwrap().mode, 0o660);
    assert_eq!(set(&nfs.acting_as(User::root()), root, &SHARED, &[]), Err(Status::Perm));
}

#[test]
fn a_list_is_durable_before_the_reply_and_a_resend_does_not_set_it_again() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        spy.fail(Op::Commit, store::Error::Io);
        assert_eq!(set(&nfs, root, &SHARED, &[]), Err(Status::Io));
        spy.heal();
        spy.take_events();
        set(&nfs, root, &SHARED, &[]).unwrap();
        assert_eq!((spy.count(Op::SetAcl), spy.count(Op::Commit)), (0, 1));

        let (access, default) = Default::default();
        let lists =
            Lists { mask: mask::ACCESS, access_count: 0, access, default_count: 0, default };
        let removal = nfs.prepare(&SetAclArgs { object: root.arg(), lists });
        let first = nfs.exchange(&removal);
        set(&nfs, root, &SHARED, &[]).unwrap();
        assert_eq!(nfs.exchange(&removal).0, first.0);
        assert_eq!(get(&nfs, root)[0], SHARED);
    });
}

#[test]
fn if_the_second_list_finds_no_room_the_first_is_taken_back() {
    let server = TestServer::of(MemoryStore::new(4096));
    let (nfs, root) = server.mounted(Tcp);
    let long = Vec::from_iter((1..1000).map(|gid| (GROUP, gid, 4)).chain(SHARED));
    assert_eq!(set(&nfs, root, &long, &SHARED), Err(Status::NoSpc));
    assert_eq!(get(&nfs, root), [&plain(0o777)[..], &[]]);
    assert_eq!(nfs.fsstat(root).unwrap().free_bytes, 4096);
}

#[test]
fn the_program_is_missing_where_a_rule_or_a_wrapper_does_not_offer_it() {
    struct Wrapped(MemoryStore);

    impl Wrapper for Wrapped {
        fn inner(&self) -> &dyn Store {
            &self.0
        }
    }

    let site = Site::new(Backend::Memory);
    let wrapped = TestServer::of(Wrapped(MemoryStore::new(0)));
    for server in [site.under(unsquashed().acls(false)), wrapped] {
        let (nfs, root) = server.mounted(Tcp);
        let (access, default) = Default::default();
        let lists = Lists { mask: mask::ALL, access_count: 0, access, default_count: 0, default };
        for reply in [
            nfs.call(&GetAclArgs { object: root.arg(), mask: mask::ALL }),
            nfs.call(&SetAclArgs { object: root.arg(), lists }),
        ] {
            assert_eq!(reply.header(), Header::accepted(reply.xid(), Outcome::ProgramUnavailable));
        }
    }
}

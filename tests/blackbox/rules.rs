//! An export's rules: squashing, and read-only.

use pacenfs::{Rule, Squash};
use pacenfs_xdr::nfs::{Status, access};
use support::Transport::Tcp;
use support::{Transport, User};

use crate::changes::{Change, Files};
use crate::permissions::ownership;
use crate::site::{Backend, Site, owned, unsquashed, with_several_users};

const NOBODY: u32 = 65_534;

with_several_users![callers_are_squashed_as_the_rule_says, squashed_root_has_no_rights_by_any_id];

fn callers_are_squashed_as_the_rule_says(site: &Site) {
    let all = Rule::default().squash(Squash::All);
    let cases = [
        (Rule::default(), User::root(), (NOBODY, NOBODY)),
        (Rule::default(), User::new(5, 0), (5, NOBODY)),
        (Rule::default(), User::new(0, 6), (NOBODY, 6)),
        (Rule::default(), User::new(5, 6), (5, 6)),
        (Rule::default().anonymous(7, 8), User::none(), (7, 8)),
        (unsquashed(), User::root(), (0, 0)),
        (unsquashed(), User::none(), (NOBODY, NOBODY)),
        (unsquashed(), User::new(u32::MAX, u32::MAX), (NOBODY, NOBODY)),
        (all.anonymous(7, 8), User::new(5, 6), (7, 8)),
    ];
    for (index, (rule, user, expected)) in cases.into_iter().enumerate() {
        let server = site.under(rule);
        let nfs = server.client(Tcp).acting_as(user);
        let file = nfs.create(site.root, index.to_string()).unwrap();
        assert_eq!(ownership(&nfs, file), expected, "case {index}");
    }
}

fn squashed_root_has_no_rights_by_any_id(site: &Site) {
    let secret = site.client().put(site.root, "secret", "data");
    site.client().setattr(secret, owned(0, 0, 0o660)).unwrap();
    let squashing = site.under(Rule::default());
    for user in [User::root(), User::new(5, 0), User::with_groups(5, 5, &[6, 0])] {
        assert!(site.client().acting_as(user.clone()).contents(secret).is_ok());
        let nfs = squashing.client(Tcp).acting_as(user);
        assert_eq!(nfs.contents(secret), Err(Status::Access));
        assert_eq!(nfs.write(secret, 0, "evil"), Err(Status::Access));
        assert_eq!(nfs.setattr(secret, support::mode(0o666)), Err(Status::Perm));
    }
}

#[test]
fn a_read_only_export_refuses_every_change_but_reads_and_commits() {
    for (backend, transport) in [Backend::Memory, Backend::Local].into_iter().zip(Transport::BOTH) {
        let site = Site::new(backend);
        let read_only = site.under(unsquashed().read_only(true));
        let nfs = read_only.client(transport);
        for change in Change::ALL {
            let files = Files::new(&site.client(), site.root, change);
            let status = nfs.exchange(&change.call(&nfs, &files)).status();
            assert_eq!(status, Err(Status::RoFs), "{change:?}");
            assert_eq!(nfs.names(files.dir).unwrap(), ["file", "subdir"]);
            assert_eq!(nfs.contents(files.file), Ok(Vec::new()));
            assert_eq!(nfs.commit(files.file, 0, 0).err(), None);
            assert_eq!(nfs.access(files.file, u32::MAX), Ok(access::READ));
            assert_eq!(nfs.access(files.dir, u32::MAX), Ok(access::READ | access::LOOKUP));
        }
    }
}

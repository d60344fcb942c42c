//! Exports inside exports. What needs a mount is in the guest's case `nested-mounts`.

use std::fs;
use std::path::Path;

use pacenfs::store::{LocalStore, MemoryStore};
use pacenfs::{Clients, Error, Export, Rule};
use pacenfs_xdr::nfs::Status;
use support::Transport::Tcp;
use support::{Account, Spy, TestServer, builder};

use crate::config_support::{Site, client_at};

fn directory(path: &str, dir: &Path, rule: Rule) -> Export {
    Export::new(path, LocalStore::open(dir).unwrap()).allow(Clients::local(), rule)
}

#[test]
fn the_library_refuses_an_inner_export_whose_rules_would_not_hold() {
    let scratch = tempfile::tempdir().unwrap();
    let (outer, inner) = (scratch.path(), &*scratch.path().join("inner"));
    fs::create_dir(inner).unwrap();
    let (writes, reads) = (Rule::default, || Rule::default().read_only(true));
    let server = TestServer::start(builder().export(directory("/outer", outer, writes())));
    let exports = server.exports();

    let added = exports.add(directory("/elsewhere", inner, reads()));
    assert!(matches!(added, Err(Error::InnerExport { .. })), "{added:?}");
    assert!(server.client(Tcp).mount("/elsewhere").is_err());

    let giving_more = vec![directory("/outer", outer, reads()), directory("/in", inner, writes())];
    exports.replace(giving_more).unwrap();

    exports.replace(vec![directory("/in", inner, reads())]).unwrap();
    let added = exports.add(directory("/outer", outer, writes()));
    assert!(matches!(added, Err(Error::InnerExport { .. })), "the outer one came last: {added:?}");
}

#[test]
fn the_librarys_clients_cannot_change_the_way_to_a_withheld_export() {
    let scratch = tempfile::tempdir().unwrap();
    let outer = &*scratch.path().canonicalize().unwrap();
    let rule = || Rule::default().squash(pacenfs::Squash::None);
    fs::create_dir(outer.join("above")).unwrap();
    let inner = Export::new("/inner", MemoryStore::new(4096)).allow(Clients::local(), rule());
    let inner = inner.withheld().checked_directory(outer.join("above/inner"));
    let server = TestServer::start(builder().export(directory("/o", outer, rule())).export(inner));
    let client = server.client(Tcp);
    let root = client.mount("/o").unwrap();
    let above = client.lookup(root, "above").unwrap();
    assert_eq!(client.symlink(above, "inner", "/etc"), Err(Status::Access));
    assert_eq!(client.rename(root.at("above"), root.at("moved")).err(), Some(Status::Access));
    client.mkdir(root, "inner").unwrap();
}

#[test]
fn only_a_store_that_knows_its_mounts_may_hide_them() {
    let (scratch, server) = (tempfile::tempdir().unwrap(), TestServer::of(MemoryStore::new(4096)));
    let add = |export: Export| {
        server.exports().add(export.allow(Clients::local(), Rule::default().hide_mounts(true)))
    };
    let added = add(Export::new("/memory", MemoryStore::new(4096)));
    assert!(matches!(added, Err(Error::HideMounts { .. })), "{added:?}");
    add(Export::new("/wrapped", Spy::new(LocalStore::open(scratch.path()).unwrap()))).unwrap();
}

#[test]
fn dot_dot_leads_from_a_nohide_export_into_the_one_above() {
    let lines = "$D/a 127.0.0.1(ro,insecure)\n\
                 $D/a/open -rw,insecure,nohide 127.0.0.1 127.0.0.2\n\
                 $D/a/closed 127.0.0.1(rw,insecure)";
    let site = Site::new(Account::current(), lines);
    site.add_directory("a/open");
    site.add_directory("a/closed");
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    let [outer, open, closed] =
        ["a", "a/open", "a/closed"].map(|name| client.mount(site.path(name)).unwrap());
    assert_eq!(client.lookup(open, ".."), Ok(outer));
    assert_eq!(client.create(outer, "file"), Err(Status::RoFs));
    assert_eq!(client.lookup(closed, ".."), Ok(closed));

    let stranger = client_at(2, &server, Tcp);
    assert_eq!(stranger.lookup(open, ".."), Ok(open), "the export above does not serve it");
}

//! A handle names one file for as long as that file is in the export, and nothing else ever.

use std::fs;

use pacenfs::store::MemoryStore;
use pacenfs::{Clients, Export};
use pacenfs_xdr::nfs::*;
use rustix::process::Signal;
use support::Transport::Tcp;
use support::{Account, Fh, Process, TestServer, builder, export, wait_until};

use crate::changes::{Change, Files};
use crate::site::{Backend, MEMORY_LIMIT, Site, everywhere, unsquashed};

#[test]
fn handles_survive_renames_of_the_file_and_of_its_parents() {
    everywhere(|nfs, root| {
        let outer = nfs.mkdir(root, "outer").unwrap();
        let inner = nfs.mkdir(outer, "inner").unwrap();
        let file = nfs.put(inner, "file", "data");
        for (from, to) in [
            (inner.at("file"), inner.at("renamed")),
            (root.at("outer"), root.at("renamed")),
            (outer.at("inner"), root.at("inner")),
            (inner.at("renamed"), outer.at("file")),
        ] {
            nfs.rename(from, to).unwrap();
            assert_eq!(nfs.contents(file).unwrap(), b"data");
        }
        assert_eq!(nfs.lookup(outer, "file"), Ok(file));
        assert_eq!(nfs.lookup(inner, ".."), Ok(root));
    });
}

#[test]
fn handles_survive_renames_on_the_disk_and_eviction_from_the_descriptor_cache() {
    let site = Site::new(Backend::Local);
    let nfs = site.client();
    let dir = nfs.mkdir(site.root, "dir").unwrap();
    let file = nfs.put(dir, "file", "data");
    fs::rename(site.path("dir"), site.path("moved")).unwrap();
    fs::rename(site.path("moved/file"), site.path("moved/renamed")).unwrap();
    fs::create_dir(site.path("dir")).and(fs::write(site.path("dir/file"), "impostor")).unwrap();
    for index in 0..EVICTING_FILES {
        fs::File::create(site.path(index.to_string())).unwrap();
        nfs.getattr(nfs.lookup(site.root, index.to_string()).unwrap()).unwrap();
    }
    assert_eq!(nfs.contents(file).unwrap(), b"data");
    assert_eq!(nfs.lookup(dir, "renamed"), Ok(file));
}

/// Twice the most descriptors that a local store caches.
const EVICTING_FILES: usize = 16_384;

#[test]
fn handles_and_exclusive_creates_outlive_a_server_but_the_write_verifier_does_not() {
    for (account, signal) in [Account::current(), Account::ordinary()]
        .into_iter()
        .flat_map(|account| [(account, Signal::TERM), (account, Signal::KILL)])
    {
        let export = account.temp_dir();
        let mut server = Process::serve(account, [export.path(), "--no-root-squash".as_ref()]);
        let (nfs, path) = (server.client(Tcp), export.path().to_str().unwrap());
        let root = nfs.mount(path).unwrap();
        let dir = nfs.mkdir(nfs.mkdir(root, "a").unwrap(), "b").unwrap();
        let [kept, moved, removed] = ["kept", "moved", "removed"].map(|it| nfs.put(dir, it, it));
        let exclusive = CreateHow::Exclusive { verifier: *b"verifier" };
        let locked = nfs.create_as(root, "lock", exclusive).unwrap();
        let (verifier, attr) = (nfs.commit(kept, 0, 0).unwrap().verifier, nfs.getattr(kept));

        server.signal(signal);
        server.wait();
        let on_disk = |name| export.path().join(name);
        fs::rename(on_disk("a/b/moved"), on_disk("a/elsewhere")).unwrap();
        fs::remove_file(on_disk("a/b/removed")).unwrap();
        fs::write(on_disk("a/b/removed"), "another file, perhaps with its inode").unwrap();
        let server = server.restart();

        let nfs = server.client(Tcp);
        assert_eq!(nfs.getattr(kept), attr);
        assert_eq!(nfs.contents(moved).unwrap(), b"moved");
        assert_eq!(nfs.getattr(removed), Err(Status::Stale));
        assert_eq!((nfs.mount(path), nfs.lookup(dir, "kept")), (Ok(root), Ok(kept)));
        assert_eq!(nfs.create_as(root, "lock", exclusive), Ok(locked));
        assert_ne!(nfs.write(kept, 0, "again").unwrap().verifier, verifier);
    }
}

#[test]
fn every_procedure_says_stale_once_the_file_is_gone_and_its_inode_is_reused() {
    everywhere(|nfs, root| {
        let files = Files::new(nfs, root, Change::Remove);
        let Files { dir, file, .. } = files;
        nfs.remove(dir, "file").and(nfs.rmdir(dir, "subdir")).unwrap();
        nfs.rmdir(root, "Remove").unwrap();
        let successors = Files::new(nfs, root, Change::Remove);
        assert!(successors.dir != dir && successors.file != file);

        let changes = Change::ALL.map(|change| nfs.exchange(&change.call(nfs, &files)).status());
        assert_eq!(changes, [Err(Status::Stale); 10]);
        let queries = [
            nfs.getattr(file).err(),
            nfs.lookup(dir, "file").err(),
            nfs.access(file, 1).err(),
            nfs.readlink(file).err(),
            nfs.read(file, 0, 1).err(),
            nfs.readdir(dir, Cookie(0), 4096).err(),
            nfs.readdirplus(dir, Cookie(0), 4096).err(),
            nfs.fsstat(file).err(),
            nfs.fsinfo(file).err(),
            nfs.status(&PathConfArgs { object: file.arg() }).err(),
            nfs.commit(file, 0, 0).err(),
        ];
        assert_eq!(queries, [Some(Status::Stale); 11]);
    });
}

#[test]
fn a_handle_with_any_bit_or_its_length_changed_names_nothing() {
    everywhere(|nfs, root| {
        let files = ["a", "b", "c"].map(|name| nfs.create(root, name).unwrap());
        let real = files[1].bytes();
        let flipped = (0..256).map(|bit| {
            let mut bytes = real.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        let resized = [0, 1, 24, 31, 33, 64].map(|len| [real, &[0; 32]].concat()[..len].to_vec());
        for forged in flipped.chain(resized).map(|bytes| Fh::new(&bytes)) {
            let refusal = nfs.getattr(forged);
            assert!(matches!(refusal, Err(Status::BadHandle | Status::Stale)), "{forged:?}");
        }
    });
}

#[test]
fn a_handle_works_only_in_its_own_export() {
    let second = Export::new("/second", MemoryStore::new(MEMORY_LIMIT));
    let exports = builder().export(export(MemoryStore::new(MEMORY_LIMIT)));
    let server = TestServer::start(exports.export(second.allow(Clients::local(), unsquashed())));
    let (nfs, first) = server.mounted(Tcp);
    let second = nfs.mount("/second").unwrap();
    let [one, other] =
        [(first, "one"), (second, "other")].map(|(dir, it)| nfs.put(dir, "file", it));
    assert_eq!([one, other].map(|file| nfs.contents(file).unwrap()), [&b"one"[..], b"other"]);
    assert_ne!(nfs.getattr(one).unwrap().fsid, nfs.getattr(other).unwrap().fsid);
    assert_eq!(nfs.rename(first.at("file"), second.at("new")), Err(Status::XDev));
    assert_eq!(nfs.link(one, second, "new"), Err(Status::XDev));

    let spliced = Fh::new(&[&other.bytes()[..8], &one.bytes()[8..]].concat());
    assert_eq!(nfs.getattr(spliced), Err(Status::BadHandle));
    assert_eq!(Site::new(Backend::Memory).client().getattr(one), Err(Status::Stale));
}

#[test]
fn a_directory_moved_out_of_the_export_goes_stale_until_it_is_back() {
    let site = Site::new(Backend::Local);
    let nfs = site.client();
    let dir = nfs.mkdir(site.root, "dir").unwrap();
    let file = nfs.put(dir, "file", "data");
    nfs.contents(file).unwrap();
    fs::rename(site.path("dir"), site.path("../outside")).unwrap();
    std::os::unix::fs::symlink("../outside", site.path("dir")).unwrap();

    assert!(nfs.lookup(dir, "..").ok().is_none_or(|parent| parent == site.root));
    wait_until("both handles are stale", || {
        (nfs.names(dir).err(), nfs.contents(file).err())
            == (Some(Status::Stale), Some(Status::Stale))
    });
    assert_eq!(nfs.create(dir, "new"), Err(Status::Stale));
    assert_eq!(nfs.write(file, 0, "evil"), Err(Status::Stale));

    fs::rename(site.path("../outside"), site.path("back")).unwrap();
    assert_eq!(nfs.lookup(site.root, "back"), Ok(dir));
    assert_eq!(nfs.lookup(dir, "file"), Ok(file));
    assert_eq!(nfs.contents(file).unwrap(), b"data");
}

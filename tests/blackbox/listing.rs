//! READDIR and READDIRPLUS.

use std::collections::BTreeSet;

use pacenfs::store::{
    self, Caller, DirEntry, DirPage, FileId, Listing, LocalStore, MemoryStore, Name, Store,
    Wrapper, async_trait,
};
use pacenfs::{Clients, Export, Rule, Squash};
use pacenfs_xdr::Encode;
use pacenfs_xdr::nfs::*;
use support::{Client, EXPORT, Fh, Listed, Op, TestServer, Transport, builder};

use crate::site::{Backend, Site, everywhere, spied_on};

type List = fn(&Client, Fh, Cookie, u32) -> Result<(Vec<Listed>, bool), Status>;

const BOTH: [List; 2] = [Client::readdir, Client::readdirplus];

/// Adds `count` names of many lengths, and returns them with the dots.
fn fill(nfs: &Client, dir: Fh, count: usize) -> BTreeSet<Vec<u8>> {
    let names: Vec<_> = (0..count).map(|at| format!("{at}{}", "x".repeat(at % 23))).collect();
    for name in &names {
        nfs.create(dir, name).unwrap();
    }
    names.into_iter().chain([".".into(), "..".into()]).map(String::into_bytes).collect()
}

/// Lists all of `dir` in small pages, calling `between` after each but the last.
fn pages(nfs: &Client, dir: Fh, list: List, mut between: impl FnMut(&[Listed])) -> Vec<Listed> {
    let mut all: Vec<Listed> = Vec::new();
    loop {
        let cookie = all.last().map_or(Cookie(0), |last| last.cookie);
        let (page, eof) = list(nfs, dir, cookie, 700).unwrap();
        all.extend_from_slice(&page);
        if eof {
            return all;
        }
        assert!(!page.is_empty() && all.len() < 2000, "the listing never ends");
        between(&page);
    }
}

fn sorted_names(entries: &[Listed]) -> Vec<Vec<u8>> {
    let mut names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    names.sort();
    names
}

#[test]
fn every_entry_comes_once_with_the_dots_and_agrees_with_lookup() {
    everywhere(|nfs, root| {
        let dir = nfs.mkdir(root, "dir").unwrap();
        let names = Vec::from_iter(fill(nfs, dir, 40));
        let [plain, plus] = BOTH.map(|list| pages(nfs, dir, list, |_| {}));
        assert_eq!([sorted_names(&plain), sorted_names(&plus)], [&names[..]; 2]);
        for (plain, plus) in plain.into_iter().zip(plus) {
            let handle = nfs.lookup(dir, &plain.name).unwrap();
            let attr = nfs.getattr(handle).unwrap();
            assert_eq!((plain.fileid, plus.fileid), (attr.fileid, attr.fileid));
            assert_eq!(plus.handle, Some(handle));
            assert_eq!(plus.attr.map(|sent| Attr { atime: attr.atime, ..sent }), Some(attr));
        }
    });
}

#[test]
fn the_roots_parent_is_listed_as_the_root() {
    everywhere(|nfs, root| {
        let (entries, eof) = nfs.readdirplus(root, Cookie(0), 4096).unwrap();
        let seen: Vec<_> = entries.iter().map(|entry| (entry.fileid, entry.handle)).collect();
        assert_eq!(seen, [(nfs.getattr(root).unwrap().fileid, Some(root)); 2]);
        assert!(eof);
    });
}

#[test]
fn a_listing_resumes_from_any_cookie_whatever_the_verifier() {
    everywhere(|nfs, root| {
        fill(nfs, root, 10);
        let all = nfs.readdir(root, Cookie(0), 4096).unwrap().0;
        for (index, &Listed { cookie, .. }) in all.iter().enumerate() {
            let args = ReadDirArgs { dir: root.arg(), cookie, verifier: *b"whatever", count: 4096 };
            nfs.ask(&args, |results| {
                let ReadDirOk { entries, eof, .. } = results.unwrap();
                assert!(eof && entries.iter().map(Listed::from).eq(all[index + 1..].to_vec()));
            });
        }
        for cookie in [3, 12_345, i64::MAX as u64, 1 << 63, u64::MAX].map(Cookie) {
            assert_eq!(
                BOTH.map(|list| list(nfs, root, cookie, 4096).err()),
                [None; 2],
                "{cookie:?}"
            );
        }
    });
}

#[test]
fn changes_between_pages_neither_repeat_nor_skip_the_other_entries() {
    everywhere(|nfs, root| {
        for (index, list) in BOTH.into_iter().enumerate() {
            let dir = nfs.mkdir(root, index.to_string()).unwrap();
            let (original, mut added) = (fill(nfs, dir, 60), 0);
            let listed = pages(nfs, dir, list, |page| {
                for entry in page.iter().filter(|entry| !entry.name.starts_with(b".")) {
                    nfs.remove(dir, &entry.name).unwrap();
                }
                added += 1;
                nfs.create(dir, format!("new {added}")).unwrap();
            });
            let mut names = sorted_names(&listed);
            assert!(names.windows(2).all(|pair| pair[0] != pair[1]));
            names.retain(|name| !name.starts_with(b"new"));
            assert_eq!(names, Vec::from_iter(original));
        }
    });
}

#[test]
fn replies_keep_within_both_limits_and_use_most_of_the_room() {
    everywhere(|nfs, root| {
        fill(nfs, root, 80);
        let (dir, cookie, verifier) = (root.arg(), Cookie(0), [0; 8]);
        for count in (400..1600).step_by(37) {
            let fitting = count as usize / 3..=count as usize;
            let plus = |dir_count, max_count| {
                nfs.call(&ReadDirPlusArgs { dir, cookie, verifier, dir_count, max_count })
            };
            for reply in
                [nfs.call(&ReadDirArgs { dir, cookie, verifier, count }), plus(1 << 20, count)]
            {
                assert!(
                    fitting.contains(&reply.body().len()),
                    "{} for {count}",
                    reply.body().len()
                );
            }
            let reply = plus(count, 1 << 20);
            let entries = reply.results::<ReadDirPlusArgs>().unwrap().entries;
            let names_len = entries.iter().map(|plus| plus.entry.encoded_len()).sum();
            assert!(fitting.contains(&names_len), "{names_len} for a dircount of {count}");
        }
    });
}

#[test]
fn a_listing_needs_a_directory_and_room_for_an_entry() {
    everywhere(|nfs, root| {
        let (file, link) =
            (nfs.create(root, "file").unwrap(), nfs.symlink(root, "l", ".").unwrap());
        for (dir, count, status) in [
            (root, 0, Status::TooSmall),
            (root, 110, Status::TooSmall),
            (file, 4096, Status::NotDir),
            (link, 4096, Status::NotDir),
        ] {
            assert_eq!(BOTH.map(|list| list(nfs, dir, Cookie(0), count).err()), [Some(status); 2]);
        }
    });
}

#[test]
fn a_listing_too_large_for_the_transport_is_cut_to_fit() {
    spied_on(|server, _, transport| {
        let (nfs, root) = server.mounted(transport);
        fill(&nfs, root, 600);
        let (page, eof) = nfs.readdirplus(root, Cookie(0), u32::MAX).unwrap();
        assert_eq!(eof, transport == support::Transport::Tcp, "{} entries", page.len());
    });
}

#[test]
fn each_page_costs_one_question_to_the_store() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        fill(&nfs, root, 200);
        for list in BOTH {
            spy.take_events();
            let mut count = 1;
            pages(&nfs, root, list, |_| count += 1);
            assert!((10..=count).contains(&spy.count(Op::ReadDir)));
        }
    });
}

/// So a page costs the same wherever it starts, and a cookie outlives the server.
#[test]
fn cookies_are_the_file_systems_own_offsets() {
    if support::IS_PORTABLE {
        return;
    }
    let site = Site::new(Backend::Local);
    let nfs = site.client();
    fill(&nfs, site.root, 30);
    let listed = pages(&nfs, site.root, Client::readdir, |_| {});
    let on_disk = rustix::fs::Dir::new(std::fs::File::open(site.path("")).unwrap()).unwrap();
    // Offsets of 2 and below are moved aside for the dots.
    for entry in on_disk.map(Result::unwrap).filter(|entry| entry.offset() > 2) {
        let name = entry.file_name().to_bytes();
        let cookie = listed.iter().find(|listed| listed.name == name).unwrap().cookie;
        assert!(name.starts_with(b".") || cookie == Cookie(entry.offset() as u64), "{entry:?}");
    }
}

fn with_short_ids(store: impl Store) -> TestServer {
    let rule = Rule::default().squash(Squash::None).short_ids(true);
    TestServer::start(builder().export(Export::new(EXPORT, store).allow(Clients::local(), rule)))
}

#[test]
fn with_short_ids_a_listing_has_32_bits_and_goes_on_from_any_entry_even_if_that_is_gone() {
    let dir = tempfile::tempdir().unwrap();
    let local = with_short_ids(LocalStore::open(dir.path()).unwrap());
    for server in [local, with_short_ids(MemoryStore::new(1 << 20))] {
        let (nfs, root) = server.mounted(Transport::Tcp);
        let names = Vec::from_iter(fill(&nfs, root, 60));
        let all = pages(&nfs, root, Client::readdir, |_| {});
        assert_eq!(sorted_names(&all), names);
        assert!(all.iter().all(|it| it.cookie.0 < 1 << 31 && it.fileid < 1 << 32));
        // As Linux does for a program that removes each name that it reads.
        for pair in all[2..].windows(2) {
            nfs.remove(root, &pair[0].name).unwrap();
            assert_eq!(nfs.readdir(root, pair[0].cookie, 700).unwrap().0[0].name, pair[1].name);
        }
    }
}

/// Lists 100 names, of which each three have hashes that differ only in their lower bits.
struct Clashing(LocalStore);

#[async_trait]
impl Wrapper for Clashing {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn read_dir(&self, _: &Caller, _: FileId, listing: Listing) -> store::Result<DirPage> {
        let entry = |at: u64| {
            let name = Name::new(at.to_string().as_bytes()).unwrap();
            DirEntry::new(name, at << 32, store::Cookie((at / 3) << 40 | at))
        };
        let mut rest = (3..103).map(entry).filter(|entry| entry.cookie > listing.after);
        let entries = Vec::from_iter(rest.by_ref().take(listing.limit));
        Ok(DirPage::new(entries, rest.next().is_none()))
    }
}

#[test]
fn names_that_share_a_short_cookie_are_all_listed() {
    let dir = tempfile::tempdir().unwrap();
    let server = with_short_ids(Clashing(LocalStore::open(dir.path()).unwrap()));
    let (nfs, root) = server.mounted(Transport::Tcp);
    let all = pages(&nfs, root, Client::readdir, |_| {});
    assert!(all.iter().all(|it| it.cookie.0 < 1 << 31 && it.fileid < 1 << 32));
    let names = all[2..].iter().map(|it| it.name.escape_ascii().to_string());
    assert_eq!(Vec::from_iter(names), Vec::from_iter((3..103).map(|at| at.to_string())));
}

//! LOOKUP, REMOVE, RMDIR, RENAME and LINK, and what a name may be.

use pacenfs_xdr::nfs::Status;

use crate::creation::MAKERS;
use crate::site::everywhere;

#[test]
fn lookup_knows_the_dots_and_stops_at_the_root() {
    everywhere(|nfs, root| {
        let dir = nfs.mkdir(root, "dir").unwrap();
        let (inner, file) = (nfs.mkdir(dir, "inner").unwrap(), nfs.create(dir, "file").unwrap());
        let link = nfs.symlink(root, "link", "dir").unwrap();
        for (from, name, expected) in [
            (dir, ".", Ok(dir)),
            (inner, "..", Ok(dir)),
            (dir, "..", Ok(root)),
            (root, "..", Ok(root)),
            (root, "link", Ok(link)),
            (dir, "FILE", Err(Status::NoEnt)),
            (file, ".", Err(Status::NotDir)),
            (link, "file", Err(Status::NotDir)),
        ] {
            assert_eq!(nfs.lookup(from, name), expected, "{name}");
        }
    });
}

#[test]
fn names_are_bytes() {
    let (composed, decomposed) = ("\u{e9}".as_bytes(), "e\u{301}".as_bytes());
    let names = [
        &b"\xff\xfe"[..],
        b"\xff\xfd",
        b" a\n\\",
        b"...",
        b"-",
        composed,
        decomposed,
        &[b'n'; 255],
    ];
    everywhere(|nfs, root| {
        let files = names.map(|name| nfs.create(root, name));
        assert_eq!(names.map(|name| Ok(nfs.lookup(root, name).unwrap())), files);
        let mut expected = names.map(|name| name.escape_ascii().to_string());
        expected.sort();
        assert_eq!(nfs.names(root).unwrap(), expected);
        names.into_iter().try_for_each(|name| nfs.remove(root, name)).unwrap();
    });
}

#[test]
fn no_procedure_takes_a_name_that_is_not_one_component() {
    everywhere(|nfs, root| {
        let (dir, file) = (nfs.mkdir(root, "dir").unwrap(), nfs.create(root, "file").unwrap());
        nfs.create(dir, "inner").unwrap();
        let too_long = "n".repeat(256);
        let inval = ["", "dir/inner", "dir/new", "dir/", "../new", "../export", "file\0x", "new\0"];
        let cases = inval.map(|name| (name, Status::Inval));
        for (name, status) in cases.into_iter().chain([(&*too_long, Status::NameTooLong)]) {
            let made = MAKERS.map(|(_, make)| make(nfs, root, name.as_bytes()).map(drop));
            let others = [
                nfs.lookup(root, name).map(drop),
                nfs.remove(root, name),
                nfs.rmdir(root, name),
                nfs.link(file, root, name),
                nfs.rename(root.at(name), root.at("new")),
                nfs.rename(root.at("file"), root.at(name)),
            ];
            assert_eq!((made, others), ([Err(status); 5], [Err(status); 6]), "{name:?}");
        }
        assert_eq!(nfs.names(root).unwrap(), ["dir", "file"]);
        assert_eq!(nfs.names(dir).unwrap(), ["inner"]);
    });
}

#[test]
fn the_dots_cannot_be_made_moved_or_removed() {
    everywhere(|nfs, root| {
        let (dir, file) = (nfs.mkdir(root, "dir").unwrap(), nfs.create(root, "file").unwrap());
        for (at, dots) in [(root, "."), (root, ".."), (dir, "."), (dir, "..")] {
            for (_, make) in MAKERS {
                assert_eq!(make(nfs, at, dots.as_bytes()), Err(Status::Exist));
            }
            assert_eq!(nfs.link(file, at, dots), Err(Status::Exist));
            assert_eq!(nfs.remove(at, dots), Err(Status::Inval));
            assert_eq!(nfs.rmdir(at, dots), Err(Status::Inval));
            assert_eq!(nfs.rename(at.at(dots), root.at("new")), Err(Status::Inval));
            assert_eq!(nfs.rename(root.at("file"), at.at(dots)), Err(Status::Inval));
        }
        assert_eq!(nfs.names(root).unwrap(), ["dir", "file"]);
    });
}

#[test]
fn remove_and_rmdir_each_take_only_their_own_kind() {
    everywhere(|nfs, root| {
        let target = nfs.mkdir(root, "target").unwrap();
        for (kind, make) in MAKERS {
            let made = make(nfs, root, b"name").unwrap();
            if kind == pacenfs_xdr::nfs::FileType::Directory {
                nfs.create(made, "inner").unwrap();
                assert_eq!(nfs.rmdir(root, "name"), Err(Status::NotEmpty));
                nfs.remove(made, "inner").unwrap();
                assert_eq!(nfs.remove(root, "name"), Err(Status::IsDir));
                assert_eq!(nfs.rmdir(root, "name"), Ok(()));
            } else {
                assert_eq!(nfs.remove(made, "inner"), Err(Status::NotDir));
                assert_eq!(nfs.rmdir(root, "name"), Err(Status::NotDir));
                assert_eq!(nfs.remove(root, "name"), Ok(()));
            }
            assert_eq!(
                [nfs.remove(root, "name"), nfs.rmdir(root, "name")],
                [Err(Status::NoEnt); 2]
            );
            assert_eq!(nfs.getattr(made), Err(Status::Stale), "{kind:?}");
        }
        assert_eq!(nfs.lookup(root, "target"), Ok(target));
    });
}

#[test]
fn rename_replaces_a_file_or_an_empty_directory() {
    everywhere(|nfs, root| {
        let other = nfs.mkdir(root, "other").unwrap();
        for (kind, make) in MAKERS {
            let name = format!("{kind:?}");
            let [moved, replaced] =
                [root, other].map(|dir| make(nfs, dir, name.as_bytes()).unwrap());
            nfs.rename(root.at(&name), other.at(&name)).unwrap();
            assert_eq!(nfs.lookup(root, &name), Err(Status::NoEnt));
            assert_eq!(nfs.lookup(other, &name), Ok(moved));
            assert_eq!(nfs.getattr(replaced), Err(Status::Stale), "{kind:?}");
        }
        assert_eq!(nfs.lookup(nfs.lookup(other, "Directory").unwrap(), ".."), Ok(other));
    });
}

#[test]
fn rename_refuses_what_posix_refuses_and_ignores_two_names_of_one_file() {
    everywhere(|nfs, root| {
        let (file, full) = (nfs.create(root, "file").unwrap(), nfs.mkdir(root, "full").unwrap());
        let inner = nfs.mkdir(full, "inner").unwrap();
        nfs.mkdir(root, "empty").unwrap();
        nfs.link(file, root, "twin").unwrap();
        for (from, to, expected) in [
            (root.at("missing"), root.at("new"), Err(Status::NoEnt)),
            (root.at("file"), root.at("empty"), Err(Status::IsDir)),
            (root.at("empty"), root.at("file"), Err(Status::NotDir)),
            (root.at("empty"), root.at("full"), Err(Status::NotEmpty)),
            (root.at("full"), full.at("new"), Err(Status::Inval)),
            (root.at("full"), inner.at("new"), Err(Status::Inval)),
            (root.at("twin"), file.at("new"), Err(Status::NotDir)),
            (file.at("x"), root.at("new"), Err(Status::NotDir)),
            (root.at("file"), root.at("file"), Ok(())),
            (root.at("file"), root.at("twin"), Ok(())),
        ] {
            assert_eq!(nfs.rename(from, to), expected, "{from:?} to {to:?}");
        }
        assert_eq!(nfs.names(root).unwrap(), ["empty", "file", "full", "twin"]);
    });
}

#[test]
fn a_linked_file_has_one_handle_and_lives_until_its_last_name_goes() {
    everywhere(|nfs, root| {
        let (file, dir) = (nfs.put(root, "first", "data"), nfs.mkdir(root, "dir").unwrap());
        let links = || nfs.getattr(file).map(|attr| attr.nlink);
        nfs.link(file, dir, "second").unwrap();
        assert_eq!((nfs.lookup(dir, "second"), links()), (Ok(file), Ok(2)));
        nfs.link(file, root, "third").and(nfs.remove(root, "third")).unwrap();
        nfs.remove(root, "first").unwrap();
        assert_eq!((nfs.contents(file), links()), (Ok(b"data".to_vec()), Ok(1)));
        nfs.remove(dir, "second").unwrap();
        assert_eq!(links(), Err(Status::Stale));
    });
}

#[test]
fn link_refuses_directories_and_taken_names_and_never_follows_a_symlink() {
    everywhere(|nfs, root| {
        let (file, dir) = (nfs.create(root, "file").unwrap(), nfs.mkdir(root, "dir").unwrap());
        assert_eq!(nfs.link(dir, root, "new"), Err(Status::IsDir));
        assert_eq!(nfs.link(file, root, "dir"), Err(Status::Exist));
        assert_eq!(nfs.link(file, file, "new"), Err(Status::NotDir));
        let symlink = nfs.symlink(root, "symlink", "file").unwrap();
        nfs.link(symlink, root, "new").unwrap();
        assert_eq!(nfs.lookup(root, "new"), Ok(symlink));
        assert_eq!(nfs.getattr(file).unwrap().nlink, 1);
    });
}

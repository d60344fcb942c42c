//! CREATE, MKDIR, SYMLINK, MKNOD and READLINK.

use pacenfs_xdr::nfs::*;
use support::{Client, Fh, mode, size};

use crate::site::{LONG_AGO, backdate, everywhere, times};

type Make = fn(&Client, Fh, &[u8]) -> Result<Fh, Status>;

/// Each way to make a file, and the kind that it makes.
pub const MAKERS: [(FileType, Make); 5] = [
    (FileType::Regular, |nfs, dir, name| nfs.create(dir, name)),
    (FileType::Directory, |nfs, dir, name| nfs.mkdir(dir, name)),
    (FileType::Symlink, |nfs, dir, name| nfs.symlink(dir, name, "target")),
    (FileType::Fifo, |nfs, dir, name| nfs.mknod(dir, name, Node::Fifo { attr: mode(0o644) })),
    (FileType::Socket, |nfs, dir, name| nfs.mknod(dir, name, Node::Socket { attr: mode(0o644) })),
];

#[test]
fn each_kind_is_made_once_and_only_in_a_directory() {
    everywhere(|nfs, root| {
        for (kind, make) in MAKERS {
            let name = format!("{kind:?}").into_bytes();
            let made = make(nfs, root, &name).unwrap();
            assert_eq!(nfs.getattr(made).unwrap().kind, kind);
            for (_, make_again) in MAKERS {
                assert_eq!(make_again(nfs, root, &name), Err(Status::Exist), "over {kind:?}");
                if kind != FileType::Directory {
                    assert_eq!(make_again(nfs, made, b"x"), Err(Status::NotDir), "in {kind:?}");
                }
            }
            assert_eq!(nfs.lookup(root, &name), Ok(made));
        }
    });
}

#[test]
fn a_new_file_has_the_attributes_asked_for_with_no_umask() {
    everywhere(|nfs, root| {
        let attr = SetAttr { mode: Some(0o777), ..times(LONG_AGO, LONG_AGO) };
        let how = CreateHow::Guarded { attr: SetAttr { size: Some(7), ..attr } };
        let replies = [
            nfs.call(&CreateArgs { at: root.at("file"), how }),
            nfs.call(&MkDirArgs { at: root.at("dir"), attr }),
            nfs.call(&MkNodArgs { at: root.at("fifo"), what: Node::Fifo { attr } }),
        ];
        for reply in replies {
            let made = reply.results::<CreateArgs>().unwrap();
            let attr = nfs.getattr(Fh::new(made.object.unwrap().0)).unwrap();
            assert_eq!(made.attr, Some(attr));
            assert_eq!((attr.mode, attr.atime, attr.mtime), (0o777, LONG_AGO, LONG_AGO));
        }
        assert_eq!(nfs.contents(nfs.lookup(root, "file").unwrap()).unwrap(), [0; 7]);
    });
}

#[test]
fn an_unchecked_create_truncates_only_when_asked() {
    everywhere(|nfs, root| {
        let create = |attr| nfs.create_as(root, "file", CreateHow::Unchecked { attr });
        let file = create(mode(0o640)).unwrap();
        nfs.write(file, 0, "data").unwrap();
        let before = backdate(nfs, file);
        assert_eq!(create(mode(0o600)), Ok(file));
        assert_eq!(nfs.getattr(file), Ok(before));
        assert_eq!(create(size(0)), Ok(file));
        assert_eq!(nfs.getattr(file).map(|attr| (attr.size, attr.mode)), Ok((0, 0o640)));
    });
}

#[test]
fn an_unchecked_create_never_follows_a_link_or_opens_anything_else() {
    everywhere(|nfs, root| {
        let target = nfs.put(root, "target", "data");
        for (kind, make) in &MAKERS[1..] {
            let name = format!("{kind:?}");
            make(nfs, root, name.as_bytes()).unwrap();
            let how = CreateHow::Unchecked { attr: size(0) };
            assert_eq!(nfs.create_as(root, name, how), Err(Status::Exist), "{kind:?}");
        }
        assert_eq!(nfs.contents(target).unwrap(), b"data");
    });
}

#[test]
fn an_exclusive_create_succeeds_again_only_with_its_own_verifier() {
    everywhere(|nfs, root| {
        for verifier in [[0; 8], [0xff; 8], *b"verifier"] {
            let name = format!("{verifier:?}");
            let create = |verifier| nfs.create_as(root, &name, CreateHow::Exclusive { verifier });
            let file = create(verifier).unwrap();
            for bit in [0, 7, 31, 32, 39, 63] {
                let other = (u64::from_be_bytes(verifier) ^ 1 << bit).to_be_bytes();
                assert_eq!(create(other), Err(Status::Exist), "{verifier:?}, bit {bit}");
            }
            assert_eq!(create(verifier), Ok(file));

            backdate(nfs, file);
            assert_eq!(create(verifier), Err(Status::Exist), "the client has set its attributes");
        }
    });
}

#[test]
fn mknod_refuses_the_kinds_that_have_their_own_procedures() {
    everywhere(|nfs, root| {
        for what in [Node::Regular, Node::Directory, Node::Symlink] {
            assert_eq!(nfs.mknod(root, "node", what), Err(Status::BadType));
        }
        assert!(nfs.names(root).unwrap().is_empty());
    });
}

#[test]
fn a_link_keeps_its_target_byte_for_byte() {
    everywhere(|nfs, root| {
        let targets = [&b"a"[..], b"/no/such/file", b"..//./x/", b"\xff\xfe \n", &[b'x'; 1023]];
        for (index, target) in targets.into_iter().enumerate() {
            let link = nfs.symlink(root, index.to_string(), target).unwrap();
            assert_eq!(nfs.readlink(link).unwrap(), target);
            assert_eq!(nfs.getattr(link).unwrap().size, target.len() as u64);
        }
        for (target, status) in [
            (&b""[..], Status::Inval),
            (b"a\0b", Status::Inval),
            (&[b'x'; 4096], Status::NameTooLong),
        ] {
            assert_eq!(nfs.symlink(root, "refused", target), Err(status));
        }
        for not_a_link in [root, nfs.create(root, "file").unwrap()] {
            assert_eq!(nfs.readlink(not_a_link), Err(Status::Inval));
        }
    });
}

#[test]
fn setting_a_links_attributes_leaves_its_target_alone() {
    everywhere(|nfs, root| {
        let (file, link) = (nfs.put(root, "file", "data"), nfs.symlink(root, "l", "file").unwrap());
        let before = nfs.getattr(file);
        for attr in [mode(0o600), SetAttr { uid: Some(7), gid: Some(8), ..SetAttr::default() }] {
            nfs.setattr(link, attr).unwrap();
        }
        assert_eq!(backdate(nfs, link).mtime, LONG_AGO);
        assert_eq!(nfs.getattr(file), before);
    });
}

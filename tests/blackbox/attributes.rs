//! GETATTR, SETATTR, FSSTAT, FSINFO and PATHCONF, and the attributes in other replies.

use std::time::{SystemTime, UNIX_EPOCH};

use pacenfs_xdr::nfs::*;
use support::{Op, Transport, mode, size};

use crate::site::{LONG_AGO, backdate, everywhere, spied_on, times, wcc};

#[track_caller]
fn assert_recent(time: Time) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert!(now.abs_diff(time.seconds.into()) < 600, "{time:?} is not near {now}");
}

#[test]
fn getattr_describes_a_new_file() {
    everywhere(|nfs, root| {
        let (file, dir) = (nfs.put(root, "file", [1; 5000]), nfs.getattr(root).unwrap());
        let attr = nfs.getattr(file).unwrap();
        assert_eq!(
            (attr.kind, attr.mode, attr.nlink, attr.size, attr.fsid),
            (FileType::Regular, 0o644, 1, 5000, dir.fsid)
        );
        assert_ne!(attr.fileid, dir.fileid);
        [attr.atime, attr.mtime, attr.ctime].into_iter().for_each(assert_recent);
    });
}

#[test]
fn setattr_changes_only_what_it_names() {
    everywhere(|nfs, root| {
        let file = nfs.put(root, "file", "data");
        let before = backdate(nfs, file);
        for bits in [0, 0o4755, 0o1777, 0o600] {
            let after = nfs.setattr(file, mode(bits)).unwrap().after.unwrap();
            assert_eq!(after, Attr { mode: bits, ctime: after.ctime, ..before });
        }
        let with_type_bits = nfs.setattr(file, mode(0o040_640)).unwrap().after.unwrap();
        assert_eq!((with_type_bits.kind, with_type_bits.mode), (FileType::Regular, 0o640));
        assert_eq!(nfs.setattr(file, SetAttr::default()).unwrap().after, Some(with_type_bits));
    });
}

#[test]
fn times_keep_their_nanoseconds_and_reach_past_2038() {
    let late = Time { seconds: 4_000_000_000, nanoseconds: 999_999_999 };
    everywhere(|nfs, root| {
        for object in [nfs.create(root, "file").unwrap(), nfs.mkdir(root, "dir").unwrap()] {
            nfs.setattr(object, times(LONG_AGO, late)).unwrap();
            let attr = nfs.getattr(object).unwrap();
            assert_eq!((attr.atime, attr.mtime), (LONG_AGO, late));

            nfs.setattr(object, SetAttr { mtime: SetTime::Server, ..SetAttr::default() }).unwrap();
            let attr = nfs.getattr(object).unwrap();
            assert_eq!(attr.atime, LONG_AGO);
            assert_recent(attr.mtime);
        }
    });
}

#[test]
fn a_new_size_cuts_or_adds_zeros_and_sets_the_time() {
    everywhere(|nfs, root| {
        let file = nfs.put(root, "file", "abcdef");
        backdate(nfs, file);
        assert_recent(nfs.setattr(file, size(2)).unwrap().after.unwrap().mtime);
        let attr = SetAttr { size: Some(5), ..times(LONG_AGO, LONG_AGO) };
        assert_eq!(nfs.setattr(file, attr).unwrap().after.unwrap().mtime, LONG_AGO);
        assert_eq!(nfs.contents(file).unwrap(), b"ab\0\0\0");
    });
}

#[test]
fn impossible_attributes_are_refused_whole() {
    everywhere(|nfs, root| {
        let (file, link) = (nfs.put(root, "file", "data"), nfs.symlink(root, "l", "file").unwrap());
        let before = nfs.getattr(file);
        let bad_time = Time { seconds: 1, nanoseconds: 1_000_000_000 };
        for (object, attr, status) in [
            (file, size(u64::MAX), Status::FBig),
            (file, times(LONG_AGO, bad_time), Status::Inval),
            (root, size(0), Status::IsDir),
            (link, size(0), Status::Inval),
        ] {
            let attr = SetAttr { mode: Some(0o700), ..attr };
            assert_eq!(nfs.setattr(object, attr), Err(status), "{attr:?}");
        }
        assert_eq!(nfs.getattr(file), before);
    });
}

#[test]
fn a_guarded_setattr_needs_the_exact_ctime() {
    everywhere(|nfs, root| {
        let file = nfs.put(root, "file", "data");
        let before = nfs.getattr(file).unwrap();
        let truncate = |ctime| {
            nfs.ask(&SetAttrArgs { object: file.arg(), attr: size(0), guard: Some(ctime) }, |r| {
                r.map_err(|failure| (failure.status, failure.body.after.map(|attr| attr.size)))
            })
        };
        let Time { seconds, nanoseconds } = before.ctime;
        for wrong in [
            Time { seconds: seconds - 1, nanoseconds },
            Time { seconds, nanoseconds: nanoseconds ^ 1 },
        ] {
            assert_eq!(truncate(wrong), Err((Status::NotSync, Some(4))));
        }
        let changed = truncate(before.ctime).unwrap();
        assert_eq!(changed, wcc(before, nfs.getattr(file).unwrap()));
        assert_eq!(changed.after.unwrap().size, 0);
    });
}

#[test]
fn every_change_reports_the_true_attributes_before_and_after() {
    everywhere(|nfs, root| {
        let (file, other) = (nfs.create(root, "file").unwrap(), nfs.mkdir(root, "other").unwrap());
        let (attr, how) = (mode(0o700), CreateHow::Guarded { attr: mode(0o600) });
        let made = |results: Result<Created<'_>, _>| results.unwrap().dir_wcc;
        let moved = |from, to| nfs.ask(&RenameArgs { from, to }, |results| results.unwrap());
        let symlink = SymlinkArgs { at: root.at("l"), attr, target: b"a" };
        let link = LinkArgs { file: file.arg(), at: root.at("h") };
        let changes: [(_, &dyn Fn() -> Wcc); 11] = [
            (file, &|| nfs.write(file, 0, "data").unwrap().wcc),
            (file, &|| nfs.setattr(file, size(1)).unwrap()),
            (root, &|| nfs.ask(&CreateArgs { at: root.at("a"), how }, made)),
            (root, &|| nfs.ask(&MkDirArgs { at: root.at("d"), attr }, made)),
            (root, &|| nfs.ask(&symlink, made)),
            (root, &|| nfs.ask(&MkNodArgs { at: root.at("p"), what: Node::Fifo { attr } }, made)),
            (root, &|| nfs.ask(&link, |results| results.unwrap().dir_wcc)),
            (root, &|| moved(root.at("a"), other.at("a")).from_dir_wcc),
            (other, &|| moved(root.at("l"), other.at("l")).to_dir_wcc),
            (root, &|| nfs.ask(&RemoveArgs { what: root.at("h") }, |results| results.unwrap())),
            (root, &|| nfs.ask(&RmDirArgs { what: root.at("d") }, |results| results.unwrap())),
        ];
        for (index, (object, change)) in changes.into_iter().enumerate() {
            let (before, reported) = (backdate(nfs, object), change());
            let after = nfs.getattr(object).unwrap();
            assert_eq!(reported, wcc(before, after), "change {index}");
            assert_recent(after.mtime);
        }
    });
}

/// A client that finds its cached attributes in `before` would miss the other change.
#[test]
fn attributes_from_before_another_clients_change_are_not_sent_as_before() {
    spied_on(|server, spy, transport| {
        let ((slow, root), other) = (server.mounted(transport), server.client(transport));
        let file = slow.create(root, "file").unwrap();
        let gate = spy.hold_first(1, Op::SetAttributes);
        let call = slow.start(&SetAttrArgs { object: file.arg(), attr: mode(0o600), guard: None });
        gate.wait_for(1);
        other.write(file, 0, "data").unwrap();
        gate.release();
        let wcc = slow.reply_to(&call).results::<SetAttrArgs>().unwrap();
        assert!(wcc.before.is_none_or(|before| before.size == 4), "{wcc:?}");
        assert_eq!(wcc.after, other.getattr(file).ok());
    });
}

#[test]
fn replies_carry_attributes_whether_or_not_the_call_succeeds() {
    everywhere(|nfs, root| {
        let (file, link) = (nfs.put(root, "file", "data"), nfs.symlink(root, "l", "file").unwrap());
        let check = |object, sent: Option<Attr>| assert_eq!(sent, nfs.getattr(object).ok());
        let found = nfs.ask(&LookupArgs { what: root.at("file") }, |results| {
            results.map(|found| (found.attr, found.dir_attr)).unwrap()
        });
        check(file, found.0);
        check(root, found.1);
        check(root, nfs.ask(&LookupArgs { what: root.at("no") }, |r| r.unwrap_err().body));
        check(root, nfs.ask(&RemoveArgs { what: root.at("no") }, |r| r.unwrap_err().body.after));
        check(file, nfs.ask(&AccessArgs { object: file.arg(), access: 1 }, |r| r.unwrap().attr));
        check(file, nfs.commit(file, 0, 0).unwrap().wcc.after);
        check(root, nfs.fsstat(root).unwrap().attr);
        check(root, nfs.fsinfo(root).unwrap().attr);
        let linked = LinkArgs { file: file.arg(), at: root.at("second") };
        check(file, nfs.ask(&linked, |results| results.unwrap().attr));

        // Reading may move the access time after the attributes were taken.
        let size_of = |sent: Option<Attr>| sent.map(|attr| attr.size);
        let read = ReadArgs { file: file.arg(), offset: 0, count: 1 };
        assert_eq!(nfs.ask(&read, |r| size_of(r.unwrap().attr)), Some(4));
        assert_eq!(
            nfs.ask(&ReadLinkArgs { link: link.arg() }, |r| size_of(r.unwrap().attr)),
            Some(4)
        );
    });
}

#[test]
fn fsinfo_offers_transfers_that_fit_the_transport() {
    everywhere(|nfs, root| {
        let info = nfs.fsinfo(root).unwrap();
        let allowed = match nfs.transport() {
            Transport::Tcp => 1 << 20..=1 << 20,
            Transport::Udp => 1 << 10..=32 << 10,
        };
        assert!(allowed.contains(&info.read_max) && allowed.contains(&info.write_max), "{info:?}");
        assert!((1..=info.read_max).contains(&info.read_preferred), "{info:?}");
        assert!((1..=info.write_max).contains(&info.write_preferred), "{info:?}");
        assert!(info.max_file_size > 1 << 32);
        assert_eq!(info.time_delta, Time { seconds: 0, nanoseconds: 1 });
        let needed = properties::LINK | properties::SYMLINK | properties::CAN_SET_TIME;
        assert_eq!(info.properties & needed, needed);
    });
}

#[test]
fn pathconf_describes_a_unix_file_system() {
    everywhere(|nfs, root| {
        let conf = nfs.ask(&PathConfArgs { object: root.arg() }, |results| results.unwrap());
        let expected = PathConfOk {
            attr: nfs.getattr(root).ok(),
            link_max: conf.link_max.max(8),
            name_max: 255,
            no_trunc: true,
            chown_restricted: true,
            case_insensitive: false,
            case_preserving: true,
        };
        assert_eq!(conf, expected);
    });
}

//! READ, WRITE and COMMIT.

use pacenfs::store::MemoryStore;
use pacenfs_xdr::nfs::*;
use support::{TestServer, Transport, mode, pattern, size};

use crate::site::{Backend, Site, backdate, everywhere};

#[test]
fn read_sets_eof_exactly_when_it_reaches_the_end() {
    everywhere(|nfs, root| {
        let file = nfs.put(root, "file", "0123456789");
        for (offset, count, data, eof) in [
            (0, 0, "", false),
            (0, 9, "012345678", false),
            (0, 10, "0123456789", true),
            (7, 100, "789", true),
            (9, 1, "9", true),
            (3, u32::MAX, "3456789", true),
            (10, 1, "", true),
            (11, 1, "", true),
            (u64::MAX, 100, "", true),
        ] {
            assert_eq!(
                nfs.read(file, offset, count),
                Ok((data.into(), eof)),
                "{count} at {offset}"
            );
        }
        assert_eq!(nfs.read(nfs.create(root, "empty").unwrap(), 0, 1), Ok((vec![], true)));
    });
}

#[test]
fn the_largest_transfers_go_through_whole_and_larger_reads_are_cut() {
    everywhere(|nfs, root| {
        let (file, info) = (nfs.create(root, "file").unwrap(), nfs.fsinfo(root).unwrap());
        let (data, length) = (pattern(info.write_max as usize), u64::from(info.write_max));
        for offset in [1, 1 + length] {
            assert_eq!(nfs.write(file, offset, &data).unwrap().count, info.write_max);
        }
        let expected = [&[0][..], &data, &data].concat();
        let (first, eof) = nfs.read(file, 0, u32::MAX).unwrap();
        assert!(!eof && first == expected[..info.read_max as usize]);
        assert!(nfs.contents(file).unwrap() == expected);
    });
}

#[test]
fn writes_overlap_and_leave_holes_of_zeros() {
    everywhere(|nfs, root| {
        let file = nfs.put(root, "file", "aaaa");
        nfs.write(file, 2, "bbb").and(nfs.write(file, 7, "c")).unwrap();
        assert_eq!(nfs.contents(file).unwrap(), b"aabbb\0\0c");
    });
}

#[test]
fn a_sparse_file_reaches_past_32_bits_in_little_space() {
    const FAR: u64 = (5 << 32) - 2;
    everywhere(|nfs, root| {
        let file = nfs.put(root, "file", "near");
        nfs.write(file, FAR, "far!").unwrap();
        nfs.commit(file, FAR, 4).unwrap();
        let attr = nfs.getattr(file).unwrap();
        assert!(attr.size == FAR + 4 && attr.used < 16 << 20, "{attr:?}");
        assert_eq!(nfs.read(file, FAR - 2, 100), Ok((b"\0\0far!".to_vec(), true)));
        assert_eq!(nfs.read(file, 1 << 32, 4), Ok((vec![0; 4], false)));

        nfs.setattr(file, size(FAR + 1)).unwrap();
        assert_eq!(nfs.read(file, FAR, 100), Ok((b"f".to_vec(), true)));
    });
}

#[test]
fn a_write_past_the_largest_size_is_refused() {
    everywhere(|nfs, root| {
        let file = nfs.create(root, "file").unwrap();
        for offset in [nfs.fsinfo(root).unwrap().max_file_size, 1 << 63, u64::MAX] {
            assert_eq!(nfs.write(file, offset, "ab"), Err(Status::FBig), "at {offset}");
        }
        assert_eq!(nfs.getattr(file).unwrap().size, 0);
    });
}

#[test]
fn an_empty_write_changes_nothing() {
    everywhere(|nfs, root| {
        let file = nfs.put(root, "file", "data");
        let before = backdate(nfs, file);
        assert_eq!(nfs.write(file, 100, "").unwrap().count, 0);
        assert_eq!(nfs.getattr(file), Ok(before));
    });
}

#[test]
fn a_write_that_counts_more_than_it_carries_is_refused() {
    everywhere(|nfs, root| {
        let file = nfs.create(root, "file").unwrap();
        let args = WriteArgs { count: 5, ..file.write(0, b"data", Stable::Unstable) };
        assert_eq!(nfs.status(&args), Err(Status::Inval));
        assert_eq!(nfs.getattr(file).unwrap().size, 0);
    });
}

#[test]
fn writes_are_as_stable_as_asked_and_share_the_verifier_of_commit() {
    everywhere(|nfs, root| {
        let file = nfs.create(root, "file").unwrap();
        for &stable in Stable::ALL {
            let written = nfs.write_as(file, 0, b"data", stable).unwrap();
            assert!(written.committed >= stable, "{written:?}");
            for (offset, count) in [(0, 0), (1, 2), (2, 0), (1 << 40, 1), (u64::MAX, u32::MAX)] {
                assert_eq!(nfs.commit(file, offset, count).unwrap().verifier, written.verifier);
            }
        }
    });
}

#[test]
fn only_regular_files_have_data_and_a_fifo_is_never_opened() {
    everywhere(|nfs, root| {
        let target = nfs.put(root, "target", "data");
        for (object, status) in [
            (root, Status::IsDir),
            (nfs.symlink(root, "link", "target").unwrap(), Status::Inval),
            (nfs.mknod(root, "fifo", Node::Fifo { attr: mode(0o666) }).unwrap(), Status::Inval),
            (nfs.mknod(root, "sock", Node::Socket { attr: mode(0o666) }).unwrap(), Status::Inval),
        ] {
            assert_eq!(nfs.read(object, 0, 4), Err(status));
            assert_eq!(nfs.write(object, 0, "evil"), Err(status));
            assert_eq!(nfs.setattr(object, size(0)), Err(status));
            assert_eq!(nfs.commit(object, 0, 0), Err(status));
            backdate(nfs, object);
        }
        assert_eq!(nfs.contents(target).unwrap(), b"data");
    });
}

#[test]
fn a_file_can_be_written_after_it_was_only_read() {
    let site = Site::new(Backend::Local);
    std::fs::write(site.path("file"), "old").unwrap();
    let nfs = site.client();
    let file = nfs.lookup(site.root, "file").unwrap();
    assert_eq!(nfs.contents(file).unwrap(), b"old");
    nfs.write(file, 0, "new").and(nfs.commit(file, 0, 0)).unwrap();
    assert_eq!(std::fs::read(site.path("file")).unwrap(), b"new");
}

#[test]
fn a_full_memory_store_says_nospc_until_a_file_is_removed() {
    const LIMIT: u64 = 1 << 20;
    for transport in Transport::BOTH {
        let server = TestServer::of(MemoryStore::new(LIMIT));
        let (nfs, root) = server.mounted(transport);
        let (file, data) = (nfs.create(root, "file").unwrap(), pattern(2 * LIMIT as usize));
        let mut stored = 0;
        let status = loop {
            match nfs.write(file, stored as u64, &data[stored..][..8192]) {
                Ok(WriteOk { count: 0, .. }) => panic!("a WRITE of nothing succeeded"),
                Ok(written) => stored += written.count as usize,
                Err(status) => break status,
            }
        };
        assert_eq!(status, Status::NoSpc);
        assert!((LIMIT / 2..=LIMIT).contains(&(stored as u64)), "{stored} bytes fitted");
        assert!(nfs.contents(file).unwrap() == data[..stored]);
        let space = nfs.fsstat(root).unwrap();
        assert!(space.total_bytes == LIMIT && space.free_bytes < LIMIT / 8, "{space:?}");

        nfs.remove(root, "file").unwrap();
        assert!(nfs.fsstat(root).unwrap().free_bytes > LIMIT / 8 * 7);
        nfs.put(root, "next", &data[..stored / 2]);
    }
}

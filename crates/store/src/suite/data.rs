//! Reading, writing and committing.

use futures_util::future::join_all;

use super::{Subject, checks, skip};
use crate::{ByteRange, Bytes, Error, Idle, NewFile, Stability, checked_commit};

checks!(
    a_read_stops_at_the_end_of_the_file,
    pieces_are_written_one_after_another,
    an_empty_write_does_not_grow_the_file,
    holes_read_as_zeros_past_four_gibibytes,
    cut_data_does_not_come_back,
    bytes_that_were_read_do_not_change,
    random_writes_and_resizes_agree_with_a_vector,
    concurrent_writes_all_arrive,
    a_write_that_is_not_stable_can_be_committed,
    commit_takes_any_range_and_every_kind,
    hints_take_any_range_and_change_nothing,
    a_file_can_be_used_again_after_an_idle_notice,
    a_removed_file_is_stale_for_every_call,
);

async fn a_read_stops_at_the_end_of_the_file(t: &Subject) {
    let id = t.file("f").await;
    assert_eq!(t.read(id, 0, 10).await, b"");
    assert_eq!(t.write(id, 0, b"hello").await, Ok(5));
    assert_eq!(t.read(id, 1, 3).await, b"ell");
    assert_eq!(t.read(id, 3, 100).await, b"lo");
    assert_eq!(t.read(id, 5, 100).await, b"");
    assert_eq!(t.read(id, 1 << 40, 100).await, b"");
    assert_eq!(t.store.read(&t.caller, id, 0, 0).await, Ok(Bytes::new()));
}

/// More of them than one `writev` takes.
async fn pieces_are_written_one_after_another(t: &Subject) {
    let pieces: Vec<Bytes> = (0..1500).map(|index| vec![index as u8; index % 7].into()).collect();
    let whole = pieces.concat();
    for stability in [Stability::Unstable, Stability::Data, Stability::File] {
        let id = t.file(&format!("{stability:?}")).await;
        let written = t.store.write(&t.caller, id, 3, &pieces, stability).await.unwrap();
        assert_eq!(written.count, whole.len());
        assert_eq!(t.read(id, 3, 1 << 20).await, whole);
    }
}

async fn an_empty_write_does_not_grow_the_file(t: &Subject) {
    let id = t.file("f").await;
    assert_eq!(t.write(id, 1000, b"").await, Ok(0));
    assert_eq!(t.stat(id).await.size, 0);
}

async fn holes_read_as_zeros_past_four_gibibytes(t: &Subject) {
    let (id, far) = (t.file("f").await, 5 << 32);
    if t.store.capabilities().max_file_size <= far {
        skip("files cannot be that large");
    }
    t.write(id, 0, b"a").await.unwrap();
    t.write(id, far, b"z").await.unwrap();
    assert_eq!(t.read(id, 0, 3).await, b"a\0\0");
    assert_eq!(t.read(id, 1 << 32, 3).await, b"\0\0\0");
    assert_eq!(t.read(id, far - 2, 9).await, b"\0\0z");
    let attributes = t.stat(id).await;
    assert_eq!(attributes.size, far + 1);
    assert!(attributes.used < 64 << 20, "the hole takes {} bytes", attributes.used);
}

async fn cut_data_does_not_come_back(t: &Subject) {
    let id = t.file("f").await;
    t.write(id, 0, b"secret").await.unwrap();
    t.resize(id, 2).await;
    t.resize(id, 5).await;
    assert_eq!(t.read(id, 0, 9).await, b"se\0\0\0");
}

async fn bytes_that_were_read_do_not_change(t: &Subject) {
    let id = t.file("f").await;
    t.write(id, 0, &[1; 100_000]).await.unwrap();
    let held = t.store.read(&t.caller, id, 0, 100_000).await.unwrap();
    t.write(id, 10, &[2; 50_000]).await.unwrap();
    assert!(held.iter().all(|&byte| byte == 1));
    assert!(t.read(id, 0, 100_000).await == [&[1; 10][..], &[2; 50_000], &[1; 49_990]].concat());
}

async fn random_writes_and_resizes_agree_with_a_vector(t: &Subject) {
    let (id, mut model, mut random) = (t.file("f").await, Vec::new(), fastrand::Rng::with_seed(5));
    for step in 0..400 {
        let at = if random.bool() { random.usize(..200_000) } else { model.len() };
        let length = 1 << random.usize(..17);
        if random.u8(..8) == 0 {
            model.resize(at / 2, 0);
            t.resize(id, at as u64 / 2).await;
        } else {
            let bytes: Vec<u8> = (0..length).map(|index| (index % 251 + step) as u8).collect();
            model.resize(model.len().max(at + length), 0);
            model[at..at + length].copy_from_slice(&bytes);
            assert_eq!(t.write(id, at as u64, &bytes).await, Ok(length));
        }
        let from = random.usize(..=model.len());
        let expected = &model[from..model.len().min(from + length)];
        assert!(t.read(id, from as u64, length).await == expected, "step {step}");
        assert_eq!(t.stat(id).await.size, model.len() as u64);
    }
    assert!(t.read(id, 0, model.len() + 1).await == model);
}

async fn concurrent_writes_all_arrive(t: &Subject) {
    let id = t.file("f").await;
    let writes = (0..64).rev().map(|block| {
        let t = t.clone();
        tokio::spawn(async move { t.write(id, u64::from(block) * 5000, &[block; 5000]).await })
    });
    assert!(join_all(writes).await.into_iter().all(|count| count.unwrap() == Ok(5000)));
    let expected: Vec<u8> = (0..64).flat_map(|block| [block; 5000]).collect();
    assert!(t.read(id, 0, 1 << 20).await == expected);
}

async fn a_write_that_is_not_stable_can_be_committed(t: &Subject) {
    let (id, data) = (t.file("f").await, [Bytes::from_static(b"data")]);
    for asked in [Stability::Unstable, Stability::Data, Stability::File] {
        let reached = t.store.write(&t.caller, id, 0, &data, asked).await.unwrap().stability;
        let commit = t.store.commit(&t.caller, id, ByteRange::ALL);
        let committed = checked_commit(reached < asked.max(Stability::Data), commit).await;
        assert_eq!(committed, Ok(()), "a store that reports {reached:?} needs a `commit`");
    }
}

const ODD_RANGES: [ByteRange; 8] = [
    ByteRange::ALL,
    ByteRange::at(0, 0),
    ByteRange::at(1, 1),
    ByteRange::at(4095, 4098),
    ByteRange::at(4097, u64::MAX),
    ByteRange::at(1 << 40, 1),
    ByteRange::at(i64::MAX as u64, 4096),
    ByteRange::at(u64::MAX - 1, 4096),
];

async fn commit_takes_any_range_and_every_kind(t: &Subject) {
    let (empty, id) = (t.file("empty").await, t.file("f").await);
    for range in ODD_RANGES {
        t.write(id, 0, &[7; 8192]).await.unwrap();
        assert_eq!(t.store.commit(&t.caller, id, range).await, Ok(()), "{range:?}");
        assert_eq!(t.store.commit(&t.caller, empty, range).await, Ok(()), "{range:?}");
    }
    let others = [NewFile::Directory, NewFile::Symlink(b"none"), NewFile::Fifo, NewFile::Socket];
    for file in t.makes(others) {
        let id = t.make(t.root, &format!("{:?}", file.kind()), file).await.unwrap();
        assert_eq!(t.store.commit(&t.caller, id, ByteRange::ALL).await, Ok(()), "{file:?}");
    }
}

async fn hints_take_any_range_and_change_nothing(t: &Subject) {
    let (gone, id) = (t.file("gone").await, t.file("f").await);
    t.remove(t.root, "gone").await.unwrap();
    t.write(id, 0, b"kept").await.unwrap();
    for (range, id) in ODD_RANGES.into_iter().flat_map(|range| [(range, id), (range, gone)]) {
        t.store.read_ahead(id, range);
        t.store.write_behind(id, range);
    }
    assert_eq!(t.store.commit(&t.caller, id, ByteRange::ALL).await, Ok(()));
    assert_eq!(t.read(id, 0, 9).await, b"kept");
}

async fn a_file_can_be_used_again_after_an_idle_notice(t: &Subject) {
    let id = t.file("f").await;
    t.write(id, 0, b"one").await.unwrap();
    t.store.idle(id).await;
    assert_eq!(t.store.try_idle(id, Idle::new(true)).await, Ok(()));
    assert_eq!(t.store.commit(&t.caller, id, ByteRange::ALL).await, Ok(()));
    let ((), written) = tokio::join!(t.store.idle(id), t.write(id, 3, b"two"));
    assert_eq!(written, Ok(3));
    assert_eq!(t.read(id, 0, 9).await, b"onetwo");
    t.remove(t.root, "f").await.unwrap();
    t.store.idle(id).await;
}

async fn a_removed_file_is_stale_for_every_call(t: &Subject) {
    let id = t.file("f").await;
    t.write(id, 0, b"old").await.unwrap();
    t.remove(t.root, "f").await.unwrap();
    assert_ne!(t.file("f").await, id);
    assert_eq!(t.store.attributes(&t.caller, id).await, Err(Error::Stale));
    assert_eq!(t.store.read(&t.caller, id, 0, 3).await, Err(Error::Stale));
    assert_eq!(t.write(id, 0, b"new").await, Err(Error::Stale));
    assert_eq!(t.store.set_attributes(&t.caller, id, &super::mode(0)).await, Err(Error::Stale));
}

//! The parts of a connection that need no socket.

use bytes::{BufMut, Bytes};
use pacenfs_xdr::record::Error::{TooLong, TooManyFragments};
use pacenfs_xdr::rpc::LAST_FRAGMENT;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::outbox::Outbox;
use super::records::{BadRecord, Records};
use crate::rpc::Reply;

const MIB: usize = 1 << 20;

fn fragment(bytes: &[u8], is_last: bool) -> Vec<u8> {
    let mark = bytes.len() as u32 | if is_last { LAST_FRAGMENT } else { 0 };
    [&mark.to_be_bytes(), bytes].concat()
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// Mostly small, sometimes past each threshold.
fn any_len() -> impl Strategy<Value = usize> {
    prop_oneof![3 => 0..40usize, 2 => 900..1200usize, 1 => 30_000..70_000usize]
}

/// Hands over `bytes` as one read of a connection would. Returns how many were taken.
fn read(records: &mut Records, bytes: &[u8]) -> usize {
    records.make_room();
    let in_place = records.in_place().map(|mut rest| {
        let len = rest.remaining_mut().min(bytes.len());
        rest.put_slice(&bytes[..len]);
        len
    });
    match in_place {
        Some(len) => records.filled(len).unwrap(),
        None => records.feed(bytes).unwrap(),
    }
    in_place.unwrap_or(bytes.len())
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn records_come_out_whole_however_they_are_fragmented_and_read(
        shapes in prop::collection::vec(prop::collection::vec(any_len(), 0..4), 1..8),
        reads in prop::collection::vec(any_len(), 1..8),
        is_memory_scarce: bool,
    ) {
        let (mut stream, mut expected) = (Vec::new(), Vec::new());
        for shape in shapes {
            let parts: Vec<_> = [8].into_iter().chain(shape).map(noise).collect();
            for (index, part) in parts.iter().enumerate() {
                stream.extend(fragment(part, index + 1 == parts.len()));
            }
            expected.push(parts.concat());
        }
        let (mut records, mut rest) = (Records::default(), &stream[..]);
        records.is_memory_scarce = is_memory_scarce;
        for len in reads.iter().cycle() {
            rest = &rest[read(&mut records, &rest[..rest.len().min(len + 1)])..];
            if rest.is_empty() {
                break;
            }
        }
        for record in expected {
            prop_assert!(records.held() >= record.len());
            prop_assert_eq!(records.front().unwrap(), &record);
            records.pop();
        }
        prop_assert_eq!((records.held(), records.is_mid_record()), (0, false));
    }

    #[test]
    fn replies_go_out_whole_however_the_writes_are_cut(
        steps in prop::collection::vec((any_len(), any_len(), any_len()), 1..80),
    ) {
        let (mut outbox, mut expected, mut sent) = (Outbox::default(), Vec::new(), Vec::new());
        let mut write = |outbox: &mut Outbox, max: usize| {
            let before = sent.len();
            for slice in outbox.slices() {
                sent.extend_from_slice(&slice[..slice.len().min(max - (sent.len() - before))]);
            }
            outbox.advance(sent.len() - before);
            sent.len()
        };
        for (head, payload, max) in steps {
            let reply = Reply { head: noise(head), payload: Bytes::from(noise(payload)) };
            let whole = [&reply.head[..], &reply.payload, pacenfs_xdr::padding(payload)].concat();
            expected.extend(fragment(&whole, true));
            outbox.push(reply, 0);
            let unsent = expected.len() - write(&mut outbox, max);
            prop_assert!(outbox.held() >= unsent);
        }
        while outbox.replies() > 0 {
            write(&mut outbox, usize::MAX);
        }
        prop_assert_eq!(outbox.held(), 0);
        prop_assert!(sent == expected);
    }
}

#[test]
fn a_record_past_a_limit_is_refused_at_its_mark() {
    let past = |limit| Err(BadRecord::PastLimit(limit));
    let feed = |bytes: &[u8]| Records::default().feed(bytes);
    assert_eq!(feed(&u32::MAX.to_be_bytes()), past(TooLong(MIB + 4096)));
    let almost_all = fragment(&noise(MIB), false);
    assert_eq!(
        feed(&[&almost_all[..], &8192u32.to_be_bytes()].concat()),
        past(TooLong(MIB + 4096))
    );
    assert_eq!(feed(&fragment(&[], false).repeat(4096)), Ok(()));
    assert_eq!(feed(&fragment(&[], false).repeat(4097)), past(TooManyFragments(4096)));
}

#[test]
fn a_buffer_that_is_used_again_holds_only_its_new_record() {
    let mut records = Records::default();
    for len in [MIB + 200, MIB + 100, MIB, MIB + 4096] {
        let (record, mut sent) = (noise(len), 0);
        let stream = fragment(&record, true);
        while sent < stream.len() {
            sent += read(&mut records, &stream[sent..stream.len().min(sent + 50_000)]);
        }
        assert!(*records.front().unwrap() == record, "{len}");
        records.pop();
        assert_eq!(records.held(), 0);
    }
}

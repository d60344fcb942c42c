//! TCP records, as the server and a client cut them, against a parser that has the whole
//! stream.
//!
//! The first bytes give the sizes of the reads. In the rest, two escapes stand for long runs, so
//! that a short input can reach the limits.

#![no_main]

// The server keeps its buffers private.
#[allow(dead_code, reason = "only a connection asks for the rest")]
#[path = "../../crates/server/src/net/tcp/records.rs"]
mod records;

use bytes::BufMut;
use pacenfs::store;
use pacenfs_fuzz::{sow, within_memory};
use pacenfs_xdr::record::{self, Buffer};
use pacenfs_xdr::rpc::LAST_FRAGMENT;
use records::{BadRecord, Records};

/// Followed by a byte that counts pages of data.
const PAGES: u8 = 0xa5;
const PAGE: usize = 8192;
/// Followed by a byte that counts runs of 32 empty fragments.
const EMPTIES: u8 = 0xa6;
const MAX_STREAM: usize = 3 << 20;
/// After these, each read takes all that a connection's buffer holds.
const SMALL_READS: usize = 256;
const FULL_READ: usize = 64 << 10;

struct Limits {
    shortest: usize,
    longest: usize,
    fragments: usize,
}

const SERVER: Limits = Limits { shortest: 8, longest: (1 << 20) + 4096, fragments: 4096 };
const CLIENT: Limits = Limits { shortest: 0, longest: 2 << 20, fragments: usize::MAX };
/// As small as those of the lock manager.
const CALLBACKS: Limits = Limits { shortest: 0, longest: 2048, fragments: 512 };

libfuzzer_sys::fuzz_target!(init: sow("records", seeds()), |input| {
    let Some((sizes, rest)) = input.split_first_chunk::<4>() else { return };
    let stream = expand(rest);
    check_server(&stream, reads(&stream, sizes));
    check_buffer(&stream, reads(&stream, sizes), &CLIENT);
    check_buffer(&stream, reads(&stream, sizes), &CALLBACKS);
});

fn expand(mut input: &[u8]) -> Vec<u8> {
    // Its period is prime, so that misplaced data shows.
    static DATA: std::sync::LazyLock<Vec<u8>> =
        std::sync::LazyLock::new(|| (0..251).cycle().take(255 * PAGE).collect());
    let mut stream = Vec::new();
    while stream.len() < MAX_STREAM {
        match input {
            [PAGES, count, ..] => stream.extend_from_slice(&DATA[..usize::from(*count) * PAGE]),
            [EMPTIES, count, ..] => stream.resize(stream.len() + usize::from(*count) * 32 * 4, 0),
            [byte, rest @ ..] => {
                stream.push(*byte);
                input = rest;
                continue;
            }
            [] => break,
        }
        input = &input[2..];
    }
    stream
}

fn reads<'a>(mut stream: &'a [u8], sizes: &[u8; 4]) -> impl Iterator<Item = &'a [u8]> {
    let small = sizes.map(|size| 1 + usize::from(size).pow(2)).into_iter().cycle();
    let sizes = small.take(SMALL_READS).chain(std::iter::repeat(FULL_READ));
    sizes.map_while(move |size| {
        stream.split_off(..size.min(stream.len())).filter(|read| !read.is_empty())
    })
}

#[derive(Default)]
struct Cut {
    records: Vec<Vec<u8>>,
    is_refused: bool,
    is_mid_record: bool,
}

fn cut(mut stream: &[u8], limits: &Limits) -> Cut {
    let (mut cut, mut record, mut fragments) = (Cut::default(), Vec::new(), 0);
    while let Some((mark, rest)) = stream.split_first_chunk() {
        let mark = u32::from_be_bytes(*mark);
        let length = (mark & !LAST_FRAGMENT) as usize;
        fragments += 1;
        cut.is_refused = record.len() + length > limits.longest || fragments > limits.fragments;
        let Some((fragment, rest)) = rest.split_at_checked(length).filter(|_| !cut.is_refused)
        else {
            break;
        };
        record.extend_from_slice(fragment);
        stream = rest;
        if mark & LAST_FRAGMENT != 0 {
            if record.len() < limits.shortest {
                return Cut { is_refused: true, ..cut };
            }
            cut.records.push(std::mem::take(&mut record));
            fragments = 0;
        }
    }
    Cut { is_mid_record: fragments > 0 || !stream.is_empty(), ..cut }
}

fn check_server<'a>(stream: &[u8], reads: impl Iterator<Item = &'a [u8]>) {
    let expected = cut(stream, &SERVER);
    let (mut server, mut records) = (Records::default(), expected.records.iter());
    let read_all = || {
        for mut available in reads {
            while !available.is_empty() {
                let read = read_once(&mut server, available);
                while let Some(record) = server.front().cloned() {
                    server.pop();
                    assert!(records.next().is_some_and(|next| *next == record), "a wrong record");
                }
                assert!(server.held() <= SERVER.longest, "it holds {} bytes", server.held());
                available = &available[read?..];
            }
        }
        Ok::<_, BadRecord>(())
    };
    // A buffer that grows is there twice for a moment, and one may be kept as a spare.
    let outcome = within_memory(4 * SERVER.longest, read_all);
    assert_eq!(records.len(), 0, "records are missing");
    assert_eq!(outcome.is_err(), expected.is_refused, "{outcome:?}");
    assert!(outcome.is_err() || server.is_mid_record() == expected.is_mid_record);
}

/// One read, as a connection makes it, when `available` has arrived. Returns how much it took.
fn read_once(server: &mut Records, available: &[u8]) -> Result<usize, BadRecord> {
    server.make_room();
    let in_place = server.in_place().map(|mut rest| {
        let len = available.len().min(rest.remaining_mut());
        rest.put_slice(&available[..len]);
        len
    });
    match in_place {
        Some(len) => server.filled(len).map(|()| len),
        None => server.feed(available).map(|()| available.len()),
    }
}

fn check_buffer<'a>(stream: &[u8], reads: impl Iterator<Item = &'a [u8]>, limits: &Limits) {
    let expected = cut(stream, limits);
    let mut records = expected.records.iter();
    let mut buffer =
        Buffer::new(record::Limits { max_len: limits.longest, max_fragments: limits.fragments });
    let read_all = || {
        for mut available in reads {
            while !available.is_empty() {
                let len = std::io::Read::read(&mut available, buffer.space()).unwrap_or(0);
                assert!(len > 0, "no room to read");
                buffer.filled(len);
                while let Some(record) = buffer.next_record()? {
                    assert!(records.next().is_some_and(|next| next == record), "a wrong record");
                }
            }
        }
        Ok::<_, record::Error>(())
    };
    // A buffer that grows doubles, and the old one is there for a moment.
    let outcome = within_memory(3 * (limits.longest + PAGE), read_all);
    assert_eq!(records.len(), 0, "records are missing");
    assert_eq!(outcome.is_err(), expected.is_refused, "{outcome:?}");
}

fn seeds() -> Vec<Vec<u8>> {
    let more = |length: usize| (length as u32).to_be_bytes();
    let last = |length: usize| (length as u32 | LAST_FRAGMENT).to_be_bytes();
    let streams: [&[&[u8]]; 6] = [
        &[&last(8), b"a record", &last(12), b"and one more"],
        &[&more(3), b"in ", &more(0), &last(6), b"pieces"],
        &[&last(8 * PAGE), &[PAGES, 8], &last(8), b"and then"],
        &[&more(64 * PAGE), &[PAGES, 64], &last(64 * PAGE + 4), &[PAGES, 64], b"full"],
        &[&[EMPTIES, 127], &last(8), b"at last!"],
        &[&last(SERVER.longest), &[PAGES, 129]],
    ];
    streams.map(|stream| [&[0, 2, 5, 200][..], &stream.concat()].concat()).into()
}

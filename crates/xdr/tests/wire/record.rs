//! Record marking.

use pacenfs_xdr::record::{Buffer, Error, Limits};
use pacenfs_xdr::rpc::LAST_FRAGMENT;

const LIMITS: Limits = Limits { max_len: 2 << 20, max_fragments: 64 };

fn fragment(bytes: &[u8], flag: u32) -> Vec<u8> {
    [&(bytes.len() as u32 | flag).to_be_bytes(), bytes].concat()
}

fn fill(buffer: &mut Buffer, stream: &mut &[u8], step: usize) {
    let space = buffer.space();
    let len = space.len().min(stream.len()).min(step);
    space[..len].copy_from_slice(&stream[..len]);
    buffer.filled(len);
    *stream = &stream[len..];
}

fn cut(mut stream: &[u8], step: usize) -> Result<Vec<Vec<u8>>, Error> {
    let (mut buffer, mut found) = (Buffer::new(LIMITS), Vec::new());
    while !stream.is_empty() {
        fill(&mut buffer, &mut stream, step);
        while let Some(record) = buffer.next_record()? {
            found.push(record.to_vec());
        }
    }
    Ok(found)
}

#[test]
fn records_come_whole_however_the_stream_is_cut() {
    let large: Vec<u8> = (0..251).cycle().take(300_000).collect();
    let pieces: [(&[u8], _); 6] = [
        (b"one", LAST_FRAGMENT),
        (b"t", 0),
        (b"", 0),
        (b"wo", LAST_FRAGMENT),
        (&large, LAST_FRAGMENT),
        (b"", LAST_FRAGMENT),
    ];
    let stream = pieces.map(|(bytes, flag)| fragment(bytes, flag)).concat();
    for step in [3, 5, 4096, usize::MAX] {
        assert!(cut(&stream, step).unwrap() == [&b"one"[..], b"two", &large, b""], "step {step}");
    }
}

#[test]
fn an_endless_record_is_refused() {
    let too_long = Err(Error::TooLong(LIMITS.max_len));
    assert_eq!(cut(&[0xff; 8], 8), too_long);
    assert_eq!(cut(&fragment(&[0; 1 << 16], 0).repeat(40), usize::MAX), too_long);
    assert_eq!(cut(&fragment(&[], 0).repeat(65), 7), Err(Error::TooManyFragments(64)));
}

#[test]
fn a_refused_record_gets_no_room_and_stays_refused() {
    let mut buffer = Buffer::new(LIMITS);
    for _ in 0..2 {
        fill(&mut buffer, &mut &[0xff; 8][..], 8);
        assert_eq!(buffer.next_record(), Err(Error::TooLong(LIMITS.max_len)));
        assert!(buffer.space().len() < LIMITS.max_len);
    }
}

#[test]
fn reading_ahead_of_the_records_loses_none() {
    let stream = [fragment(b"ab", 0), fragment(b"c", LAST_FRAGMENT)].concat().repeat(3);
    let (mut buffer, mut rest) = (Buffer::new(LIMITS), &stream[..]);
    for _ in 0..3 {
        fill(&mut buffer, &mut rest, 25);
        assert_eq!(buffer.next_record(), Ok(Some(&b"abc"[..])));
    }
    assert_eq!(buffer.next_record(), Ok(None));
}

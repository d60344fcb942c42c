//! How an object holds its bytes: in blocks, each followed by its CRC-32.
//!
//! The sum also covers the object's id and the block's number, so the right bytes in a wrong place fail.

use bytes::Bytes;
use crc32fast::Hasher;

use super::chunk::ObjectId;
use super::layout::Record;

/// Part of the layout.
pub(super) const CHECKED_LEN: u32 = 64 << 10;
const SUM_LEN: usize = 4;

/// What the first `length` bytes take in the object, if they end with a block or with the object.
pub(super) fn stored_len(length: u32) -> u32 {
    length + length.div_ceil(CHECKED_LEN) * SUM_LEN as u32
}

fn begin(object: ObjectId, block: u32) -> Hasher {
    let mut sum = Hasher::new();
    sum.update(&object.encode());
    sum.update(&block.to_be_bytes());
    sum
}

/// The pieces of an object that holds `data`, which is not copied.
pub(super) fn seal(object: ObjectId, data: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
    let finish = |sum: Hasher| Bytes::copy_from_slice(&sum.finalize().to_be_bytes());
    let (mut pieces, mut length, mut sum) = (Vec::new(), 0, begin(object, 0));
    for mut rest in data {
        while !rest.is_empty() {
            let piece =
                rest.split_to(rest.len().min((CHECKED_LEN - length % CHECKED_LEN) as usize));
            length += piece.len() as u32;
            sum.update(&piece);
            pieces.push(piece);
            if length % CHECKED_LEN == 0 {
                pieces
                    .push(finish(std::mem::replace(&mut sum, begin(object, length / CHECKED_LEN))));
            }
        }
    }
    pieces.extend((length % CHECKED_LEN > 0).then(|| finish(sum)));
    pieces
}

/// The data of whole blocks that were stored from `start` on, or `None` if any is damaged.
pub(super) fn unseal(object: ObjectId, start: u32, mut stored: Vec<u8>) -> Option<Vec<u8>> {
    let step = CHECKED_LEN as usize + SUM_LEN;
    let mut length = 0;
    for (at, block) in (0..stored.len()).step_by(step).zip(start / step as u32..) {
        let (data, found) =
            stored[at..stored.len().min(at + step)].split_last_chunk::<SUM_LEN>()?;
        let (mut sum, count) = (begin(object, block), data.len());
        sum.update(data);
        if sum.finalize() != u32::from_be_bytes(*found) {
            return None;
        }
        stored.copy_within(at..at + count, length);
        length += count;
    }
    stored.truncate(length);
    Some(stored)
}

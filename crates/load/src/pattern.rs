//! What every file holds. It depends only on the file and the offset, so any read can be checked,
//! and any write is a slice of one buffer.

use std::sync::LazyLock;

use crate::block::FileIndex;

/// The most bytes in one READ or WRITE.
pub const MAX_TRANSFER: u32 = 1 << 20;
/// 64 times a prime: data from the wrong block looks right only if that is 4,093 blocks away.
const PERIOD: u64 = 64 * 4093;
const FILE_STRIDE: u64 = 64 * 1009;
const SAMPLE_EVERY: usize = 4096;
const SAMPLE_LEN: usize = 8;

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut period = vec![0; PERIOD as usize];
    fastrand::Rng::with_seed(1).fill(&mut period);
    period.repeat(1 + (MAX_TRANSFER as usize).div_ceil(period.len()))
});

/// Makes the buffer now, so that no timed call waits for it.
pub(crate) fn prepare() {
    LazyLock::force(&BYTES);
}

/// The `count` bytes at `offset` of `file`.
pub(crate) fn at(file: FileIndex, offset: u64, count: u32) -> &'static [u8] {
    let start = (u64::from(file.0) * FILE_STRIDE + offset % PERIOD) % PERIOD;
    &BYTES[start as usize..][..count as usize]
}

/// Compares the start of each 4 KiB and the end: enough to catch a lost or misplaced page.
pub(crate) fn samples_match(data: &[u8], expected: &[u8]) -> bool {
    let mut pages = data.chunks(SAMPLE_EVERY).zip(expected.chunks(SAMPLE_EVERY));
    match data.last_chunk::<SAMPLE_LEN>() {
        Some(end) => {
            Some(end) == expected.last_chunk()
                && pages.all(|(page, due)| page.first_chunk::<SAMPLE_LEN>() == due.first_chunk())
        }
        None => data == expected,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_do_not_depend_on_how_a_file_is_cut_into_calls() {
        let whole = at(FileIndex(3), PERIOD - 1, MAX_TRANSFER);
        assert!(whole[700_001..][..9000] == *at(FileIndex(3), PERIOD + 700_000, 9000));
    }

    #[test]
    fn another_file_another_block_or_a_lost_page_does_not_match() {
        let expected = at(FileIndex(1), 0, 32768);
        let mut holed = expected.to_vec();
        assert!(samples_match(&holed, expected));
        holed[8192..12288].fill(0);
        assert!(!samples_match(&holed, expected));
        assert!(!samples_match(at(FileIndex(2), 0, 32768), expected));
        assert!(!samples_match(at(FileIndex(1), 1 << 20, 32768), expected));
        assert!(!samples_match(&[!expected[0]], &expected[..1]));
    }
}

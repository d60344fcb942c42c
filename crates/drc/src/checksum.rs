//! A keyed checksum for bulk data: NH, the universal hash inside UMAC.
//!
//! Each pair of 32-bit words is added to a pair of key words, the two sums are multiplied, and the
//! products are summed. Two different blocks of one length collide under at most 2⁻³² of all keys.
//! A second sum under a shifted key squares that. It has no chain of dependent steps, so it runs
//! at the width of the processor's vectors.

/// A longer block needs a longer key, which competes with the data for the first-level cache.
pub(crate) const BLOCK: usize = 4096;

const PAIR: usize = size_of::<u64>();
/// How many pairs further on the second sum's key starts: one cache line.
const SHIFT: usize = 8;

#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct Key([u64; BLOCK / PAIR + SHIFT]);

impl Key {
    /// `random` gives the secret bits for each position in the key.
    pub(crate) fn new(random: impl FnMut(usize) -> u64) -> Self {
        Self(std::array::from_fn(random))
    }

    /// The checksum of at most [`BLOCK`] bytes. The caller must account for the length, and must
    /// keep the result secret, since it gives the key away.
    pub(crate) fn checksum(&self, block: &[u8]) -> u128 {
        let (pairs, rest) = block.as_chunks::<PAIR>();
        let mut sums = sum_pairs(pairs, &self.0);
        if !rest.is_empty() {
            let mut last = [0; PAIR];
            last[..rest.len()].copy_from_slice(rest);
            sums = add(sums, last, self.0[pairs.len()], self.0[pairs.len() + SHIFT]);
        }
        u128::from(sums.0) << u64::BITS | u128::from(sums.1)
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512bw", "x86_64+avx2"))]
fn sum_pairs(pairs: &[[u8; PAIR]], key: &[u64]) -> (u64, u64) {
    let mut sums = (0, 0);
    for ((&pair, &first), &second) in pairs.iter().zip(key).zip(&key[SHIFT..]) {
        sums = add(sums, pair, first, second);
    }
    sums
}

#[inline(always)]
fn add(sums: (u64, u64), pair: [u8; PAIR], first: u64, second: u64) -> (u64, u64) {
    let pair = u64::from_le_bytes(pair);
    (sums.0.wrapping_add(product(pair, first)), sums.1.wrapping_add(product(pair, second)))
}

/// One 64-bit addition stands for NH's two of 32 bits. The bound survives the carry: its proof
/// fixes one half of the key, which fixes the carry or makes it the same for both messages.
#[inline(always)]
fn product(pair: u64, key: u64) -> u64 {
    let sum = pair.wrapping_add(key);
    (sum & 0xffff_ffff) * (sum >> 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vector_code_sums_every_pair_under_both_keys() {
        // Under this key, a pair (1, 2) at position i gives (1 + i) * (2 + 3).
        let key = Key::new(|position| 3 << 32 | position as u64);
        let block = [[1, 0, 0, 0, 2, 0, 0, 0]; BLOCK / PAIR];
        for pairs in 1..=BLOCK / PAIR {
            let sum = |shift| (0..pairs).map(|i| (1 + i + shift) as u128 * 5).sum::<u128>();
            // The last pair is cut short, and padded with the zeros that it lost.
            let bytes = &block.as_flattened()[..pairs * PAIR - pairs % 4];
            assert_eq!(key.checksum(bytes), sum(0) << 64 | sum(SHIFT), "{pairs} pairs");
        }
    }
}

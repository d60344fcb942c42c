//! What makes two calls the same call.

use std::fmt;
use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::checksum::{BLOCK, Key};

/// The identity of a call: 128 evenly spread bits.
///
/// Make it with a [`Fingerprinter`], or convert the `u128` from a keyed hash of your own. Its
/// highest bits pick its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    /// Picks the bucket.
    pub(crate) high: u64,
    /// Tells a bucket's calls apart.
    pub(crate) low: u64,
}

impl Fingerprint {
    #[inline]
    pub(crate) fn tag(self) -> u16 {
        self.low as u16
    }
}

impl From<u128> for Fingerprint {
    #[inline]
    fn from(bits: u128) -> Self {
        Self { high: (bits >> u64::BITS) as u64, low: bits as u64 }
    }
}

impl From<Fingerprint> for u128 {
    #[inline]
    fn from(call: Fingerprint) -> Self {
        Self::from(call.high) << u64::BITS | Self::from(call.low)
    }
}

/// Makes [`Fingerprint`]s under a secret key, so that no sender can aim at another's entry or
/// bucket. The values may change between versions of this crate: do not store them.
#[derive(Clone)]
pub struct Fingerprinter {
    hasher: SipHasher13,
    checksum_key: Box<Key>,
}

impl Fingerprinter {
    /// `key` should be random, and drawn anew at each start.
    pub fn new(key: [u8; 16]) -> Self {
        let hasher = SipHasher13::new_with_key(&key);
        // No call hashes to these: its input to the hasher is longer than two bytes.
        let secret = |position| hasher.hash(&(position as u16).to_le_bytes()).h1;
        Self { hasher, checksum_key: Box::new(Key::new(secret)) }
    }

    /// The fingerprint of a call. Pass an empty `payload` if it has no bulk data.
    ///
    /// `parts` should cover the sender, transaction id, procedure, credentials and arguments. They
    /// go through SipHash-1-3, each with its length, so moving a boundary changes the result.
    ///
    /// All of `payload` enters through NH, a keyed checksum that is many times faster. Two calls
    /// that differ only in their payloads collide with a chance of at most 2⁻⁶⁴.
    pub fn fingerprint(&self, parts: &[&[u8]], payload: &[u8]) -> Fingerprint {
        let mut hasher = self.hasher;
        hasher.write_usize(payload.len());
        for block in payload.chunks(BLOCK) {
            hasher.write_u128(self.checksum_key.checksum(block));
        }
        for part in parts {
            hasher.write_usize(part.len());
            hasher.write(part);
        }
        hasher.finish128().as_u128().into()
    }
}

impl fmt::Debug for Fingerprinter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fingerprinter").finish_non_exhaustive()
    }
}

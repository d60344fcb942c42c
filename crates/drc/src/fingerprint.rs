//! What makes two calls the same call.

use std::fmt;
use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};
use twox_hash::XxHash3_128;
use twox_hash::xxhash3_128::DEFAULT_SECRET_LENGTH;

/// The identity of a call: 128 evenly spread bits.
///
/// Make it with a [`Fingerprinter`], or convert the `u128` from a keyed hash of your own.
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

/// Makes [`Fingerprint`]s under a secret key, so that no sender can aim at another's entry or
/// bucket. The values may change between versions of this crate: do not store them.
#[derive(Clone)]
pub struct Fingerprinter {
    hasher: SipHasher13,
    checksum_secret: [u8; DEFAULT_SECRET_LENGTH],
}

impl Fingerprinter {
    /// `key` should be random, and drawn anew at each start.
    pub fn new(key: [u8; 16]) -> Self {
        let hasher = SipHasher13::new_with_key(&key);
        let mut checksum_secret = [0; DEFAULT_SECRET_LENGTH];
        // No call hashes to these: its input to the hasher is longer than a byte.
        for (index, chunk) in (0u8..).zip(checksum_secret.chunks_exact_mut(16)) {
            chunk.copy_from_slice(&hasher.hash(&[index]).as_bytes());
        }
        Self { hasher, checksum_secret }
    }

    /// The fingerprint of a call. Pass an empty `payload` if it has no bulk data.
    ///
    /// `parts` should cover the sender, transaction id, procedure, credentials and arguments. They
    /// go through SipHash-1-3, each with its length, so moving a boundary changes the result.
    ///
    /// All of `payload` enters through XXH3-128 under a secret made from the key. That is many
    /// times faster, but not cryptographic: a collision in it could confuse two calls only if
    /// their `parts` were equal.
    pub fn fingerprint(&self, parts: &[&[u8]], payload: &[u8]) -> Fingerprint {
        let mut hasher = self.hasher;
        hasher.write_usize(payload.len());
        if !payload.is_empty() {
            let checksum = XxHash3_128::oneshot_with_secret(&self.checksum_secret, payload);
            hasher.write_u128(checksum.expect("the secret has the default length"));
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

//! Entries that outlive their process: sealed one by one, in a ring of memory or in a file.
//!
//! A server appends what it must not forget to a [`Ring`] in memory that the kernel keeps, such as
//! a shared mapping. That takes no system call and no lock that a dead process could hold. At its
//! next start it reads the entries back, and gives their replies to its resent calls.
//!
//! ```
//! use std::sync::atomic::AtomicU64;
//! use pacenfs_drc::journal::{Key, Ring};
//!
//! let memory: Vec<AtomicU64> = (0..1024).map(|_| AtomicU64::new(0)).collect();
//! let key = Key::new(*b"a key that lasts");
//!
//! let mut sealed = Vec::new();
//! key.seal(1, b"xid 7: removed", &mut sealed);
//! Ring::open(&memory[..], &key).0.push(&sealed);
//!
//! // The process dies here, and the next one is given the same memory.
//! let (_ring, found) = Ring::open(&memory[..], &key);
//! let bodies: Vec<_> = key.entries(&found).map(|entry| entry.body).collect();
//! assert_eq!(bodies, [b"xid 7: removed"]);
//! ```
//!
//! Nothing but the entries is stored: no head, tail or index. Each has a sequence number and a MAC.
//! So an entry that is torn, overwritten, damaged or foreign is not found, the others still are,
//! and the numbers show what is missing.
//!
//! An entry is `drc1`, the body's length (4 bytes), the sequence number (8), the body padded with
//! zeros to a multiple of 8, and SipHash-2-4 of all that (8). Numbers are big-endian.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use siphasher::sip::SipHasher24;

const WORD: usize = size_of::<u64>();
const MARK: &[u8; 4] = b"drc1";
const HEAD_LEN: usize = 2 * WORD;

/// The longest body of an entry.
pub const MAX_BODY: usize = 4096;

/// The secret that seals entries. It must last as long as they do.
#[derive(Clone)]
pub struct Key(SipHasher24);

/// An entry whose seal is intact.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The number that it was sealed with.
    pub sequence: u64,
    /// What was sealed.
    pub body: &'a [u8],
    /// Where it lies, with its seal, in the bytes that were searched.
    pub span: Range<usize>,
}

impl Key {
    /// `key` should be random.
    pub fn new(key: [u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(&key))
    }

    /// Appends an entry to `out`.
    ///
    /// # Panics
    ///
    /// If `body` is longer than [`MAX_BODY`].
    pub fn seal(&self, sequence: u64, body: &[u8], out: &mut Vec<u8>) {
        assert!(body.len() <= MAX_BODY, "an entry of {} bytes is too long", body.len());
        let start = out.len();
        out.extend(MARK);
        out.extend((body.len() as u32).to_be_bytes());
        out.extend(sequence.to_be_bytes());
        out.extend(body);
        out.resize(start + HEAD_LEN + body.len().next_multiple_of(WORD), 0);
        let mac = self.0.hash(&out[start..]);
        out.extend(mac.to_be_bytes());
    }

    /// The intact entries in `bytes`, in the order in which they lie. All else is skipped.
    pub fn entries<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = Entry<'a>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let entry =
                (next..bytes.len()).step_by(WORD).find_map(|at| self.entry_at(bytes, at))?;
            next = entry.span.end;
            Some(entry)
        })
    }

    fn entry_at<'a>(&self, bytes: &'a [u8], at: usize) -> Option<Entry<'a>> {
        let (len, rest) = bytes[at..].strip_prefix(MARK)?.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        let len = Some(u32::from_be_bytes(*len) as usize).filter(|&len| len <= MAX_BODY)?;
        let mac_at = at + HEAD_LEN + len.next_multiple_of(WORD);
        let mac = u64::from_be_bytes(*bytes.get(mac_at..)?.first_chunk()?);
        (mac == self.0.hash(&bytes[at..mac_at])).then(|| Entry {
            sequence: u64::from_be_bytes(*sequence),
            body: &rest[..len],
            span: at..mac_at + WORD,
        })
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

/// The newest entries, in memory that the caller supplies. Each overwrites the oldest.
#[derive(Debug)]
pub struct Ring<M> {
    memory: M,
    /// The word at which the next entry starts, if it fits there.
    next: usize,
}

impl<M: Deref<Target = [AtomicU64]>> Ring<M> {
    /// Uses memory that holds no entries, without reading it.
    pub fn new(memory: M) -> Self {
        Self { memory, next: 0 }
    }

    /// Goes on after the entry with the highest number. `memory` may hold anything. Also returns a
    /// copy of it, for [`Key::entries`].
    pub fn open(memory: M, key: &Key) -> (Self, Vec<u8>) {
        let words: Vec<_> = memory.iter().map(|word| word.load(Relaxed).to_ne_bytes()).collect();
        let copy = words.into_flattened();
        let newest = key.entries(&copy).max_by_key(|entry| entry.sequence);
        (Self { memory, next: newest.map_or(0, |entry| entry.span.end / WORD) }, copy)
    }

    /// Stores one entry that [`Key::seal`] made.
    ///
    /// # Panics
    ///
    /// If it is larger than the memory.
    pub fn push(&mut self, sealed: &[u8]) {
        let (words, _) = sealed.as_chunks::<WORD>();
        if self.next + words.len() > self.memory.len() {
            self.next = 0;
        }
        for (word, bytes) in self.memory[self.next..][..words.len()].iter().zip(words) {
            word.store(u64::from_ne_bytes(*bytes), Release);
        }
        self.next += words.len();
    }

    /// The memory that it was given.
    pub fn memory(&self) -> &M {
        &self.memory
    }
}

//! Buffers for the largest records, used again and again.
//!
//! The allocator gives memory of this size back to the kernel, and faulting it in again costs a
//! stream of writes more than copying its data does.

use bytes::Bytes;
use parking_lot::Mutex;

/// One for each call of a client's usual window.
const MAX_SPARE: usize = 16;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// An empty buffer. Every caller must ask for the same `capacity`.
pub(super) fn take(capacity: usize) -> Vec<u8> {
    let spare = SPARE.lock().pop();
    spare.unwrap_or_else(|| Vec::with_capacity(capacity))
}

/// The contents of `buffer`, which becomes spare when the last slice of them is dropped.
pub(super) fn lend(buffer: Vec<u8>) -> Bytes {
    Bytes::from_owner(Lent(buffer))
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.clear();
        let mut spare = SPARE.lock();
        if spare.len() < MAX_SPARE {
            spare.push(std::mem::take(&mut self.0));
        }
    }
}

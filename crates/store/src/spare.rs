//! Large buffers, used again and again.
//!
//! The allocator gives memory of this size back to the kernel, and faulting it in again costs a
//! stream more than copying its data does. Spare buffers are bounded, and freed when unused.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The large transfer sizes that clients use.
const SIZES: [usize; 4] = [128 << 10, 256 << 10, 512 << 10, 1 << 20];

/// Room for a call's header besides.
const HEADROOM: usize = 4096;

/// One of the largest for each call of a client's usual window.
const MAX_BYTES: usize = 16 * ((1 << 20) + HEADROOM);

/// A buffer that is not needed for this long is freed, at most as long again later.
const IDLE: Duration = Duration::from_secs(2);

static SPARE: Mutex<Shelves> = Mutex::new(Shelves::new());
static RESTOCKED: Notify = Notify::const_new();

/// The capacity that [`take`] gives for `len` bytes. It is hardly more.
pub fn capacity_for(len: usize) -> usize {
    shelf_for(len).map_or(len, |shelf| SIZES[shelf] + HEADROOM)
}

fn shelf_for(len: usize) -> Option<usize> {
    SIZES.iter().position(|&size| (size..=size + HEADROOM).contains(&len))
}

/// An empty buffer for `len` bytes.
pub fn take(len: usize) -> Vec<u8> {
    let spare = shelf_for(len).and_then(|shelf| SPARE.lock().take(shelf));
    spare.unwrap_or_else(|| Vec::with_capacity(capacity_for(len)))
}

/// The contents of `buffer`, holding hardly more memory than they fill. If it came from [`take`],
/// it is spare once the last slice of them is dropped.
pub fn lend(buffer: Vec<u8>) -> Bytes {
    match shelf_for(buffer.len()).filter(|&it| buffer.capacity() == SIZES[it] + HEADROOM) {
        Some(shelf) => Bytes::from_owner(Lent { shelf, buffer }),
        None => buffer.into_boxed_slice().into(),
    }
}

/// Frees the buffers that go unused. It never ends, and has no timer while none are spare.
pub async fn free_when_idle() {
    loop {
        // All that wait are woken, since any of them may be dropped with its server.
        let restocked = RESTOCKED.notified();
        if SPARE.lock().bytes == 0 {
            restocked.await;
        }
        tokio::time::sleep(IDLE).await;
        let unused = SPARE.lock().remove_unused();
        drop(unused);
    }
}

struct Lent {
    shelf: usize,
    buffer: Vec<u8>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spare = SPARE.lock();
        let was_empty = spare.bytes == 0;
        spare.put_if_room(self.shelf, &mut self.buffer);
        drop(spare);
        if was_empty {
            RESTOCKED.notify_waiters();
        }
    }
}

struct Shelves {
    /// A stack for each size, so that the buffer taken is the one most likely in the CPU's cache.
    stacks: [Vec<Vec<u8>>; SIZES.len()],
    /// How many at the bottom of each have not been taken since the last look.
    unused: [usize; SIZES.len()],
    bytes: usize,
}

impl Shelves {
    const fn new() -> Self {
        Self { stacks: [const { Vec::new() }; SIZES.len()], unused: [0; SIZES.len()], bytes: 0 }
    }

    fn take(&mut self, shelf: usize) -> Option<Vec<u8>> {
        let buffer = self.stacks[shelf].pop()?;
        self.unused[shelf] = self.unused[shelf].min(self.stacks[shelf].len());
        self.bytes -= buffer.capacity();
        Some(buffer)
    }

    fn put_if_room(&mut self, shelf: usize, buffer: &mut Vec<u8>) {
        if self.bytes + buffer.capacity() <= MAX_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.stacks[shelf].push(std::mem::take(buffer));
        }
    }

    fn remove_unused(&mut self) -> Vec<Vec<u8>> {
        let mut removed = Vec::new();
        for (stack, unused) in self.stacks.iter_mut().zip(&mut self.unused) {
            removed.extend(stack.drain(..*unused));
            *unused = stack.len();
        }
        self.bytes -= removed.iter().map(Vec::capacity).sum::<usize>();
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_buffers_are_bounded_and_only_those_in_use_stay() {
        let mut shelves = Shelves::new();
        for _ in 0..40 {
            shelves.put_if_room(3, &mut Vec::with_capacity(capacity_for(1 << 20)));
        }
        assert_eq!((shelves.bytes, shelves.remove_unused().len()), (MAX_BYTES, 0));
        let mut busy = shelves.take(3).unwrap();
        shelves.put_if_room(3, &mut busy);
        assert_eq!(shelves.remove_unused().len(), 15);
        assert_eq!((shelves.remove_unused().len(), shelves.bytes), (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_buffer_comes_back_empty_and_is_freed_when_idle() {
        tokio::spawn(free_when_idle());
        tokio::time::sleep(IDLE / 2).await;
        let mut buffer = take(SIZES[0]);
        buffer.resize(SIZES[0], 7);
        let address = buffer.as_ptr();
        let slice = lend(buffer).slice(..1);
        assert_eq!(SPARE.lock().bytes, 0, "a slice of it is still in use");
        drop(slice);
        let mut again = take(SIZES[0] + 200);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));

        again.resize(SIZES[0], 7);
        drop(lend(again));
        assert!(SPARE.lock().bytes > 0);
        tokio::time::sleep(IDLE * 5 / 2).await;
        assert_eq!(SPARE.lock().bytes, 0);
    }
}

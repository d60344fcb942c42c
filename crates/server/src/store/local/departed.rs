//! Keeps the inode numbers of removed directories from being used again at once.
//!
//! Without generations a new one would get the old one's handle. A client that is yet to see its
//! own RMDIR end then takes one for the other, and fails a MKDIR that succeeded. Other files are
//! not held, since that would keep their space.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::clock::Moment;
use super::usage::Counted;

const MAX_HELD: usize = 128;

/// A `T` is whatever holds a file open.
pub(super) struct Departed<T> {
    /// For all the stores that share the count.
    capacity: usize,
    in_process: &'static AtomicUsize,
    held: Mutex<VecDeque<(T, Moment, Counted)>>,
}

impl<T> Departed<T> {
    pub(super) fn new(descriptors: usize, in_process: &'static AtomicUsize) -> Self {
        Self { capacity: descriptors.min(MAX_HELD), in_process, held: Mutex::default() }
    }

    pub(super) fn hold(&self, file: T, now: Moment) {
        let mut held = self.held.lock();
        held.push_back((file, now, Counted::within(self.in_process)));
        let is_full = self.in_process.load(Relaxed) > self.capacity;
        let oldest = if is_full { held.pop_front() } else { None };
        // Closing can block, so it waits until the lock is free.
        drop((held, oldest));
    }

    /// Lets go of each file whose time of removal `is_old`.
    pub(super) fn release(&self, is_old: impl Fn(Moment) -> bool) {
        let mut held = self.held.lock();
        let count = held.iter().take_while(|(_, removed, _)| is_old(*removed)).count();
        let released: Vec<_> = held.drain(..count).collect();
        drop((held, released));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.lock().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn it_holds_only_the_newest_files_and_only_until_they_are_old() {
        static IN_PROCESS: AtomicUsize = AtomicUsize::new(0);
        let ([departed, other], start) =
            ([2; 2].map(|it| Departed::new(it, &IN_PROCESS)), Moment::now());
        let after = |seconds| start.plus(Duration::from_secs(seconds));
        let files = [(); 3].map(Arc::new);
        let held = || files.each_ref().map(|file| Arc::strong_count(file) > 1);
        files.iter().zip(0..).for_each(|(file, at)| departed.hold(Arc::clone(file), after(at)));
        other.hold(Arc::clone(&files[0]), start);
        assert_eq!(held(), [false, true, true]);
        departed.release(|removed| removed < after(2));
        assert_eq!(held(), [false, false, true]);
    }
}

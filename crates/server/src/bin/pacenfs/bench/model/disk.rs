//! A model of a page cache over a disk with one head. It has no clock: it says what the disk does
//! next and how long that takes, and is told when that is done.
//!
//! Written data leaves the cache once it is on the disk, as if files were far larger than memory.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use pacenfs::store::{ByteRange, FileId};
use rangemap::RangeSet;

use super::timing::Access;

pub(crate) const BYTES_PER_SECOND: u64 = 50_000_000;
pub(crate) const SEEK: Duration = Duration::from_millis(8);
pub(crate) const SYNC: Duration = Duration::from_millis(8);
/// The most that is moved before waiters are looked at again.
const STEP: u64 = 128 << 10;
/// A queued transfer takes in the one that follows on from it until it has been this long, by
/// direction. Then the others get a turn.
const MERGE_LIMIT: [u64; 2] = [8 << 20, 16 << 20];
const READ_CACHE: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    In,
    Out,
}

#[derive(Clone)]
struct Transfer {
    direction: Direction,
    file: FileId,
    left: Range<u64>,
    /// Where it first started, however much is done.
    origin: u64,
}

#[derive(Default)]
struct File {
    size: u64,
    dirty: RangeSet<u64>,
    /// Read from the disk, and still cached.
    clean: RangeSet<u64>,
    /// What is in the disk's queue, by direction.
    queued: [RangeSet<u64>; 2],
}

/// A read or a commit, and the bytes that must still move for it.
struct Waiter<T> {
    ticket: T,
    direction: Direction,
    file: FileId,
    left: RangeSet<u64>,
}

enum Job<T> {
    Transfer(Transfer),
    Sync(Vec<T>),
}

/// `T` stands for a caller, and is handed back when its call is done.
#[derive(smart_default::SmartDefault)]
pub(super) struct Disk<T> {
    dirty_limit: u64,
    dirty_bytes: u64,
    files: BTreeMap<FileId, File>,
    /// What was read, oldest first.
    read_order: VecDeque<(FileId, Range<u64>)>,
    read_bytes: u64,
    /// Writes that wait for room in the cache.
    throttled: VecDeque<(T, FileId, Range<u64>)>,
    waiters: Vec<Waiter<T>>,
    queue: VecDeque<Job<T>>,
    current: Option<Job<T>>,
    head: Option<(FileId, u64)>,
    done: Vec<T>,
}

impl<T> Disk<T> {
    /// Writers wait at `dirty_limit`, and the cache starts writing out at half of it.
    pub(super) fn new(dirty_limit: u64) -> Self {
        Self { dirty_limit, ..Self::default() }
    }

    pub(super) fn submit(&mut self, ticket: T, access: Access, file: FileId, range: ByteRange) {
        let direction = match access {
            Access::Read => Direction::In,
            Access::Commit => Direction::Out,
            Access::Write => {
                self.throttled.push_back((ticket, file, range.start..range.end));
                return self.admit_writes();
            }
        };
        let left = self.enqueue(direction, file, range.start..range.end);
        self.park(Waiter { ticket, direction, file, left });
    }

    /// Read-ahead, or write-behind.
    pub(super) fn start(&mut self, access: Access, file: FileId, range: ByteRange) {
        let size = self.files.get(&file).map_or(0, |file| file.size);
        let direction = if access == Access::Read { Direction::In } else { Direction::Out };
        self.enqueue(direction, file, range.start..range.end.min(size));
    }

    /// The callers whose calls have finished since the last time.
    pub(super) fn take_done(&mut self) -> impl Iterator<Item = T> {
        self.done.drain(..)
    }

    /// Starts the next thing that the disk has to do, and says how long it takes.
    pub(super) fn begin_step(&mut self) -> Option<Duration> {
        self.flush_if_needed();
        let Job::Transfer(transfer) = self.queue.front_mut()? else {
            self.current = self.queue.pop_front();
            return Some(SYNC);
        };
        let Range { start, end } = transfer.left;
        let step = Transfer { left: start..end.min(start + STEP), ..transfer.clone() };
        transfer.left.start = step.left.end;
        if transfer.left.is_empty() {
            self.queue.pop_front();
        }
        let has_to_seek = self.head.replace((step.file, step.left.end)) != Some((step.file, start));
        let moving = Duration::from_nanos(length(&step.left) * 1_000_000_000 / BYTES_PER_SECOND);
        self.current = Some(Job::Transfer(step));
        Some(if has_to_seek { SEEK + moving } else { moving })
    }

    pub(super) fn finish_step(&mut self) {
        match self.current.take() {
            Some(Job::Sync(tickets)) => self.done.extend(tickets),
            Some(Job::Transfer(step)) => self.finish_transfer(step),
            None => {}
        }
    }

    fn finish_transfer(&mut self, Transfer { direction, file: id, left: moved, .. }: Transfer) {
        let file = self.files.entry(id).or_default();
        file.queued[direction as usize].remove(moved.clone());
        if direction == Direction::Out {
            file.dirty.remove(moved.clone());
            self.dirty_bytes -= length(&moved);
            self.admit_writes();
        } else {
            self.cache(id, moved.clone());
        }
        let is_served = |waiter: &mut Waiter<T>| {
            if (waiter.direction, waiter.file) == (direction, id) {
                waiter.left.remove(moved.clone());
            }
            waiter.left.is_empty()
        };
        let served: Vec<_> = self.waiters.extract_if(.., is_served).collect();
        served.into_iter().for_each(|waiter| self.park(waiter));
    }

    fn cache(&mut self, id: FileId, range: Range<u64>) {
        self.files.entry(id).or_default().clean.insert(range.clone());
        self.read_bytes += length(&range);
        self.read_order.push_back((id, range));
        while let Some((id, oldest)) =
            self.read_order.pop_front_if(|_| self.read_bytes > READ_CACHE)
        {
            self.read_bytes -= length(&oldest);
            self.files.entry(id).or_default().clean.remove(oldest);
        }
    }

    fn park(&mut self, waiter: Waiter<T>) {
        match waiter.direction {
            _ if !waiter.left.is_empty() => self.waiters.push(waiter),
            Direction::In => self.done.push(waiter.ticket),
            Direction::Out => self.sync(waiter.ticket),
        }
    }

    /// A sync that has not started serves all who come. It follows the data of other commits, so
    /// that they can share it, and goes ahead of what no commit waits for.
    fn sync(&mut self, ticket: T) {
        for job in &mut self.queue {
            if let Job::Sync(tickets) = job {
                return tickets.push(ticket);
            }
        }
        let is_awaited = |job: &Job<T>| {
            let Job::Transfer(Transfer { direction: Direction::Out, file, left, .. }) = job else {
                return false;
            };
            let mut commits =
                self.waiters.iter().filter(|waiter| waiter.direction == Direction::Out);
            commits.any(|commit| commit.file == *file && commit.left.overlaps(left))
        };
        let place = self.queue.iter().rposition(is_awaited).map_or(0, |last| last + 1);
        self.queue.insert(place, Job::Sync(vec![ticket]));
    }

    fn admit_writes(&mut self) {
        while let Some((ticket, id, range)) = self.throttled.pop_front_if(|(_, _, range)| {
            self.dirty_bytes == 0 || self.dirty_bytes + length(range) <= self.dirty_limit
        }) {
            if !range.is_empty() {
                let file = self.files.entry(id).or_default();
                self.dirty_bytes += file.dirty.gaps(&range).map(|gap| length(&gap)).sum::<u64>();
                file.size = file.size.max(range.end);
                file.clean.remove(range.clone());
                file.dirty.insert(range);
            }
            self.done.push(ticket);
        }
    }

    /// As the kernel's flusher does: once much is dirty, writes out the file that has the most.
    fn flush_if_needed(&mut self) {
        let is_needed = self.dirty_bytes > self.dirty_limit / 2 || !self.throttled.is_empty();
        let is_writing = |file: &File| !file.queued[Direction::Out as usize].is_empty();
        if is_needed && !self.files.values().any(is_writing) {
            let dirty_bytes = |file: &File| file.dirty.iter().map(length).sum::<u64>();
            if let Some((&id, _)) = self.files.iter().max_by_key(|(_, file)| dirty_bytes(file)) {
                self.enqueue(Direction::Out, id, 0..u64::MAX);
            }
        }
    }

    /// Queues the bytes of `range` that have to move and are not queued yet. Returns all that have to.
    fn enqueue(&mut self, direction: Direction, id: FileId, range: Range<u64>) -> RangeSet<u64> {
        if range.is_empty() {
            return RangeSet::new();
        }
        let file = self.files.entry(id).or_default();
        let needed: RangeSet<u64> = match direction {
            Direction::In => {
                file.dirty.gaps(&range).flat_map(|gap| gaps(&file.clean, &gap)).collect()
            }
            Direction::Out => {
                let clip =
                    |dirty: &Range<u64>| dirty.start.max(range.start)..dirty.end.min(range.end);
                file.dirty.overlapping(&range).map(clip).collect()
            }
        };
        let queued = &mut file.queued[direction as usize];
        for left in needed.iter().flat_map(|range| gaps(queued, range)).collect::<Vec<_>>() {
            queued.insert(left.clone());
            merge_or_push(
                &mut self.queue,
                Transfer { direction, file: id, origin: left.start, left },
            );
        }
        needed
    }
}

fn merge_or_push<T>(queue: &mut VecDeque<Job<T>>, new: Transfer) {
    for job in queue.iter_mut().rev() {
        if let Job::Transfer(old) = job
            && (old.direction, old.file, old.left.end) == (new.direction, new.file, new.left.start)
            && old.left.end - old.origin < MERGE_LIMIT[new.direction as usize]
        {
            old.left.end = new.left.end;
            return;
        }
    }
    queue.push_back(Job::Transfer(new));
}

fn gaps(set: &RangeSet<u64>, within: &Range<u64>) -> Vec<Range<u64>> {
    set.gaps(within).collect()
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

#[cfg(test)]
#[path = "disk_tests.rs"]
mod tests;

//! Drives a full table from several threads.

use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::tables::{BATCH, Contender, Outcome, Table};

/// The size of a REMOVE's reply.
const REPLY_LEN: usize = 144;
/// Virtual time between new calls: short enough that a million entries do not expire.
const MICROS_PER_CALL: u64 = 100;
/// Arrivals that a thread takes from the run's total at once.
const SHARE: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub struct Load {
    pub name: &'static str,
    resent_percent: u64,
}

pub const MISS_HEAVY: Load = Load { name: "miss-heavy", resent_percent: 5 };
pub const MIXED: Load = Load { name: "mixed", resent_percent: 50 };
pub const HIT_HEAVY: Load = Load { name: "hit-heavy", resent_percent: 95 };

/// A table that has been filled, and the calls that it has seen.
pub struct Rig {
    table: Box<dyn Table>,
    entries: u64,
    /// New calls are numbered in order, across all threads and runs.
    next_call: AtomicU64,
}

pub struct Run {
    pub elapsed: Duration,
    pub hits: u64,
}

impl Rig {
    pub fn full(contender: &Contender, entries: usize) -> Self {
        let table = (contender.build)(entries);
        let rig = Self { table, entries: entries as u64, next_call: AtomicU64::new(0) };
        // Buckets fill unevenly, so it takes more calls than entries to touch every page.
        rig.run(Load { name: "fill", resent_percent: 0 }, 1, 3 * rig.entries);
        rig
    }

    /// Serves `arrivals` calls, reading no clock between them.
    pub fn run(&self, load: Load, threads: usize, arrivals: u64) -> Run {
        self.drive(load, threads, arrivals, || ()).0
    }

    /// The nanoseconds that each of `arrivals` calls took, and each batch's prefetch.
    pub fn latencies(&self, load: Load, threads: usize, arrivals: u64) -> Histogram<u64> {
        let empty = || Histogram::new_with_max(60_000_000_000, 2).expect("valid bounds");
        self.drive(load, threads, arrivals, empty).1.into_iter().sum()
    }

    fn drive<W: Watch>(
        &self,
        load: Load,
        threads: usize,
        arrivals: u64,
        new_watch: impl Fn() -> W + Sync,
    ) -> (Run, Vec<W>) {
        let (taken, barrier) = (AtomicU64::new(0), Barrier::new(threads));
        let work = |thread: usize| {
            let (mut watch, mut calls) = (new_watch(), Calls::new(self, load, thread));
            barrier.wait();
            let (start, mut hits) = (Instant::now(), 0);
            while let left @ 1.. = arrivals.saturating_sub(taken.fetch_add(SHARE, Relaxed)) {
                hits += self.serve(&mut calls, left.min(SHARE), &mut watch);
            }
            (start..Instant::now(), hits, watch)
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let handles: Vec<_> = (0..threads).map(|it| scope.spawn(move || work(it))).collect();
            handles.into_iter().map(|handle| handle.join().expect("a worker failed")).collect()
        });
        let start = results.iter().map(|(span, ..)| span.start).min().expect("a thread");
        let end = results.iter().map(|(span, ..)| span.end).max().expect("a thread");
        let run = Run { elapsed: end - start, hits: results.iter().map(|(_, hits, _)| hits).sum() };
        (run, results.into_iter().map(|(.., watch)| watch).collect())
    }

    /// Serves the next `count` calls, and says how many were hits.
    fn serve(&self, calls: &mut Calls<'_>, count: u64, watch: &mut impl Watch) -> u64 {
        let mut hits = 0;
        for _ in 0..count.div_ceil(BATCH as u64) {
            let arrivals: [_; BATCH] = std::array::from_fn(|_| calls.next());
            let hash = |number| u128::from(scramble(number)) << 64 | u128::from(scramble(!number));
            let batch = arrivals.map(|(number, _)| hash(number));
            watch.time(|| self.table.prefetch(&batch));
            for (call, (number, now)) in batch.into_iter().zip(arrivals) {
                let reply = &REPLIES[number as usize % REPLIES.len()];
                let outcome = watch.time(|| self.table.serve(call, now, reply));
                hits += u64::from(outcome == Outcome::Replayed);
            }
        }
        hits
    }
}

static REPLIES: [[u8; REPLY_LEN]; 4] =
    [[1; REPLY_LEN], [2; REPLY_LEN], [3; REPLY_LEN], [4; REPLY_LEN]];

/// One thread's arrivals: new calls, and resends of any thread's recent calls.
struct Calls<'a> {
    rig: &'a Rig,
    load: Load,
    random: u64,
    fresh: std::ops::Range<u64>,
    now: Duration,
}

impl<'a> Calls<'a> {
    fn new(rig: &'a Rig, load: Load, thread: usize) -> Self {
        let random = scramble(rig.next_call.load(Relaxed) + thread as u64);
        Self { rig, load, random, fresh: 0..0, now: Duration::ZERO }
    }

    #[inline]
    fn next(&mut self) -> (u64, Duration) {
        if self.fresh.is_empty() {
            // Numbers are taken in blocks, so that the counter is not what is measured.
            let block = (self.rig.entries / 64).clamp(1, 256);
            let first = self.rig.next_call.fetch_add(block, Relaxed);
            self.fresh = first..first + block;
            self.now = Duration::from_micros(first * MICROS_PER_CALL);
        }
        self.random += 1;
        let dice = scramble(self.random);
        let below = |bound: u64, bits: u64| (u64::from(bits as u32) * bound) >> 32;
        let resent = below(100, dice) < self.load.resent_percent;
        // The newer half of the entries, which every table should still hold.
        let back = if resent { 1 + below(self.rig.entries / 2, dice >> 32) } else { 0 };
        let number = self.fresh.start - back;
        self.fresh.start += u64::from(!resent);
        (number, self.now)
    }
}

/// Spreads consecutive numbers over all 64 bits (SplitMix64).
#[inline]
fn scramble(number: u64) -> u64 {
    let bits = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

trait Watch: Send {
    fn time<T>(&mut self, serve: impl FnOnce() -> T) -> T;
}

impl Watch for () {
    #[inline]
    fn time<T>(&mut self, serve: impl FnOnce() -> T) -> T {
        serve()
    }
}

impl Watch for Histogram<u64> {
    #[inline]
    fn time<T>(&mut self, serve: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = serve();
        self.saturating_record(start.elapsed().as_nanos() as u64);
        outcome
    }
}

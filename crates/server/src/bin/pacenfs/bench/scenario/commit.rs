//! `commit`: what a COMMIT costs a stream, with whole-file syncs and with ranges and write-behind.

use std::time::Duration;

use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Block, Error, FileIndex, Group, Plan, Profile, Request, Script, Step};
use pacenfs_xdr::nfs::Procedure;

use super::lab::{KIB, Lab, MIB, OFF, ON, PartEntry, slow_disk};
use crate::bench::model::BYTES_PER_SECOND;
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Setup, Storage};
use crate::units::format_size;

pub(super) const PARTS: &[PartEntry] =
    &[("ranged", ranged), ("whole-file", whole_file), ("beside-dirty", beside_dirty)];

const FILE: FileIndex = FileIndex(0);
const SIZE: u32 = 32 * KIB;
const DEPTH: usize = 16;
/// So large that the model never starts writing by itself, as on a server with much memory.
const DISK_CACHE: u64 = 2048 * MIB;

const RANGED_STREAM: Stream = Stream { segment: 16 * MIB, segments: 12, is_ranged: true };
const WHOLE_FILE_STREAM: Stream = Stream { segment: 64 * MIB, segments: 3, is_ranged: false };
const DIRTY: u64 = 256 * MIB;
const SMALL_COMMIT: u64 = MIB;
const SMALL_COMMIT_ROUNDS: usize = 5;

/// A writer that offers data at the disk's rate, and after each segment stops for a COMMIT.
#[derive(Clone, Copy)]
struct Stream {
    segment: u64,
    segments: u64,
    /// Whether that COMMIT is of the segment before, or of the whole file.
    is_ranged: bool,
}

fn ranged(lab: &mut Lab<'_>) -> Result<(), Error> {
    let [off, on] = run_stream(lab, RANGED_STREAM, "the one before")?
        .map(|run| run.map(|run| run.measurement.byte_rate()));
    if let Some(off) = off {
        let share = 100.0 * off / BYTES_PER_SECOND as f64;
        lab.failure("off: share of the model disk's bandwidth", share, "%", Bound::Under(60.0));
    }
    if let (Some(off), Some(on)) = (off, on) {
        lab.mark("on: the rate, against off", on / off, "×", Bound::AtLeast(1.7));
    }
    Ok(())
}

fn whole_file(lab: &mut Lab<'_>) -> Result<(), Error> {
    let p99 = |run: Run| run.measurement.load().millis(Procedure::Commit, 0.99);
    let [off, on] = run_stream(lab, WHOLE_FILE_STREAM, "the whole file")?.map(|run| run.map(p99));
    if let Some(off) = off {
        lab.failure("off: COMMIT p99", off, " ms", Bound::AtLeast(1000.0));
    }
    if let (Some(off), Some(on)) = (off, on) {
        lab.mark("on: COMMIT p99 lower than off by", off / on, "×", Bound::AtLeast(5.0));
    }
    Ok(())
}

fn run_stream(lab: &mut Lab<'_>, full: Stream, committed: &str) -> Result<[Option<Run>; 2], Error> {
    let stream = Stream { segment: lab.amount(full.segment).next_multiple_of(SIZE.into()), ..full };
    lab.describe(format!(
        "one TCP stream offered at 50 MB/s, which stops after each of {} segments of {} to COMMIT \
         {committed}; off syncs whole files and has no write-behind",
        stream.segments,
        format_size(stream.segment),
    ));
    let mut run = |variant| {
        let mut setup = Setup::new(Storage::Model(slow_disk(DISK_CACHE)?));
        (setup.write_back.ranged_commit, setup.write_back.write_behind) =
            (variant == ON, variant == ON);
        lab.run(variant, setup, |rig| {
            let size = SIZE.min(rig.session.limits(Transport::Tcp)?.write);
            rig.session.create_files(1)?;
            measure(rig, variant, stream.script(size))
        })
    };
    Ok([run(OFF)?, run(ON)?])
}

impl Stream {
    fn script(self, size: u32) -> Script {
        let pace = Duration::from_secs_f64(f64::from(size) / BYTES_PER_SECOND as f64);
        let layout = Layout::new(1, self.segment, size);
        let length = layout.file_size();
        Box::new((0..self.segments).flat_map(move |index| {
            let blocks = layout
                .blocks_of(FILE)
                .map(move |block| Block { offset: block.offset + index * length, ..block });
            let writes = blocks.flat_map(move |block| {
                [Step::Pace(pace), Step::Call(script::unstable_write(block))]
            });
            let behind =
                |before: u64| Block { file: FILE, offset: before * length, count: length as u32 };
            let commit = match self.is_ranged {
                true => index.checked_sub(1).map(behind).map(Request::Commit),
                false => Some(Request::commit_all(FILE)),
            };
            writes.chain(commit.into_iter().flat_map(alone))
        }))
    }
}

fn beside_dirty(lab: &mut Lab<'_>) -> Result<(), Error> {
    let dirty = lab.amount(DIRTY);
    lab.describe(format!(
        "a COMMIT of 1 MiB beside {} dirty in the same file, {SMALL_COMMIT_ROUNDS} times; neither \
         has write-behind, and off syncs whole files",
        format_size(dirty),
    ));
    let mut run = |variant| {
        let mut setup = Setup::new(Storage::Disk);
        (setup.write_back.ranged_commit, setup.write_back.write_behind) = (variant == ON, false);
        // Near either limit, the server would sync the rest by itself.
        (setup.write_back.dirty_limit, setup.write_back.client_dirty_limit) = (u64::MAX, u64::MAX);
        let run = lab.run(variant, setup, |rig| small_commits(rig, variant, dirty))?;
        if let Some(run) = &run {
            // Otherwise the small range was already clean, or the rest was no longer dirty.
            let stray = (run.figure("syncs") - (SMALL_COMMIT_ROUNDS + 1) as f64).abs();
            lab.mark(
                &format!("{variant}: syncs more or fewer than COMMITs"),
                stray,
                "",
                Bound::AtMost(0.0),
            );
        }
        Ok::<_, Error>(run.map(|run| run.figure("small_commit_ms")))
    };
    if let (Some(off), Some(on)) = (run(OFF)?, run(ON)?) {
        lab.mark(
            "on: the median small COMMIT, faster than off by",
            off / on,
            "×",
            Bound::AtLeast(20.0),
        );
    }
    Ok(())
}

/// Each round dirties the file again, and commits one more small range of it.
fn small_commits(rig: &mut Rig, label: &str, dirty: u64) -> Result<Run, Error> {
    let layout = Layout::new(1, dirty + SMALL_COMMIT, rig.session.limits(Transport::Tcp)?.write);
    let rounds = (0..SMALL_COMMIT_ROUNDS).flat_map(move |_| {
        let writes = layout.blocks_of(FILE).map(script::unstable_write).map(Step::Call);
        writes.chain(alone(Request::Commit(Block {
            file: FILE,
            offset: 0,
            count: SMALL_COMMIT as u32,
        })))
    });
    rig.session.create_files(1)?;
    let syncs = |rig: &Rig| rig.stats().map(|stats| stats.write_back.syncs as f64);
    let before = syncs(rig);
    let run = measure(rig, label, Box::new(rounds))?;
    let run = run.with("syncs", syncs(rig).zip(before).map(|(after, before)| after - before));
    // The closing COMMIT of the whole file is the one other, so the median is a small one's.
    let median = run.measurement.load().millis(Procedure::Commit, 0.5);
    Ok(run.with("small_commit_ms", median))
}

/// A call with no other in flight.
fn alone(request: Request) -> [Step; 3] {
    [Step::Drain, Step::Call(request), Step::Drain]
}

fn measure(rig: &mut Rig, label: &str, script: Script) -> Result<Run, Error> {
    let groups = vec![Group::load(Profile::new(Transport::Tcp, DEPTH), [script])];
    rig.run(label, Plan { groups, time_limit: None })
}

//! `writers`: a few clients each write a file and read it back, over and over.

use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, FileIndex, Group, Plan, Profile, Request, Script, Step};
use pacenfs_xdr::nfs::Stable;

use super::lab::{KIB, Lab, MB, OFF, ON, PartEntry, slow_disk};
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Setup, Storage};
use crate::bench::table::counted;
use crate::units::format_size;

pub(super) const PARTS: &[PartEntry] = &[
    ("slow-unstable", |lab| run(lab, &SLOW)),
    ("slow-stable", |lab| run(lab, &Case { stable: Stable::FileSync, off_seconds: 20.0, ..SLOW })),
    ("disk-unstable", |lab| run(lab, &Case { is_slow: false, rounds: 2, ..SLOW })),
    ("disk-stable", |lab| run(lab, &Case { is_slow: false, stable: Stable::FileSync, ..SLOW })),
];

const WRITERS: [u32; 3] = [1, 2, 5];
const FILE_SIZE: u64 = 30 * MB;
const DEPTH: usize = 16;
const DISK_CACHE: u64 = 32 * MB;

struct Case {
    is_slow: bool,
    stable: Stable,
    /// Runs are of whole rounds, not of a time, so that all have the same mix of reads and writes.
    rounds: usize,
    /// When a run with the feature off is cut short: after its writes, and well into its reads.
    off_seconds: f64,
}

const SLOW: Case = Case { is_slow: true, stable: Stable::Unstable, rounds: 1, off_seconds: 5.0 };

fn run(lab: &mut Lab<'_>, case: &Case) -> Result<(), Error> {
    let kind = if case.stable == Stable::Unstable { "unstable" } else { "stable" };
    lab.describe(format!(
        "each writes {} in {kind} TCP calls of 8 KiB, {DEPTH} in flight, and reads it back, for {}; \
         off has no gathering, write-behind or read-ahead, and is cut short if slow",
        format_size(lab.amount(FILE_SIZE)),
        counted(case.rounds as u32, "round"),
    ));
    for variant in [OFF, ON] {
        let mut alone = f64::NAN;
        for writers in WRITERS {
            // Five writers show the failure well enough.
            if variant == OFF && writers == 2 {
                continue;
            }
            let Some(run) = measure(lab, case, variant, writers)? else { continue };
            let rate = run.measurement.byte_rate();
            let (what, share) =
                (format!("{}: total, against one writer's", run.label), 100.0 * rate / alone);
            if writers == 1 {
                alone = rate;
            } else if variant == OFF {
                lab.failure(&what, share, "%", Bound::Under(90.0));
            } else {
                lab.mark(&what, share, "%", Bound::AtLeast(90.0));
                lab.mark_fairness(&run);
                lab.mark_light_client(&run);
            }
        }
    }
    Ok(())
}

fn measure(
    lab: &mut Lab<'_>,
    case: &Case,
    variant: &str,
    writers: u32,
) -> Result<Option<Run>, Error> {
    let storage = if case.is_slow {
        Storage::Model(slow_disk(lab.amount(DISK_CACHE))?)
    } else {
        Storage::Disk
    };
    let mut setup = Setup::new(storage);
    if variant == OFF {
        let features = &mut setup.write_back;
        (features.gather, features.write_behind, features.read_ahead) = (false, false, false);
    }
    let layout = Layout::new(writers, lab.amount(FILE_SIZE), 8 * KIB);
    let time_limit = (variant == OFF).then(|| lab.seconds(case.off_seconds));
    lab.run(variant, setup, |rig: &mut Rig| {
        rig.session.create_files(writers)?;
        let scripts = layout.all_files().map(|file| write_and_read_back(layout, file, case));
        let load = Group::load(Profile::new(Transport::Tcp, DEPTH), scripts);
        let groups = vec![load, script::light_client(Transport::Tcp)];
        rig.run(&format!("{variant}, {}", counted(writers, "writer")), Plan { groups, time_limit })
    })
}

fn write_and_read_back(layout: Layout, file: FileIndex, case: &Case) -> Script {
    let stable = case.stable;
    let writes = layout.blocks_of(file).map(move |block| Step::Call(Request::Write(block, stable)));
    let commit = (stable == Stable::Unstable)
        .then_some([Step::Call(Request::commit_all(file)), Step::Drain]);
    let reads = layout.blocks_of(file).map(|block| Step::Call(Request::Read(block)));
    let written = writes.chain([Step::Drain]).chain(commit.into_iter().flatten());
    let round = written.chain(reads).chain([Step::Drain]);
    Box::new(std::iter::repeat_n(round, case.rounds).flatten())
}

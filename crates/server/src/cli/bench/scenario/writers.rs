//! `writers`: a few clients each write a file and read it back, over and over.

use pacenfs_xdr::nfs::Stable;

use super::PartEntry;
use super::lab::{KIB, Lab, MB, OFF, ON, slow_disk};
use crate::cli::bench::error::Error;
use crate::cli::bench::load::{FileIndex, Group, Plan, Profile, Request, Script, Step};
use crate::cli::bench::report::{Bound, Run};
use crate::cli::bench::rig::{Rig, Setup, Storage};
use crate::cli::bench::script::{self, Layout};
use crate::cli::bench::table::counted;
use crate::cli::units::format_size;
use crate::client::Transport;

pub(super) const PARTS: &[PartEntry] = &[
    ("slow-unstable", |lab| run(lab, &Case { is_slow: true, seconds: [2.5, 3.5, 7.0], ..REAL })),
    // A file of 30 MB would not be read back in the time that there is.
    ("slow-stable", |lab| {
        run(
            lab,
            &Case {
                is_slow: true,
                stable: Stable::FileSync,
                file_size: 3 * MB,
                seconds: [1.5, 1.5, 2.5],
            },
        )
    }),
    ("disk-unstable", |lab| run(lab, &REAL)),
    ("disk-stable", |lab| run(lab, &Case { stable: Stable::FileSync, ..REAL })),
];

const WRITERS: [u32; 3] = [1, 2, 5];
const DEPTH: usize = 16;
const DISK_CACHE: u64 = 32 * MB;

struct Case {
    is_slow: bool,
    stable: Stable,
    file_size: u64,
    /// How long to run each number of writers.
    seconds: [f64; 3],
}

const REAL: Case =
    Case { is_slow: false, stable: Stable::Unstable, file_size: 30 * MB, seconds: [0.8; 3] };

fn run(lab: &mut Lab<'_>, case: &Case) -> Result<(), Error> {
    let kind = if case.stable == Stable::Unstable { "unstable" } else { "stable" };
    lab.describe(format!(
        "each writes {} in {kind} TCP calls of 8 KiB, {DEPTH} in flight, and reads it back, over \
         and over; off has no gathering, write-behind or read-ahead",
        format_size(lab.amount(case.file_size)),
    ));
    for variant in [OFF, ON] {
        let mut alone = f64::NAN;
        for (writers, seconds) in WRITERS.into_iter().zip(case.seconds) {
            // Five writers show the failure well enough.
            if variant == OFF && writers == 2 {
                continue;
            }
            let Some(run) = measure(lab, case, variant, writers, seconds)? else { continue };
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
    seconds: f64,
) -> Result<Option<Run>, Error> {
    let storage = if case.is_slow {
        Storage::Model(slow_disk(lab.amount(DISK_CACHE))?)
    } else {
        Storage::Disk
    };
    let mut setup = Setup::new(storage);
    if variant == OFF {
        let cures = &mut setup.write_back;
        (cures.gather, cures.write_behind, cures.read_ahead) = (false, false, false);
    }
    let layout = Layout::new(writers, lab.amount(case.file_size), 8 * KIB);
    let time_limit = Some(lab.seconds(seconds));
    lab.run(variant, setup, |rig: &mut Rig| {
        rig.session.create_files(writers)?;
        let scripts = layout.all_files().map(|file| write_and_read_back(layout, file, case.stable));
        let load = Group::load(Profile::new(Transport::Tcp, DEPTH), scripts);
        let groups = vec![load, script::light_client(Transport::Tcp)];
        rig.run(&format!("{variant}, {}", counted(writers, "writer")), Plan { groups, time_limit })
    })
}

fn write_and_read_back(layout: Layout, file: FileIndex, stable: Stable) -> Script {
    let writes = layout.blocks_of(file).map(move |block| Step::Call(Request::Write(block, stable)));
    let commit = (stable == Stable::Unstable)
        .then_some([Step::Call(Request::commit_all(file)), Step::Drain]);
    let reads = layout.blocks_of(file).map(|block| Step::Call(Request::Read(block)));
    let written = writes.chain([Step::Drain]).chain(commit.into_iter().flatten());
    Box::new(written.chain(reads).chain([Step::Drain]).cycle())
}

//! `flood`: clients that send without regard to replies, beside one that behaves.

use std::time::Duration;

use pacenfs::PacingConfig;
use pacenfs_client::Transport;
use pacenfs_load::kernel::resident_bytes;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, FileIndex, Group, Plan, Profile, Reading, Request, Step};

use super::lab::{KIB, Lab, MB, MIB, OFF, ON, PartEntry, paced, slow_disk};
use crate::bench::model::SlowDisk;
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Storage};
use crate::units::format_duration;

pub(super) const PARTS: &[PartEntry] = &[("udp", udp), ("tcp-unread", tcp_unread)];

const SIZE: u32 = 8 * KIB;
const DEPTH: usize = 16;
/// Larger than the disk's cache, so that writing a file again is no cheaper.
const FILE_SIZE: u64 = 16 * MIB;
const DISK_CACHE: u64 = 4 * MB;
/// 40,000 calls a second: six times what the disk takes.
const VOLLEY: usize = 16;
const VOLLEY_INTERVAL: Duration = Duration::from_micros(400);
const OFF_SECONDS: f64 = 3.0;
const ON_SECONDS: f64 = 30.0;
/// An equal share, and a tenth of that for the noise of a measurement.
const MOST_SHARE_PERCENT: f64 = 55.0;
const UNREAD_CALLS: usize = 1024;
const UNREAD_SECONDS: f64 = 1.5;

fn udp(lab: &mut Lab<'_>) -> Result<(), Error> {
    let (short, long) = (lab.seconds(OFF_SECONDS), lab.seconds(ON_SECONDS));
    lab.describe(format!(
        "a UDP client with {DEPTH} writes of 8 KiB in flight, beside a flood of 40,000 a second \
         that ignores replies, for {}; off stops after {}",
        format_duration(long),
        format_duration(short),
    ));
    for (variant, time) in [(OFF, short), (ON, long)] {
        let disk = slow_disk(DISK_CACHE)?;
        let setup = paced(variant, Storage::Model(disk.clone()));
        let Some(run) = lab.run(variant, setup, |rig| flood(rig, variant, time, &disk))? else {
            continue;
        };
        let (what, share) = (
            format!("{variant}: the flood's share of the store"),
            run.figure("flood_share_percent"),
        );
        if variant == OFF {
            lab.failure(&what, share, "%", Bound::AtLeast(MOST_SHARE_PERCENT));
        } else {
            lab.mark(&what, share, "%", Bound::Under(MOST_SHARE_PERCENT));
            mark_memory(lab, &run, PacingConfig::default().udp_total_bytes);
        }
    }
    Ok(())
}

fn flood(rig: &mut Rig, label: &str, time: Duration, disk: &SlowDisk) -> Result<Run, Error> {
    let layout = Layout::new(2, FILE_SIZE, SIZE.min(rig.session.limits(Transport::Udp)?.write));
    rig.session.create_files(layout.files)?;
    // The store is in this process: filled now, it does not count as growth.
    rig.session.fill(layout)?;
    let profile = Profile { gives_up: label == OFF, ..Profile::new(Transport::Udp, DEPTH) };
    let polite = Group::load(profile, [script::endless_writes(layout, FileIndex(0))]);
    let volleys = script::after_every(
        VOLLEY,
        Step::Pace(VOLLEY_INTERVAL),
        script::endless_writes(layout, FileIndex(1)),
    );
    let flood = Group::bystander("flood", Profile { reading: Reading::Never, ..profile }, volleys);
    let groups = vec![polite, flood, script::light_client(Transport::Udp)];
    let run = run_watching_memory(rig, label, Plan { groups, time_limit: Some(time) })?;
    let (all, polite) = (disk.bytes_written() as f64, run.measurement.load().bytes as f64);
    Ok(run.with("flood_share_percent", (all > 0.0).then(|| 100.0 * (1.0 - polite / all))))
}

fn tcp_unread(lab: &mut Lab<'_>) -> Result<(), Error> {
    lab.describe(format!(
        "a TCP client with {DEPTH} reads of 8 KiB in flight, beside one that asks for {UNREAD_CALLS} \
         of the largest and reads no reply"
    ));
    let time_limit = Some(lab.seconds(UNREAD_SECONDS));
    for variant in [OFF, ON] {
        let run = lab.run(variant, paced(variant, Storage::Disk), |rig| {
            let large = Layout::new(1, FILE_SIZE, rig.session.limits(Transport::Tcp)?.read);
            rig.session.create_files(1)?;
            rig.session.fill(large)?;
            let reads = |layout: Layout| {
                script::calls(layout.blocks_of(FileIndex(0)).cycle().map(Request::Read))
            };
            let profile = Profile::new(Transport::Tcp, DEPTH);
            let polite = Group::load(
                profile,
                [reads(Layout::new(1, large.file_size(), SIZE.min(large.size)))],
            );
            let never_reads = Profile { reading: Reading::Never, ..profile };
            let unread =
                Group::bystander("unread", never_reads, Box::new(reads(large).take(UNREAD_CALLS)));
            let groups = vec![polite, unread, script::light_client(Transport::Tcp)];
            run_watching_memory(rig, variant, Plan { groups, time_limit })
        })?;
        if let Some(run) = run.filter(|_| variant == ON) {
            mark_memory(lab, &run, PacingConfig::default().tcp_total_bytes);
        }
    }
    Ok(())
}

/// Adds the most that the server said it held, and the most that the process grew by.
fn run_watching_memory(rig: &mut Rig, label: &str, plan: Plan) -> Result<Run, Error> {
    let (before, mut resident, mut held) = (resident_bytes(), None, None);
    let run = rig.run_watching(label, plan, |server| {
        let pacing = server.stats().pacing;
        held = held.max(Some((pacing.udp_bytes + pacing.tcp_bytes) as u64));
        resident = resident.max(resident_bytes());
    })?;
    let growth = resident.zip(before).map(|(most, before)| most.saturating_sub(before));
    Ok(run.with("queued_MiB", held.map(in_mib)).with("growth_MiB", growth.map(in_mib)))
}

fn mark_memory(lab: &mut Lab<'_>, run: &Run, bound: usize) {
    let bound = Bound::AtMost(in_mib(bound as u64));
    lab.mark("on: the most held in queues", run.figure("queued_MiB"), " MiB", bound);
    lab.mark("on: growth of the whole process", run.figure("growth_MiB"), " MiB", bound);
    lab.mark_light_client(run);
}

fn in_mib(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}

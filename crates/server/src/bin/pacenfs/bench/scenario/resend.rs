//! `resend`: a UDP reader whose timeout has fallen low, against each of the two causes of resends.

use std::sync::Arc;
use std::time::Duration;

use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, FileIndex, Group, Plan, Profile, Reading, Request, Step};

use super::lab::{KIB, Lab, MIB, OFF, ON, PartEntry, paced};
use crate::bench::model::Stalls;
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Setup, Storage};
use crate::bench::table::grouped;
use crate::units::format_duration;

pub(super) const PARTS: &[PartEntry] = &[("stalls", stalls), ("small-buffer", small_buffer)];

const READS: u64 = 6400;
const SIZE: u32 = 8 * KIB;
/// 256 KiB at a time.
const BATCH: usize = 32;
const TIMEOUT_FLOOR: Duration = Duration::from_millis(40);
const STALL_EVERY: u64 = 2 * MIB;
const STALL: Duration = Duration::from_millis(100);
/// 100 Mbit/s.
const LINK_BYTES_PER_SECOND: u64 = 12_500_000;
/// The kernel doubles it, and then it holds a handful of replies.
const CLIENT_BUFFER: usize = 32 << 10;
/// What a READ's reply has beside its data.
const REPLY_HEAD: u64 = 128;
/// With the feature off, the small-buffer client would take minutes.
const OFF_SECONDS: f64 = 6.0;

fn stalls(lab: &mut Lab<'_>) -> Result<(), Error> {
    let layout = describe(lab, "; off has no duplicate request cache either");
    for variant in [OFF, ON] {
        let store = Arc::new(Stalls::new(STALL_EVERY, STALL));
        let setup =
            Setup { has_drc: variant == ON, ..paced(variant, Storage::Model(store.clone())) };
        let measure = |rig: &mut Rig| {
            let run = measure(rig, variant, layout, Reading::Prompt, None)?;
            let repeats = store.reads().checked_sub(run.measurement.load().sent);
            Ok(run.with("resends_at_the_store", repeats.map(|repeats| repeats as f64)))
        };
        let Some(run) = lab.run(variant, setup, measure)? else { continue };
        let (what, repeats) = (
            format!("{variant}: resends that reached the store"),
            run.figure("resends_at_the_store"),
        );
        if variant == OFF {
            lab.failure(&what, repeats, "", Bound::AtLeast(1.0));
        } else {
            lab.mark(&what, repeats, "", Bound::AtMost(0.0));
            mark_time(lab, &run, "the model's stalls", store.time_stalled().as_secs_f64());
        }
    }
    Ok(())
}

fn small_buffer(lab: &mut Lab<'_>) -> Result<(), Error> {
    let short = lab.seconds(OFF_SECONDS);
    let client = "; a model client empties its 64 KiB buffer at 100 Mbit/s; off stops after";
    let layout = describe(lab, &format!("{client} {}", format_duration(short)));
    let reading = Reading::Slow { buffer: CLIENT_BUFFER, bytes_per_second: LINK_BYTES_PER_SECOND };
    let mut run = |variant, time_limit| {
        let measure = |rig: &mut Rig| measure(rig, variant, layout, reading, time_limit);
        lab.run(variant, paced(variant, Storage::Memory), measure)
    };
    let (off, on) = (run(OFF, Some(short))?, run(ON, None)?);
    let per_read =
        |run: &Run| run.measurement.load().resends() as f64 / run.measurement.load().sent as f64;
    if let Some(off) = &off {
        lab.failure("off: resends per 100 reads", 100.0 * per_read(off), "", Bound::AtLeast(1.0));
    }
    let Some(on) = on else { return Ok(()) };
    if let Some(off) = &off {
        let share = 100.0 * per_read(&on) / per_read(off);
        lab.mark("on: resends per read, against off", share, "%", Bound::AtMost(10.0));
    }
    let on_the_link = layout.file_size() + layout.blocks * REPLY_HEAD;
    mark_time(lab, &on, "the model link", on_the_link as f64 / LINK_BYTES_PER_SECOND as f64);
    Ok(())
}

fn describe(lab: &mut Lab<'_>, more: &str) -> Layout {
    let layout = Layout { files: 1, blocks: lab.amount(READS), size: SIZE };
    let reads = grouped(layout.blocks as f64);
    lab.describe(format!(
        "{reads} UDP reads of 8 KiB, {BATCH} at a time, with a 40 ms timeout floor{more}"
    ));
    layout
}

fn measure(
    rig: &mut Rig,
    label: &str,
    asked: Layout,
    reading: Reading,
    time_limit: Option<Duration>,
) -> Result<Run, Error> {
    let layout = Layout { size: asked.size.min(rig.session.limits(Transport::Udp)?.read), ..asked };
    rig.session.create_files(1)?;
    rig.session.fill(layout)?;
    let reads = script::calls(layout.blocks_of(FileIndex(0)).map(Request::Read));
    let mut batches = script::after_every(BATCH, Step::Drain, reads);
    // The first read goes alone, so that the rest have a measured round trip to time out by.
    let steps = batches.next().into_iter().chain([Step::Drain]).chain(batches);
    let profile = Profile { reading, gives_up: true, ..Profile::windowless(BATCH, TIMEOUT_FLOOR) };
    rig.run(label, Plan { groups: vec![Group::load(profile, [Box::new(steps) as _])], time_limit })
}

fn mark_time(lab: &mut Lab<'_>, run: &Run, cause: &str, least_seconds: f64) {
    let excess = 100.0 * (run.measurement.elapsed.as_secs_f64() / least_seconds - 1.0);
    lab.mark(&format!("on: time beyond that of {cause} alone"), excess, "%", Bound::AtMost(15.0));
}

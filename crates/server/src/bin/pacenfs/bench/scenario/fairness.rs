//! `fairness`: whether clients get equal shares, however many calls they keep in flight.

use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, Group, Plan, Profile, Request};
use pacenfs_xdr::nfs::Procedure;

use super::lab::{KIB, Lab, MB, MIB, OFF, ON, PartEntry, paced, slow_disk};
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Storage};

pub(super) const PARTS: &[PartEntry] = &[("udp", udp), ("tcp", tcp), ("reads", reads)];

const SIZE: u32 = 32 * KIB;
const FILE_SIZE: u64 = 64 * MIB;
const SECONDS: f64 = 3.0;
/// Small, so that the disk is the bottleneck almost from the start.
const DISK_CACHE: u64 = 4 * MB;
const SMALL_FILES: u64 = 2048;
const READ_SECONDS: f64 = 6.0;
/// Twice what the model disk takes for the 16 reads that may always run.
const LIGHT_READ_MILLIS: f64 = 260.0;

fn udp(lab: &mut Lab<'_>) -> Result<(), Error> {
    lab.describe("8 UDP clients, each with 64 writes of 32 KiB in flight and no window".to_owned());
    let floor = pacenfs_client::RetryPolicy::default().floor;
    let profiles = [Profile::windowless(64, floor); 8];
    if let Some(off) = measure(lab, OFF, Storage::Disk, &profiles)? {
        let what = "off: socket drops after the opening volley";
        lab.failure(what, off.figure("later_drops"), "", Bound::AtLeast(1.0));
    }
    if let Some(on) = measure(lab, ON, Storage::Disk, &profiles)? {
        lab.mark_no_drops(&on);
        lab.mark_fairness(&on);
        lab.mark_light_client(&on);
    }
    Ok(())
}

fn tcp(lab: &mut Lab<'_>) -> Result<(), Error> {
    lab.describe("a TCP client with 128 writes of 32 KiB in flight, beside one with 8".to_owned());
    let profiles = [128, 8].map(|depth| Profile::new(Transport::Tcp, depth));
    let storage = || slow_disk(DISK_CACHE).map(|disk| Storage::Model(disk));
    if let Some(off) = measure(lab, OFF, storage()?, &profiles)? {
        lab.failure("off: Jain's index", off.measurement.load().fairness(), "", Bound::Under(0.95));
    }
    if let Some(on) = measure(lab, ON, storage()?, &profiles)? {
        lab.mark_fairness(&on);
        lab.mark_light_client(&on);
    }
    Ok(())
}

fn reads(lab: &mut Lab<'_>) -> Result<(), Error> {
    lab.describe(
        "4 TCP clients, each with 64 reads of small files in flight, beside one with 1".to_owned(),
    );
    let layout = Layout::new(lab.amount(SMALL_FILES) as u32, 0, 8 * KIB);
    let time_limit = Some(lab.seconds(READ_SECONDS));
    let reads =
        |seed| script::random(seed, move |random| Request::Read(layout.random_block(random)));
    for variant in [OFF, ON] {
        let setup = paced(variant, Storage::Model(slow_disk(DISK_CACHE)?));
        let run = lab.run(variant, setup, |rig| {
            rig.session.create_files(layout.files)?;
            rig.session.fill(layout)?;
            let heavy = Group::load(Profile::new(Transport::Tcp, 64), (1..=4).map(reads));
            let light = Group::bystander("light", Profile::new(Transport::Tcp, 1), reads(0));
            rig.run(variant, Plan { groups: vec![heavy, light], time_limit })
        })?;
        let Some(light) = run.as_ref().and_then(|run| run.measurement.group("light")) else {
            continue;
        };
        let what = format!("{variant}: the light client's READ p50");
        let millis = light.millis(Procedure::Read, 0.5);
        if variant == OFF {
            lab.failure(&what, millis, " ms", Bound::AtLeast(LIGHT_READ_MILLIS));
        } else {
            lab.mark(&what, millis, " ms", Bound::Under(LIGHT_READ_MILLIS));
        }
    }
    Ok(())
}

fn measure(
    lab: &mut Lab<'_>,
    variant: &str,
    storage: Storage,
    profiles: &[Profile],
) -> Result<Option<Run>, Error> {
    let (transport, time_limit) = (profiles[0].transport, Some(lab.seconds(SECONDS)));
    let gives_up = variant == OFF && transport == Transport::Udp;
    lab.run(variant, paced(variant, storage), |rig: &mut Rig| {
        let size = SIZE.min(rig.session.limits(transport)?.write);
        let layout = Layout::new(profiles.len() as u32, FILE_SIZE, size);
        rig.session.create_files(layout.files)?;
        let scripts = layout.all_files().map(|file| script::endless_writes(layout, file));
        let profiles = profiles.iter().map(|&profile| Profile { gives_up, ..profile });
        let writers = Group::unequal_load(profiles.zip(scripts));
        let groups = vec![writers, script::light_client(transport)];
        let run = rig.run(variant, Plan { groups, time_limit })?;
        Ok(run.with("write_KiB", f64::from(size) / 1024.0))
    })
}

//! `fairness`: whether clients get equal shares, however many calls they keep in flight.

use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, Group, Plan, Profile};

use super::lab::{KIB, Lab, MB, MIB, OFF, ON, PartEntry, paced, slow_disk};
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Storage};

pub(super) const PARTS: &[PartEntry] = &[("udp", udp), ("tcp", tcp)];

const SIZE: u32 = 32 * KIB;
const FILE_SIZE: u64 = 64 * MIB;
const SECONDS: f64 = 3.0;
/// Small, so that the disk is the bottleneck almost from the start.
const DISK_CACHE: u64 = 4 * MB;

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

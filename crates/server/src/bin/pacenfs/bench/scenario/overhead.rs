//! `overhead`: what pacing costs when the store keeps up.

use pacenfs_client::Transport;
use pacenfs_load::script::Layout;
use pacenfs_load::{Error, Group, Plan, Profile};

use super::lab::{KIB, Lab, MIB, OFF, ON, PartEntry, paced};
use crate::bench::report::Bound;
use crate::bench::rig::Storage;
use crate::bench::workload::{Operation, scripts};

/// On UDP, few enough calls that the classic server's socket never overflows.
pub(super) const PARTS: &[PartEntry] = &[
    ("tcp-getattr", |lab| run(lab, Operation::Getattr, Profile::new(Transport::Tcp, 32))),
    ("tcp-read", |lab| run(lab, Operation::RandomRead, Profile::new(Transport::Tcp, 16))),
    ("udp-read", |lab| run(lab, Operation::RandomRead, Profile::new(Transport::Udp, 8))),
    ("udp-write", |lab| run(lab, Operation::Write, Profile::new(Transport::Udp, 2))),
];

const CLIENTS: u32 = 4;
const FILE_SIZE: u64 = 4 * MIB;
const ROUNDS: usize = 21;
const ROUND_SECONDS: f64 = 0.15;

fn run(lab: &mut Lab<'_>, operation: Operation, profile: Profile) -> Result<(), Error> {
    let Profile { depth, transport, .. } = profile;
    lab.describe(format!(
        "{CLIENTS} {transport} clients, {depth} in flight each, transfers of 8 KiB; medians of {ROUNDS} turns"
    ));
    let layout = Layout::new(CLIENTS, lab.amount(FILE_SIZE), 8 * KIB);
    let mut rig = |variant| lab.rig(variant, paced(variant, Storage::Memory));
    let mut rigs = [rig(OFF)?, rig(ON)?];
    for rig in rigs.iter_mut().flatten() {
        rig.session.create_files(layout.files)?;
        rig.session.fill(layout)?;
    }
    let time_limit = Some(lab.seconds(ROUND_SECONDS));
    let plan = || Plan {
        groups: vec![Group::load(profile, scripts(operation, layout, CLIENTS))],
        time_limit,
    };
    if let Some(cost) = lab.alternate(&mut rigs, "", ROUNDS, plan)?.cost_percent {
        lab.mark("the cost of pacing in throughput", cost, "%", Bound::Under(3.0));
    }
    Ok(())
}

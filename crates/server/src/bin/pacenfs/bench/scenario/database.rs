//! `database`: small random I/O on many connections, with a full duplicate request cache and none.

use pacenfs::DEFAULT_DRC_ENTRIES;
use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, Group, Plan, Profile};

use super::lab::{KIB, Lab, MIB, OFF, ON, PartEntry};
use crate::bench::report::Bound;
use crate::bench::rig::{Rig, Setup, Storage};
use crate::bench::table::counted;

pub(super) const PARTS: &[PartEntry] =
    &[("memory", |lab| run(lab, Storage::Memory)), ("disk", |lab| run(lab, Storage::Disk))];

const FILE_SIZE: u64 = 64 * MIB;
const CONNECTIONS: [u32; 4] = [1, 4, 16, 64];
const DEPTH: usize = 16;
const ROUNDS: usize = 9;
const ROUND_SECONDS: f64 = 0.2;

fn run(lab: &mut Lab<'_>, storage: Storage) -> Result<(), Error> {
    lab.describe(format!(
        "random 8 KiB over TCP, 72% reads, a COMMIT per 1,500 writes, {DEPTH} in flight on each \
         connection; off has no duplicate request cache, on a full one; medians of {ROUNDS} turns"
    ));
    let layout = Layout::new(1, lab.amount(FILE_SIZE), 8 * KIB);
    let setup = |has_drc| Setup { has_drc, ..Setup::new(storage.clone()) };
    let mut rigs = [lab.rig(OFF, setup(false))?, lab.rig(ON, setup(true))?];
    for rig in rigs.iter_mut().flatten() {
        prepare(rig, layout, lab.amount(DEFAULT_DRC_ENTRIES as u64))?;
    }
    if let Some(stats) = rigs[1].as_ref().and_then(Rig::stats) {
        let evictions = stats.drc.writes.evictions as f64;
        lab.mark("on: entries that the full cache had evicted", evictions, "", Bound::AtLeast(1.0));
    }
    let (mut costs, mut rates) = (Vec::new(), Vec::new());
    let time_limit = Some(lab.seconds(ROUND_SECONDS));
    for connections in CONNECTIONS {
        let plan = || {
            let scripts = (0..connections).map(script::database(layout));
            Plan {
                groups: vec![Group::load(Profile::new(Transport::Tcp, DEPTH), scripts)],
                time_limit,
            }
        };
        let detail = format!(", {}", counted(connections, "connection"));
        let result = lab.alternate(&mut rigs, &detail, ROUNDS, plan)?;
        costs.extend(result.cost_percent);
        rates.extend(result.rate_on);
    }
    if !costs.is_empty() {
        let mean = costs.iter().sum::<f64>() / costs.len() as f64;
        lab.mark(
            "the cache's cost in throughput, averaged over the four",
            mean,
            "%",
            Bound::Under(3.0),
        );
    }
    if let Some(&at_most_connections) = rates.last() {
        let share = 100.0 * at_most_connections / rates.iter().copied().fold(0.0, f64::max);
        lab.mark(
            "on: the rate at 64 connections, against the best",
            share,
            "%",
            Bound::AtLeast(90.0),
        );
    }
    Ok(())
}

/// Fills the file, and then the cache, with twice the writes that it has room for.
fn prepare(rig: &mut Rig, layout: Layout, writes: u64) -> Result<(), Error> {
    rig.session.create_files(1)?;
    rig.session.fill(layout)?;
    let tiny = Layout::new(1, layout.file_size(), 16);
    let writes = script::random(0, move |random| script::unstable_write(tiny.random_block(random)))
        .take(writes as usize);
    rig.session.run_unmeasured("filling the duplicate request cache", Box::new(writes))
}

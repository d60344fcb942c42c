//! What a part of a scenario is run with, and where it notes its results.

use std::sync::Arc;
use std::time::Duration;

use pacenfs::PacingMode;
use pacenfs_load::{Doing, Error, Plan};
use pacenfs_xdr::nfs::Procedure;

use crate::bench::model::SlowDisk;
use crate::bench::report::{Bound, Mark, Part, Run};
use crate::bench::rig::{Rig, Setup, Site, Storage};

pub(super) const OFF: &str = "off";
pub(super) const ON: &str = "on";
/// The user's server has no feature to turn off, so it is run once, in the place of [`ON`].
const THEIRS: &str = "server";

pub(super) const KIB: u32 = 1 << 10;
pub(super) const MIB: u64 = 1 << 20;
pub(super) const MB: u64 = 1_000_000;

/// A part's name, and the function that runs it.
pub(super) type PartEntry = (&'static str, fn(&mut Lab<'_>) -> Result<(), Error>);

pub(super) struct Lab<'a> {
    site: &'a Site,
    scale: f64,
    variants: &'a [String],
    part: Part,
}

impl<'a> Lab<'a> {
    pub(super) fn new(site: &'a Site, scale: f64, variants: &'a [String], name: &str) -> Self {
        Self { site, scale, variants, part: Part { name: name.to_owned(), ..Part::default() } }
    }

    pub(super) fn into_part(mut self) -> Part {
        // The marks are about our own server and its models.
        if self.site.url.is_some() {
            self.part.marks.clear();
            self.part.runs.iter_mut().for_each(|run| run.label = run.label.replacen(ON, THEIRS, 1));
        }
        self.part
    }

    pub(super) fn describe(&mut self, description: String) {
        self.part.description = description;
    }

    /// An amount of data, scaled.
    pub(super) fn amount(&self, full: u64) -> u64 {
        ((full as f64 * self.scale) as u64).max(1)
    }

    /// A time in seconds, scaled.
    pub(super) fn seconds(&self, full: f64) -> Duration {
        Duration::from_secs_f64(full * self.scale)
    }

    /// A fresh rig, unless `variant` is left out.
    pub(super) fn rig(&mut self, variant: &str, setup: Setup) -> Result<Option<Rig>, Error> {
        self.part.store = self.site.describe(&setup.storage);
        let is_run = match self.site.url {
            Some(_) => variant == ON,
            None => is_chosen(self.variants, variant),
        };
        is_run.then(|| self.site.rig(setup)).transpose()
    }

    /// Runs `variant` on a fresh rig and notes the result, unless it is left out.
    pub(super) fn run(
        &mut self,
        variant: &str,
        setup: Setup,
        measure: impl FnOnce(&mut Rig) -> Result<Run, Error>,
    ) -> Result<Option<Run>, Error> {
        let run = self.rig(variant, setup)?.map(|mut rig| measure(&mut rig)).transpose()?;
        self.part.runs.extend(run.clone());
        Ok(run)
    }

    /// Runs a plan on the two rigs in turn, many times, since a few percent drown in a machine's
    /// drift otherwise. Notes each one's median run.
    pub(super) fn alternate(
        &mut self,
        rigs: &mut [Option<Rig>; 2],
        detail: &str,
        rounds: usize,
        plan: impl Fn() -> Plan,
    ) -> Result<Alternation, Error> {
        let mut runs = [Vec::new(), Vec::new()];
        for round in 0..rounds {
            for side in [round % 2, 1 - round % 2] {
                if let Some(rig) = &mut rigs[side] {
                    runs[side].push(rig.run(&[[OFF, ON][side], detail].concat(), plan())?);
                }
            }
        }
        let rate = |run: &Run| run.measurement.call_rate();
        let costs =
            runs[0].iter().zip(&runs[1]).map(|(off, on)| 100.0 * (1.0 - rate(on) / rate(off)));
        let cost_percent = median(costs.collect(), |&cost| cost);
        let medians = runs.map(|runs| median(runs, rate));
        let rate_on = medians[1].as_ref().map(rate);
        self.part.runs.extend(medians.into_iter().flatten());
        Ok(Alternation { cost_percent, rate_on })
    }

    /// Notes a pass mark.
    pub(super) fn mark(&mut self, what: &str, measured: f64, unit: &'static str, bound: Bound) {
        self.part.marks.push(Mark::new(what, measured, unit, bound));
    }

    /// Notes what shows the failure with the feature off. Without it, the part proves nothing.
    pub(super) fn failure(&mut self, what: &str, measured: f64, unit: &'static str, bound: Bound) {
        self.part.failures.push(Mark::new(what, measured, unit, bound));
    }

    pub(super) fn mark_fairness(&mut self, run: &Run) {
        let what = format!("{}: Jain's index", run.label);
        self.mark(&what, run.measurement.load().fairness(), "", Bound::AtLeast(0.95));
    }

    pub(super) fn mark_no_drops(&mut self, run: &Run) {
        let what = format!("{}: socket drops after the opening volley", run.label);
        self.mark(&what, run.figure("later_drops"), "", Bound::AtMost(0.0));
    }

    pub(super) fn mark_light_client(&mut self, run: &Run) {
        let what = format!("{}: the light client's GETATTR p99", run.label);
        self.mark(&what, light_p99_millis(run), " ms", Bound::Under(20.0));
    }
}

pub(super) struct Alternation {
    /// The median, over the rounds, of how much slower the feature was than its absence.
    pub(super) cost_percent: Option<f64>,
    /// The median calls a second with the feature on.
    pub(super) rate_on: Option<f64>,
}

fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> Option<T> {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    let middle = items.len() / 2;
    items.into_iter().nth(middle)
}

pub(super) fn light_p99_millis(run: &Run) -> f64 {
    let light = run.measurement.group("light");
    light.map_or(f64::NAN, |light| light.millis(Procedure::GetAttr, 0.99))
}

/// An idle model of a slow disk, whose cache holds this much unwritten data.
pub(super) fn slow_disk(dirty_limit: u64) -> Result<Arc<SlowDisk>, Error> {
    SlowDisk::new(dirty_limit).map(Arc::new).doing("start the disk model")
}

/// A server whose pacing is off if `variant` is [`OFF`].
pub(super) fn paced(variant: &str, storage: Storage) -> Setup {
    let mut setup = Setup::new(storage);
    if variant == OFF {
        setup.pacing.mode = PacingMode::Off;
    }
    setup
}

/// Naming none chooses all.
pub(super) fn is_chosen(given: &[String], name: &str) -> bool {
    given.is_empty() || given.iter().any(|chosen| chosen == name)
}

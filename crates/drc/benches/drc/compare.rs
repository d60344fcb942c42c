//! The side-by-side table: the caches take turns, and each figure is a median over the rounds.

use std::time::Duration;

use crate::load::{Load, Rig};
use crate::tables::{BATCH, CONTENDERS};

const ROUNDS: usize = 9;
/// Enough for 100 calls beyond the 99.99th percentile, and for many time slices.
const ARRIVALS: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Case {
    pub load: Load,
    pub entries: usize,
    pub threads: usize,
}

impl Case {
    pub fn name(&self) -> String {
        format!("{}/{}-entries/{}-threads", self.load.name, self.entries, self.threads)
    }
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub million_per_second: f64,
    /// The first contender's rate over this one's, within a round: the machine's speed drifts.
    pub lead: f64,
    pub hit_percent: f64,
    pub tail_micros: f64,
    pub max_micros: f64,
}

impl Figures {
    fn measure(rig: &Rig, case: Case) -> Self {
        let latencies = rig.latencies(case.load, case.threads, ARRIVALS);
        let run = rig.run(case.load, case.threads, ARRIVALS);
        let micros = |nanos| Duration::from_nanos(nanos).as_secs_f64() * 1e6;
        Self {
            million_per_second: ARRIVALS as f64 / run.elapsed.as_secs_f64() / 1e6,
            lead: 1.0,
            hit_percent: 100.0 * run.hits as f64 / ARRIVALS as f64,
            tail_micros: micros(latencies.value_at_quantile(0.9999)),
            max_micros: micros(latencies.max()),
        }
    }

    fn median(rounds: impl Iterator<Item = Self> + Clone) -> Self {
        let median = |figure: fn(Self) -> f64| {
            let mut values: Vec<_> = rounds.clone().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Self {
            million_per_second: median(|it| it.million_per_second),
            lead: median(|it| it.lead),
            hit_percent: median(|it| it.hit_percent),
            tail_micros: median(|it| it.tail_micros),
            max_micros: median(|it| it.max_micros),
        }
    }
}

/// A case's figures, in the order of [`CONTENDERS`].
pub type Row = (Case, [Figures; CONTENDERS.len()]);

/// Measures and prints each case.
pub fn run(cases: &[Case]) -> Vec<Row> {
    let mut rows = Vec::new();
    for same_size in cases.chunk_by(|a, b| a.entries == b.entries) {
        let rigs = CONTENDERS.each_ref().map(|it| Rig::full(it, same_size[0].entries));
        rows.extend(same_size.iter().map(|&case| (case, take_turns(&rigs, case))).inspect(print));
    }
    rows
}

fn take_turns<const N: usize>(rigs: &[Rig; N], case: Case) -> [Figures; N] {
    let round = |_| {
        let all = rigs.each_ref().map(|rig| Figures::measure(rig, case));
        all.map(|it| Figures { lead: all[0].million_per_second / it.million_per_second, ..it })
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    std::array::from_fn(|rig| Figures::median(rounds.iter().map(|round| round[rig])))
}

fn print((case, figures): &Row) {
    println!("\n{}, in batches of {BATCH}; medians of {ROUNDS} rounds", case.name());
    println!("cache         million calls/s  lock-free is  resends  p99.99 latency  longest");
    for (contender, it) in CONTENDERS.iter().zip(figures) {
        println!(
            "{:<13} {:>15.1} {:>12.2}x {:>7.0}% {:>12.1} µs {:>5.0} µs",
            contender.name,
            it.million_per_second,
            it.lead,
            it.hit_percent,
            it.tail_micros,
            it.max_micros
        );
    }
}

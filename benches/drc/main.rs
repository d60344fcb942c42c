//! The duplicate request cache against four others. `crates/drc/README.md` has the results.
//!
//! ```text
//! cargo bench --bench drc -- [CRITERION OPTIONS]
//! cargo bench --bench drc -- compare|glance [FILTER,...] [PLOT.svg]
//! ```

mod compare;
mod load;
mod plot;
mod tables;

use std::cell::LazyCell;
use std::error::Error;
use std::hint::black_box;
use std::time::Duration;

use compare::{Case, Effort, FULL, Figures, QUICK};
use criterion::{Criterion, SamplingMode, Throughput};
use load::{HIT_HEAVY, MISS_HEAVY, MIXED, Rig};
use pacenfs_drc::Fingerprinter;
use tables::CONTENDERS;

const SIZES: [usize; 4] = [1_000, 16_384, 262_144, 1_000_000];

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let (filters, plot) = (args.get(1).map_or("", String::as_str), args.get(2));
    match args.first().map(String::as_str) {
        Some("compare") => return side_by_side(FULL, filters, plot),
        Some("glance") => return side_by_side(QUICK, filters, plot),
        _ => {}
    }
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    fingerprints(&mut criterion);
    // `cargo test` runs this unoptimised, when filling the larger tables would take many minutes.
    let cases = cases().filter(|case| !cfg!(debug_assertions) || case.entries == SIZES[0]);
    cases.for_each(|case| caches(&mut criterion, case));
    criterion.final_summary();
    Ok(())
}

fn cases() -> impl Iterator<Item = Case> {
    SIZES.into_iter().flat_map(|entries| {
        [MISS_HEAVY, MIXED, HIT_HEAVY]
            .into_iter()
            .flat_map(move |load| [1, 2, 4, 8, 16].map(|threads| Case { load, entries, threads }))
    })
}

/// Compares the cases whose names contain any of the comma-separated `filters`.
fn side_by_side(
    effort: Effort,
    filters: &str,
    plot: Option<&String>,
) -> Result<(), Box<dyn Error>> {
    let wanted = |case: &Case| filters.split(',').any(|filter| case.name().contains(filter));
    let cases: Vec<_> = cases().filter(wanted).collect();
    if cases.is_empty() {
        return Err(format!("no case matches {filters}; try mixed/262144-entries/2-").into());
    }
    let rows = compare::run(&cases, effort);
    plot.map_or(Ok(()), |path| plot::draw(path, &rows))
}

fn caches(criterion: &mut Criterion, case: Case) {
    let mut group = criterion.benchmark_group(case.name());
    group.throughput(Throughput::Elements(1)).sampling_mode(SamplingMode::Flat);
    for contender in &CONTENDERS {
        // Filled only if criterion's filter picks it.
        let rig = LazyCell::new(|| Rig::full(contender, case.entries));
        let mut runs = 0;
        group.bench_function(contender.name, |bencher| {
            runs += 1;
            bencher.iter_custom(|arrivals| rig.run(case.load, case.threads, arrivals).elapsed);
        });
        // A single run is criterion's test mode.
        if runs > 1 {
            let Figures { tail_micros, max_micros, .. } = Figures::measure(&rig, case, FULL);
            println!("{:24}p99.99: {tail_micros:.1} µs, maximum: {max_micros:.0} µs\n", "");
        }
    }
}

fn fingerprints(criterion: &mut Criterion) {
    let fingerprinter = Fingerprinter::new([7; 16]);
    let (sender, header, data) = ([1; 19], [2; 112], vec![3; 1 << 20]);
    for payload in [0, 8 << 10, 1 << 20] {
        criterion.bench_function(&format!("fingerprint/{payload}-byte-payload"), |bencher| {
            let (parts, payload): ([&[u8]; 2], _) = ([&sender, &header], &data[..payload]);
            bencher.iter(|| fingerprinter.fingerprint(black_box(&parts), black_box(payload)));
        });
    }
}

//! The duplicate request cache against four others. `crates/drc/README.md` has the results.
//!
//! ```text
//! cargo bench --bench drc -- fingerprint
//! cargo bench --bench drc -- compare [FILTER,...] [PLOT.svg]
//! ```

mod compare;
mod load;
mod plot;
mod tables;

use std::error::Error;
use std::hint::black_box;
use std::time::Duration;

use compare::Case;
use criterion::Criterion;
use load::{HIT_HEAVY, MISS_HEAVY, MIXED};
use pacenfs_drc::Fingerprinter;

const SIZES: [usize; 4] = [1_000, 16_384, 262_144, 1_000_000];

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let (filters, plot) = (args.get(1).map_or("", String::as_str), args.get(2));
    if args.first().is_some_and(|mode| mode == "compare") {
        return side_by_side(filters, plot);
    }
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    fingerprints(&mut criterion);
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
fn side_by_side(filters: &str, plot: Option<&String>) -> Result<(), Box<dyn Error>> {
    let wanted = |case: &Case| filters.split(',').any(|filter| case.name().contains(filter));
    let cases: Vec<_> = cases().filter(wanted).collect();
    if cases.is_empty() {
        return Err(format!("no case matches {filters}; try mixed/262144-entries/2-").into());
    }
    let rows = compare::run(&cases);
    plot.map_or(Ok(()), |path| plot::draw(path, &rows))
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

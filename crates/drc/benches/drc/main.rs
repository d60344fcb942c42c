//! The cache against four others. The crate's README has the results.
//!
//! ```text
//! cargo bench -p pacenfs-drc
//! cargo bench -p pacenfs-drc -- compare [FILTER,...] [PLOT.svg]
//! cargo bench -p pacenfs-drc -- fingerprint
//! ```

mod compare;
mod load;
mod plot;
mod tables;

use std::env;
use std::error::Error;
use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use compare::Case;
use load::{HIT_HEAVY, MISS_HEAVY, MIXED};
use pacenfs_drc::Fingerprinter;

const SIZES: [usize; 4] = [1_000, 16_384, 262_144, 1_000_000];
const DEFAULT_CASE: &str = "mixed/262144-entries/2-";
/// Has glibc's allocator ask for huge pages, and so gives them to every contender alike.
const HUGE_PAGES: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");

fn main() -> Result<(), Box<dyn Error>> {
    if env::var_os(HUGE_PAGES.0).is_none() {
        let mut again = Command::new(env::current_exe()?);
        return Err(again.args(env::args_os().skip(1)).envs([HUGE_PAGES]).exec().into());
    }
    let args: Vec<_> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match args.first().map(String::as_str) {
        None => side_by_side(DEFAULT_CASE, None),
        Some("compare") => side_by_side(args.get(1).map_or("", String::as_str), args.get(2)),
        Some("fingerprint") => {
            fingerprints();
            Ok(())
        }
        Some(other) => Err(format!("expected compare or fingerprint, not {other}").into()),
    }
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
        return Err(format!("no case matches {filters}; try {DEFAULT_CASE}").into());
    }
    let rows = compare::run(&cases);
    // Cargo runs a benchmark in its crate's folder, but leaves the shell's in `PWD`.
    let typed_in = PathBuf::from(env::var_os("PWD").unwrap_or_default());
    plot.map_or(Ok(()), |path| plot::draw(&typed_in.join(path), &rows))
}

fn fingerprints() {
    let fingerprinter = Fingerprinter::new([7; 16]);
    let (sender, header, data) = ([1; 19], [2; 112], vec![3; 1 << 20]);
    println!("payload bytes  ns for a fingerprint");
    for (payload, calls) in [(0, 1_000_000), (8 << 10, 100_000), (1 << 20, 2_000)] {
        let (parts, bytes): ([&[u8]; 2], _) = ([&sender, &header], &data[..payload]);
        let mut rounds = [(); 9].map(|()| {
            let start = Instant::now();
            for _ in 0..calls {
                black_box(fingerprinter.fingerprint(black_box(&parts), black_box(bytes)));
            }
            start.elapsed() / calls
        });
        rounds.sort();
        println!("{payload:>13} {:>21}", rounds[rounds.len() / 2].as_nanos());
    }
}

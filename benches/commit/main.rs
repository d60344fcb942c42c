//! What COMMIT costs, and what a long stream loses against writing locally. Each runs a server on a
//! real directory, under `target/tmp` or `$PACENFS_BENCH_DIR`, and calls it over loopback TCP.
//!
//! `PACENFS_PLOT=FILE.svg` also draws the costs.

mod plot;
mod rig;

use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, SamplingMode, Throughput};
use pacenfs::WriteBackConfig;
use pacenfs::store::ByteRange;

use crate::plot::{Chart, Line, size_name};
use crate::rig::{MIB, Rig};

const STREAM_BYTES: u64 = 2048 * MIB;

/// What is made dirty before each COMMIT, and the part at its start that is committed.
#[derive(Clone, Copy)]
struct Case {
    /// The one of the two that varies, in bytes.
    varied: u64,
    dirty: u64,
    committed: u64,
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let ranges = [MIB / 256, MIB / 16, MIB, 16 * MIB, 64 * MIB];
    let ranges = ranges.map(|size| Case { varied: size, dirty: 64 * MIB, committed: size });
    let beside = [MIB, 16 * MIB, 64 * MIB, 256 * MIB];
    let beside = beside.map(|size| Case { varied: size, dirty: MIB + size, committed: MIB });
    let charts = [
        Chart { x_label: "range, of 64 MiB dirty", lines: costs(&mut criterion, "range", &ranges) },
        Chart {
            x_label: "dirty beside a range of 1 MiB",
            lines: costs(&mut criterion, "beside", &beside),
        },
    ];
    stream(&mut criterion);
    criterion.final_summary();
    if let Some(path) = std::env::var_os("PACENFS_PLOT") {
        plot::draw(path.as_ref(), &charts).expect("draw the plot");
    }
}

/// Few samples of one call each, since each needs its dirty data written first.
fn slow_group<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.warm_up_time(Duration::from_nanos(1)).measurement_time(Duration::from_nanos(1));
    group
}

fn costs(criterion: &mut Criterion, name: &str, cases: &[Case]) -> Vec<Line> {
    let mut group = slow_group(criterion, name);
    let lines = [("ranged", true), ("whole file", false)].map(|(label, is_ranged)| {
        // Nothing but the COMMIT may write the data out.
        let mut config = WriteBackConfig::default();
        (config.ranged_commit, config.write_behind) = (is_ranged, false);
        (config.dirty_limit, config.client_dirty_limit) = (u64::MAX, u64::MAX);
        let mut rig = Rig::start(config);
        let points = cases.iter().filter_map(|&case| {
            let mut millis = Vec::new();
            group.bench_function(BenchmarkId::new(label, size_name(case.varied)), |bencher| {
                bencher.iter_custom(|rounds| {
                    let times = (0..rounds).map(|_| time_commit(&mut rig, case));
                    times.inspect(|time| millis.push(time.as_secs_f64() * 1e3)).sum()
                });
            });
            Some((case.varied, median(millis)?))
        });
        Line { label, points: points.collect() }
    });
    group.finish();
    lines.into()
}

fn time_commit(rig: &mut Rig, case: Case) -> Duration {
    let file = rig.new_file();
    rig.write(file, case.dirty);
    let start = Instant::now();
    rig.commit(file, ByteRange::at(0, case.committed));
    start.elapsed()
}

/// Each sample is followed by the same data written locally, so that both meet the same disk.
///
/// A new file needs fresh pages, which can cost a virtual machine more than all else, and at random.
/// Writing a cached file again needs none.
fn stream(criterion: &mut Criterion) {
    let mut group = slow_group(criterion, "stream");
    group.throughput(Throughput::Bytes(STREAM_BYTES));
    for (name, is_new) in [("2 GiB, new", true), ("2 GiB, again", false)] {
        let (mut rig, mut pairs) = (Rig::start(WriteBackConfig::default()), Vec::new());
        let mut file = rig.new_file();
        let mut time_pair = || {
            if is_new {
                file = rig.new_file();
            }
            let start = Instant::now();
            rig.write(file, STREAM_BYTES);
            rig.commit(file, ByteRange::ALL);
            let served = start.elapsed();
            if is_new {
                rig.clear();
            }
            pairs.push((served, rig.time_local_write(STREAM_BYTES)));
            served
        };
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| time_pair()).sum());
        });
        report_stream(&pairs);
    }
    group.finish();
}

fn report_stream(pairs: &[(Duration, Duration)]) {
    let rate = |time: Duration| STREAM_BYTES as f64 / 1e6 / time.as_secs_f64();
    let mut shares = Vec::new();
    for &(served, local) in pairs {
        println!(
            "served {:5.0} MB/s, local write and fsync {:5.0} MB/s",
            rate(served),
            rate(local)
        );
        shares.push(100.0 * rate(served) / rate(local));
    }
    if let Some(share) = median(shares) {
        println!("median: {share:.0}% of the local rate");
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

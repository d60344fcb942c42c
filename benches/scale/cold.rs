//! A light client's latency while others read a file, when that is cached and when it is not.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};
use support::{Fh, pattern};

use crate::server::Server;
use crate::statistics::quantile;

const FILE_MIB: u64 = 1024;
const BLOCK: u32 = 8 << 10;
/// More than the server has threads for its connections, on any small machine.
const READERS: u64 = 16;
const TIME: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(500);

pub fn run(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let (mut local, mib) = (File::create(dir.join("file"))?, pattern(1 << 20));
    (0..FILE_MIB).try_for_each(|_| local.write_all(&mib))?;
    local.sync_all()?;
    let server = Server::start(dir, 1024);
    let file = server.client().lookup(server.root, "file").expect("LOOKUP");
    measure("cached", &server, file);
    fadvise(&local, 0, None, Advice::DontNeed)?;
    measure("cold", &server, file);
    fs::remove_file(dir.join("file"))
}

fn measure(label: &str, server: &Server, file: Fh) {
    let end = Instant::now() + TIME;
    let (reads, queries) = thread::scope(|scope| {
        let start_reader = |seed| {
            let (client, mut random) = (server.client(), fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                micros_until(end, Duration::ZERO, || {
                    let offset =
                        random.u64(..(FILE_MIB << 20) / u64::from(BLOCK)) * u64::from(BLOCK);
                    client.read(file, offset, BLOCK).expect("READ");
                })
            })
        };
        let readers: Vec<_> = (0..READERS).map(start_reader).collect();
        let light = server.client();
        let queries = micros_until(end, PAUSE, || _ = light.getattr(file).expect("GETATTR"));
        let reads = readers.into_iter().flat_map(|reader| reader.join().expect("a reader"));
        (reads.collect(), queries)
    });
    println!(
        "{label:<8}READ median {:5.0} µs; another client's GETATTR median {:5.0} µs, p99 {:5.0} µs",
        quantile(reads, 0.5),
        quantile(queries.clone(), 0.5),
        quantile(queries, 0.99),
    );
}

fn micros_until(end: Instant, pause: Duration, mut call: impl FnMut()) -> Vec<f64> {
    let mut micros = Vec::new();
    while Instant::now() < end {
        let started = Instant::now();
        call();
        micros.push(started.elapsed().as_secs_f64() * 1e6);
        thread::sleep(pause);
    }
    micros
}

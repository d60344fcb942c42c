//! One directory of 100,000 files and one of 1,000,000, each with a server of its own, in turns.

use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use pacenfs_xdr::nfs::{Cookie, GetAttrArgs, LookupArgs};
use support::{Call, Client, Fh};

use crate::server::Server;

const SIZES: [usize; 2] = [100_000, 1_000_000];
const DESCRIPTORS: u32 = 1024;
const PAGE_BYTES: u32 = 32 << 10;
const TURNS: usize = 9;
const CALLS_PER_TURN: usize = 20_000;
const IN_FLIGHT: usize = 32;

struct Listed {
    server: Server,
    client: Client,
    handles: Vec<Fh>,
    micros_per_entry: f64,
}

pub fn run(dir: &Path) -> io::Result<()> {
    let dirs = SIZES.map(|size| dir.join(size.to_string()));
    dirs.iter().zip(SIZES).try_for_each(|(dir, size)| fill(dir, size))?;
    println!("{:<36}{:>10}{:>10}{:>8}", "files in one directory", SIZES[0], SIZES[1], "ratio");
    let start = || dirs.each_ref().map(|dir| Server::start(dir, DESCRIPTORS));
    let servers = start();
    show("start, ms", servers.each_ref().map(|server| server.start_time.as_secs_f64() * 1e3));
    show("resident at start, MiB", servers.each_ref().map(|it| it.resident_kib() / 1024.0));

    let sides = servers.map(list);
    assert_eq!(sides.each_ref().map(|side| side.handles.len()), SIZES);
    show("READDIRPLUS, µs per entry", sides.each_ref().map(|side| side.micros_per_entry));
    compare("GETATTR of any file, µs", &sides, |side, file| {
        side.client.prepare(&GetAttrArgs { object: side.handles[file].arg() })
    });
    compare("LOOKUP of any name, µs", &sides, |side, file| {
        side.client.prepare(&LookupArgs { what: side.server.root.at(&file_name(file)) })
    });
    show("peak memory, MiB", sides.each_ref().map(|side| side.server.peak_kib() / 1024.0));

    let mut last = sides.map(|side| side.handles[side.handles.len() - 1]).into_iter();
    let seconds = start().map(|server| {
        let (file, started) = (last.next().expect("a handle"), Instant::now());
        server.client().getattr(file).expect("GETATTR");
        started.elapsed().as_secs_f64()
    });
    show("the last file after a restart, s", seconds);
    Ok(())
}

fn show(what: &str, [small, large]: [f64; 2]) {
    println!("{what:<36}{small:>10.2}{large:>10.2}{:>8.2}", large / small);
}

fn file_name(number: usize) -> String {
    format!("file-{number:07}.dat")
}

fn fill(dir: &Path, files: usize) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    if !dir.join(file_name(files - 1)).exists() {
        (0..files).try_for_each(|number| fs::write(dir.join(file_name(number)), ""))?;
        rustix::fs::syncfs(fs::File::open(dir)?)?;
    }
    // Every size is measured with the kernel's caches warm.
    fs::read_dir(dir)?.try_for_each(|entry| entry?.metadata().map(drop))
}

fn list(server: Server) -> Listed {
    let (client, started) = (server.client(), Instant::now());
    let (mut handles, mut cookie, mut is_last) = (Vec::new(), Cookie(0), false);
    while !is_last {
        let page;
        (page, is_last) = client.readdirplus(server.root, cookie, PAGE_BYTES).expect("READDIRPLUS");
        cookie = page.last().map_or(cookie, |entry| entry.cookie);
        let files = page.iter().filter(|entry| !entry.name.starts_with(b"."));
        handles.extend(files.filter_map(|entry| entry.handle));
    }
    let micros_per_entry = started.elapsed().as_secs_f64() * 1e6 / handles.len() as f64;
    Listed { server, client, handles, micros_per_entry }
}

fn compare(what: &str, sides: &[Listed; 2], call: impl Fn(&Listed, usize) -> Call) {
    let (mut random, mut micros) = (fastrand::Rng::with_seed(1), [Vec::new(), Vec::new()]);
    for _ in 0..TURNS {
        for (side, micros) in sides.iter().zip(&mut micros) {
            let files = (0..CALLS_PER_TURN).map(|_| random.usize(..side.handles.len()));
            let calls: Vec<_> = files.map(|file| call(side, file)).collect();
            micros.push(micros_per_call(&side.client, &calls));
        }
    }
    micros.iter_mut().for_each(|micros| micros.sort_by(f64::total_cmp));
    show(what, micros.map(|micros| micros[TURNS / 2]));
}

fn micros_per_call(client: &Client, calls: &[Call]) -> f64 {
    let started = Instant::now();
    for batch in calls.chunks(IN_FLIGHT) {
        let records: Vec<_> =
            batch.iter().map(|call| support::fragment(&call.bytes, true)).collect();
        client.wire().send_raw(&records.concat()).expect("send");
        batch.iter().for_each(|_| client.receive().status().expect("the call succeeds"));
    }
    started.elapsed().as_secs_f64() * 1e6 / calls.len() as f64
}

//! Many empty files in one directory, made, listed and removed.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use pacenfs_xdr::nfs::{Cookie, CreateArgs, CreateHow, RemoveArgs};
use support::{Call, Client, Fh, Transport, mode};

use crate::common::{Result, failed};

const CONNECTIONS: usize = 4;
const CALLS_IN_FLIGHT: usize = 64;
const PAGE_BYTES: u32 = 256 << 10;

fn name(number: usize) -> String {
    format!("file-{number:07}")
}

pub fn run(phase: &str, count: usize, server: SocketAddr) -> Result<()> {
    let client = Client::connect(server, Transport::Tcp);
    let top = client.mount("/export").map_err(failed)?;
    let dir = if phase == "make" { client.mkdir(top, "many") } else { client.lookup(top, "many") };
    let (dir, started) = (dir.map_err(failed)?, Instant::now());
    let how = CreateHow::Guarded { attr: mode(0o644) };
    let (mut rates, mut slowest, mut cookie) = (Vec::new(), Duration::ZERO, Cookie(0));
    let mut unlisted = vec![true; count];
    let (mut listed, mut is_at_end) = (0, false);
    for tenth in 0..10 {
        let (numbers, began) = (tenth * count / 10..(tenth + 1) * count / 10, Instant::now());
        let slowest_here = match phase {
            "make" => change(server, numbers.clone(), |client, name| {
                client.start(&CreateArgs { at: dir.at(name), how })
            }),
            "remove" => change(server, numbers.clone(), |client, name| {
                client.start(&RemoveArgs { what: dir.at(name) })
            }),
            _ => {
                let mut slowest = Duration::ZERO;
                while listed < numbers.end {
                    assert!(!is_at_end, "only {listed} files are listed");
                    let asked = Instant::now();
                    let page;
                    (page, is_at_end) = list(&client, dir, &mut cookie)?;
                    slowest = slowest.max(asked.elapsed());
                    listed += page.len();
                    assert!(page.into_iter().all(|it| std::mem::take(&mut unlisted[it])));
                }
                slowest
            }
        };
        slowest = slowest.max(slowest_here);
        rates.push((numbers.len() as f64 / began.elapsed().as_secs_f64()).round());
    }
    if phase == "remove" {
        let asked = Instant::now();
        assert_eq!(list(&client, dir, &mut cookie)?, (Vec::new(), true));
        slowest = slowest.max(asked.elapsed());
    }
    let (time, ratio) = (started.elapsed(), 100.0 * rates[9] / rates[0]);
    println!(
        "{phase}: {time:.0?}, slowest call {slowest:.2?}, last tenth {ratio:.0}% of the first"
    );
    println!("  files a second in each tenth: {rates:.0?}");
    Ok(())
}

/// The numbers of the next files, and whether they are the last.
fn list(client: &Client, dir: Fh, cookie: &mut Cookie) -> Result<(Vec<usize>, bool)> {
    let (page, is_last) = client.readdirplus(dir, *cookie, PAGE_BYTES).map_err(failed)?;
    *cookie = page.last().map_or(*cookie, |entry| entry.cookie);
    let number = |name: &[u8]| str::from_utf8(name).ok()?.strip_prefix("file-")?.parse().ok();
    Ok((page.iter().filter_map(|entry| number(&entry.name)).collect(), is_last))
}

/// Returns how long the slowest call took.
fn change(
    server: SocketAddr,
    numbers: Range<usize>,
    start: impl Fn(&Client, &str) -> Call + Sync,
) -> Duration {
    let connection = |first: usize| {
        let client = Client::connect(server, Transport::Tcp);
        let mut numbers = numbers.clone().skip(first).step_by(CONNECTIONS);
        let (mut waiting, mut slowest) = (HashMap::new(), Duration::ZERO);
        loop {
            for number in numbers.by_ref().take(CALLS_IN_FLIGHT - waiting.len()) {
                waiting.insert(start(&client, &name(number)).xid, Instant::now());
            }
            if waiting.is_empty() {
                return slowest;
            }
            let reply = client.receive();
            assert_eq!(reply.status(), Ok(()));
            slowest = slowest.max(waiting.remove(&reply.xid()).expect("it was sent").elapsed());
        }
    };
    thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..CONNECTIONS).map(|it| scope.spawn(move || connection(it))));
        threads.into_iter().map(|it| it.join().expect("a call failed")).max().unwrap_or_default()
    })
}

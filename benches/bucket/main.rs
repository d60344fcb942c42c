//! The programs that `run`, beside this file, measures the bucket store with.
//!
//! ```text
//! bucket-bench delay ADDR MILLISECONDS      forward HTTP to ADDR, each request late; prints its port
//! bucket-bench direct write|read MIB        through the client library alone; prints MiB/s
//! bucket-bench nfs write|read MIB ADDR PATH one file in that export; prints MiB/s
//! bucket-bench make|list|remove FILES ADDR  empty files in one directory; prints times and rates
//! bucket-bench unpack CLIENTS FILES ADDR    each client unpacks that many small files
//! ```

mod common;
mod delay;
mod direct;
mod files;
mod nfs;
mod unpack;

use std::time::{Duration, Instant};

use common::Result;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let started = Instant::now();
    let moved = match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["delay", to, delay] => {
            return delay::serve(to.parse()?, Duration::from_millis(delay.parse()?));
        }
        ["direct", way @ ("write" | "read"), size] => {
            direct::stream(way == "write", size.parse()?)?
        }
        ["nfs", way @ ("write" | "read"), size, server, path] => {
            nfs::stream(way == "write", size.parse()?, server.parse()?, path)?
        }
        [phase @ ("make" | "list" | "remove"), count, server] => {
            return files::run(phase, count.parse()?, server.parse()?);
        }
        ["unpack", clients, files, server] => {
            return unpack::run(clients.parse()?, files.parse()?, server.parse()?);
        }
        _ => return Err("see the top of benches/bucket/main.rs for the usage".into()),
    };
    println!("{:.0}", moved as f64 / started.elapsed().as_secs_f64());
    Ok(())
}

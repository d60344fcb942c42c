//! Runs the same loads on pacenfs and on other servers, in turns, and writes a table and a plot.

#[allow(dead_code, reason = "only the tests use its quirks")]
#[path = "../../../tests/support/canned.rs"]
mod canned;
mod dd;
mod load;
#[path = "../../../crates/server/examples/from_nfsserve/memory_fs.rs"]
mod memory_fs;
mod plot;
mod process;
mod results;
mod rows;
mod servers;
mod table;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use nfsserve::tcp::{NFSTcp, NFSTcpListener};

use crate::results::{Entrant, RowResult};
use crate::rows::{Place, ROWS, Row};
use crate::servers::{Kind, Running};

/// Measures pacenfs beside other NFSv3 servers, on loopback.
#[derive(Parser)]
struct Options {
    /// The binary to measure, which also makes the load
    #[arg(long, default_value = "pacenfs")]
    pacenfs: PathBuf,
    /// Only the rows whose key begins with one of these
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    rows: Vec<String>,
    /// Only the servers whose name begins with one of these
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    servers: Vec<String>,
    /// How often each server runs each load
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// How long each run sends calls
    #[arg(long, value_name = "TIME", default_value = "1s")]
    duration: String,
    /// A directory on the disk to measure
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    disk: PathBuf,
    /// A directory on tmpfs
    #[arg(long, value_name = "DIR", default_value = "/dev/shm")]
    tmpfs: PathBuf,
    /// Where each row's results are kept, and compare.md and compare.svg are made from all of them
    #[arg(long, value_name = "DIR", default_value = "target/compare")]
    out: PathBuf,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Only make the table and the plot again
    Report,
    #[command(hide = true)]
    Ceiling { port: u16 },
    #[command(hide = true)]
    Nfsserve { port: u16 },
}

fn main() -> Result<()> {
    let options = Options::parse();
    match options.role {
        Some(Role::Ceiling { port }) => canned::Canned::run(port).context("the ceiling"),
        Some(Role::Nfsserve { port }) => serve_with_nfsserve(port),
        Some(Role::Report) => report(&options),
        None => measure_all(&options).and_then(|()| report(&options)),
    }
}

fn serve_with_nfsserve(port: u16) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let (address, files) = (format!("127.0.0.1:{port}"), memory_fs::MemoryFs::default());
        Ok(NFSTcpListener::bind(&address, files).await?.handle_forever().await?)
    })
}

fn is_chosen(name: &str, prefixes: &[String]) -> bool {
    prefixes.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn measure_all(options: &Options) -> Result<()> {
    let rows: Vec<_> = ROWS.iter().filter(|row| is_chosen(row.key, &options.rows)).collect();
    ensure!(!rows.is_empty(), "no such row; there are: {}", ROWS.map(|row| row.key).join(", "));
    fs::create_dir_all(&options.out).with_context(|| format!("making {:?}", options.out))?;
    for row in rows {
        let result = measure(row, options).with_context(|| format!("the row {}", row.key))?;
        eprintln!("{}", table::details(&result));
        result.save(&options.out)?;
    }
    Ok(())
}

/// Starts every server afresh over one directory, so that peak memory is that of this row.
fn measure(row: &'static Row, options: &Options) -> Result<RowResult> {
    let parent = if row.place == Place::Tmpfs { &options.tmpfs } else { &options.disk };
    let scratch = tempfile::Builder::new().prefix("pacenfs-compare-").tempdir_in(parent)?;
    row.prepare(&servers::export_in(scratch.path()))?;

    let mut field = Vec::new();
    for &kind in row.servers.iter().filter(|kind| is_chosen(kind.name(), &options.servers)) {
        if kind == Kind::Dd {
            field.push((None, Entrant::new(kind)));
            continue;
        }
        match Running::start(kind, &options.pacenfs, scratch.path())? {
            Some(server) => field.push((Some(server), Entrant::new(kind))),
            None => eprintln!("{} is not on PATH, and is left out", kind.name()),
        }
    }
    for _ in 0..options.rounds {
        for (server, entrant) in field.iter_mut().filter(|(_, entrant)| entrant.failure.is_none()) {
            let run = match server {
                Some(server) => load::run(&options.pacenfs, server, row, &options.duration),
                None => dd::run(&servers::export_in(scratch.path())),
            };
            match run {
                Ok(run) => entrant.runs.push(run),
                Err(error) if entrant.kind.is_peer() => {
                    entrant.failure = Some(format!("{error:#}"))
                }
                Err(error) => return Err(error.context(entrant.kind.name())),
            }
            let peak_bytes = server.as_ref().and_then(|server| server.process.peak_bytes());
            entrant.peak_bytes = peak_bytes.unwrap_or(entrant.peak_bytes);
        }
        // No server always follows the same one, whose write-back it might have to share.
        field.rotate_left(1);
    }
    let mut entrants: Vec<_> = field.into_iter().map(|(_, entrant)| entrant).collect();
    entrants.sort_by_key(|entrant| Kind::ALL.iter().position(|&kind| kind == entrant.kind));
    Ok(RowResult { row, entrants })
}

fn report(options: &Options) -> Result<()> {
    let saved = ROWS.iter().filter_map(|row| RowResult::load(row, &options.out).transpose());
    let results = saved.collect::<Result<Vec<_>>>()?;
    ensure!(!results.is_empty(), "there are no results in {:?}", options.out);
    let details: Vec<_> = results.iter().map(table::details).collect();
    let summary = table::summary(&results);
    fs::write(
        options.out.join("compare.md"),
        format!("{summary}\n{}\n{}", table::DETAILS_HEADING, details.concat()),
    )?;
    fs::write(options.out.join("compare.svg"), plot::draw(&results)?)?;
    println!("{summary}\nThe full table and the plot are in {}", options.out.display());
    Ok(())
}

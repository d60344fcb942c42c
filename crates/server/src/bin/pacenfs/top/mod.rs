//! `pacenfs top`.

mod diagnosis;
mod fetch;
mod numbers;
mod report;
mod screen;
mod view;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use self::fetch::Source;
use self::report::Report;
use crate::admin::Choice;
use crate::failure::Failure;
use crate::manual::printed;
use crate::units;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// The width of a report that is not for a screen.
const PAGE_WIDTH: usize = 100;

#[derive(clap::Args)]
pub(super) struct Args {
    /// What the server was given as --metrics [default: its admin socket, or else 127.0.0.1:9049]
    #[arg(value_name = "ADDR:PORT", conflicts_with_all = ["state_dir", "pid"])]
    address: Option<String>,

    /// The same, as a flag
    #[arg(long, value_name = "ADDR:PORT", conflicts_with_all = ["address", "state_dir", "pid"])]
    metrics: Option<String>,

    #[command(flatten)]
    server: Choice,

    /// The time that each report covers
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,

    /// Print one report and exit, as it does when the output is not a terminal
    #[arg(long)]
    once: bool,

    /// Print one report as JSON and exit
    #[arg(long)]
    json: bool,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = units::parse_duration(text)?;
    let is_sane = (MIN_INTERVAL..=MAX_INTERVAL).contains(&interval);
    is_sane.then_some(interval).ok_or_else(|| "expected a time from 100ms to 1h".into())
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let address = args.metrics.as_deref().or(args.address.as_deref());
    let (source, first) = Source::open(address, &args.server)?;
    if !args.once && !args.json && io::stdout().is_terminal() {
        return screen::run(source, first, args.interval).map_err(|error| {
            Failure::new(format!("cannot use the terminal: {error}; try --once"))
        });
    }
    std::thread::sleep(args.interval);
    let report = Report::between(&first, &source.fetch().map_err(Failure::new)?)
        .ok_or_else(|| Failure::new("the server restarted meanwhile; try again"))?;
    let text = if args.json {
        format!("{:#}\n", serde_json::json!(report))
    } else {
        let lines = view::lines(&report, source.name(), PAGE_WIDTH, usize::MAX);
        lines.into_iter().map(|line| line.text + "\n").collect()
    };
    printed(io::stdout().write_all(text.as_bytes()))
}

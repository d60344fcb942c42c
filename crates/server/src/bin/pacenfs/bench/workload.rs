//! A load that the command line describes: one operation, from some clients, for some time.

use std::cell::Cell;
use std::iter::{repeat, repeat_with};
use std::rc::Rc;
use std::time::Duration;

use clap::ValueEnum;
use pacenfs_client::{RetryPolicy, Transport};
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{
    Error, FileIndex, Group, MAX_TRANSFER, Page, Plan, Profile, Request, Script, Session,
};
use pacenfs_xdr::nfs::Stable;
use serde::Serialize;

use super::table::counted;
use crate::failure::Failure;
use crate::units::{format_size, parse_duration, parse_size};

const DEFAULT_DURATION: Duration = Duration::from_secs(5);
const DEFAULT_FILE_SIZE: u64 = 16 << 20;
/// Many files get a smaller default size, so that together they stay within this.
const DEFAULT_TOTAL_SIZE: u64 = 1 << 30;
const DEFAULT_ENTRIES: u32 = 10_000;
const MOST_CALLS_IN_FLIGHT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Operation {
    /// NULL: the network and the RPC layer alone
    Null,
    /// GETATTR of random files
    Getattr,
    /// LOOKUP of random files
    Lookup,
    /// ACCESS of random files
    Access,
    /// GETATTR, LOOKUP and ACCESS in equal parts
    Metadata,
    /// Sequential READ
    Read,
    /// READ of random blocks
    RandomRead,
    /// Sequential unstable WRITE, and a final COMMIT
    Write,
    /// Unstable WRITE of random blocks, and a final COMMIT
    RandomWrite,
    /// Sequential WRITE with FILE_SYNC
    StableWrite,
    /// Random blocks, 72% READ and 28% WRITE, a COMMIT per 1,500 writes to a file
    Database,
    /// CREATE of empty files in one folder
    Create,
    /// Whole listings of one folder
    Readdirplus,
}

impl Operation {
    fn reads(self) -> bool {
        matches!(self, Self::Read | Self::RandomRead | Self::Database)
    }

    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::RandomWrite | Self::StableWrite | Self::Database)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum TransportName {
    Tcp,
    Udp,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Workload")]
pub(super) struct WorkloadArgs {
    /// What each client does [default: random-read]
    #[arg(long = "op", alias = "operation", value_name = "OP")]
    operation: Option<Operation>,
    /// Bytes per READ or WRITE, cut to what the server takes [default: 8KiB]
    #[arg(long, value_parser = parse_transfer)]
    size: Option<u32>,
    /// How many clients, each with a socket of its own [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=60_000))]
    clients: Option<u32>,
    /// Calls in flight per client [default: 16; for readdirplus, 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    depth: Option<u32>,
    /// What carries the calls [default: tcp]
    #[arg(long, ignore_case = true)]
    transport: Option<TransportName>,
    /// How long to send calls [default: 5s; with --calls, no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    duration: Option<Duration>,
    /// Stop after this many calls (or listings), shared among the clients
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    calls: Option<u64>,
    /// Files to spread the calls over [default: one per client; for readdirplus, 10000]
    #[arg(long, visible_alias = "entries", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    files: Option<u32>,
    /// readdirplus: list this folder of the export, which has --entries files, and make none
    #[arg(long, value_name = "NAME", requires = "files")]
    existing: Option<String>,
    /// The size of each file [default: 16MiB, or less to keep all within 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    file_size: Option<u64>,
    /// UDP: the least that a timeout exceeds the measured round trip by [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    resend_floor: Option<Duration>,
    /// UDP: keep every slot busy, with no congestion window
    #[arg(long)]
    no_window: bool,
}

fn parse_transfer(text: &str) -> Result<u32, String> {
    let size =
        u32::try_from(parse_size(text)?).ok().filter(|size| (1..=MAX_TRANSFER).contains(size));
    size.ok_or_else(|| "the size must be from 1 byte to 1MiB".to_owned())
}

pub(super) fn parse_time(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let time = Some(parse_duration(text)?).filter(|time| allowed.contains(time));
    time.ok_or_else(|| "the time must be from 1ms to 24h".to_owned())
}

/// A workload as it is run, with its defaults filled in and the server's limits applied.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Workload {
    operation: Operation,
    transport: TransportName,
    clients: u32,
    depth: u32,
    files: u32,
    size: Option<u32>,
    /// Whether the server takes less than was asked for.
    is_size_cut: bool,
    file_size: Option<u64>,
}

impl Workload {
    pub(super) fn describe(&self) -> String {
        let name = self.operation.to_possible_value().unwrap_or_default();
        let why = if self.is_size_cut { " (the server's limit)" } else { "" };
        let size = self.size.map(|size| format!(" of {}{why}", format_size(size.into())));
        let files = (self.files > 0).then(|| format!(", {}", counted(self.files, "file")));
        let each = self.file_size.map(|size| format!(" of {}", format_size(size)));
        format!(
            "{}{} over {}: {}, {} in flight each{}{}",
            name.get_name(),
            size.unwrap_or_default(),
            Transport::from(self.transport),
            counted(self.clients, "client"),
            self.depth,
            files.unwrap_or_default(),
            each.unwrap_or_default(),
        )
    }
}

impl From<TransportName> for Transport {
    fn from(name: TransportName) -> Self {
        if name == TransportName::Tcp { Self::Tcp } else { Self::Udp }
    }
}

impl WorkloadArgs {
    pub(super) fn is_given(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn transport(&self) -> Transport {
        self.transport.map_or(Transport::Tcp, Transport::from)
    }

    pub(super) fn check(&self) -> Result<(), Failure> {
        let sets_resends = self.no_window || self.resend_floor.is_some();
        let problem = if sets_resends && self.transport() == Transport::Tcp {
            "--no-window and --resend-floor need --transport udp"
        } else if self.existing.is_some() && self.operation() != Operation::Readdirplus {
            "--existing needs --op readdirplus"
        } else if self.file_size.is_some_and(|size| size < self.size().into()) {
            "--file-size must be at least --size"
        } else if u64::from(self.clients()) * u64::from(self.depth()) > MOST_CALLS_IN_FLIGHT {
            "--clients times --depth must be at most 1048576"
        } else {
            return Ok(());
        };
        Err(Failure::usage(problem))
    }

    /// Makes the files that the workload needs, and plans it.
    pub(super) fn prepare(&self, session: &mut Session) -> Result<(Workload, Plan), Error> {
        let (operation, limits) = (self.operation(), session.limits(self.transport())?);
        let (read, write) =
            (operation.reads().then_some(limits.read), operation.writes().then_some(limits.write));
        let size = read.into_iter().chain(write).min().map(|limit| limit.min(self.size()));
        let layout = self.layout(size.unwrap_or(self.size()));
        match &self.existing {
            Some(name) => session.move_to_existing(name, layout.files)?,
            None => session.create_files(layout.files)?,
        }
        if operation.reads() {
            session.fill(layout)?;
        }
        let workload = Workload {
            operation,
            transport: self.transport.unwrap_or(TransportName::Tcp),
            clients: self.clients(),
            depth: self.depth(),
            files: layout.files,
            size,
            is_size_cut: size.is_some_and(|size| size < self.size()),
            file_size: size.map(|_| layout.file_size()),
        };
        Ok((workload, self.plan(layout)))
    }

    fn operation(&self) -> Operation {
        self.operation.unwrap_or(Operation::RandomRead)
    }

    fn size(&self) -> u32 {
        self.size.unwrap_or(8 << 10)
    }

    fn clients(&self) -> u32 {
        self.clients.unwrap_or(4)
    }

    fn depth(&self) -> u32 {
        self.depth.unwrap_or(if self.operation() == Operation::Readdirplus { 1 } else { 16 })
    }

    fn layout(&self, size: u32) -> Layout {
        let files = match self.operation() {
            Operation::Null | Operation::Create => 0,
            Operation::Readdirplus => self.files.unwrap_or(DEFAULT_ENTRIES),
            _ => self.files.unwrap_or(self.clients()),
        };
        let default_size = DEFAULT_FILE_SIZE.min(DEFAULT_TOTAL_SIZE / u64::from(files.max(1)));
        Layout::new(files, self.file_size.unwrap_or(default_size), size)
    }

    fn plan(&self, layout: Layout) -> Plan {
        let floor = self.resend_floor.unwrap_or(RetryPolicy::default().floor);
        let retry = RetryPolicy { floor, has_window: !self.no_window, ..RetryPolicy::default() };
        let profile = Profile { retry, ..Profile::new(self.transport(), self.depth() as usize) };
        let scripts = scripts(self.operation(), layout, self.clients()).into_iter().zip(0..);
        let scripts = scripts.map(|(script, client)| match self.calls {
            Some(calls) => {
                let share = calls.saturating_sub(client).div_ceil(self.clients().into());
                Box::new(script.take(share as usize))
            }
            None => script,
        });
        let time_limit = self.duration.or(self.calls.is_none().then_some(DEFAULT_DURATION));
        Plan { groups: vec![Group::load(profile, scripts)], time_limit }
    }
}

/// An endless script for each client.
pub(super) fn scripts(operation: Operation, layout: Layout, clients: u32) -> Vec<Script> {
    let (next_name, database) = (Rc::new(Cell::new(0u32)), script::database(layout));
    let script = |client: u32| {
        let of_random_files = |kinds: &'static [fn(FileIndex) -> Request]| {
            script::random(client, move |random| {
                kinds[random.usize(..kinds.len())](layout.random_file(random))
            })
        };
        let of_random_blocks = |make: fn(_) -> Request| {
            script::random(client, move |random| make(layout.random_block(random)))
        };
        // Clients take the files in turn, and share them only if there are too few.
        let in_order = |make: fn(_) -> Request| {
            let own = (client % layout.files..layout.files).step_by(clients as usize).cycle();
            script::calls(own.flat_map(move |file| layout.blocks_of(FileIndex(file))).map(make))
        };
        match operation {
            Operation::Null => script::calls(repeat(Request::Null)),
            Operation::Getattr => of_random_files(&[Request::GetAttr]),
            Operation::Lookup => of_random_files(&[Request::Lookup]),
            Operation::Access => of_random_files(&[Request::Access]),
            Operation::Metadata => {
                of_random_files(&[Request::GetAttr, Request::Lookup, Request::Access])
            }
            Operation::Read => in_order(Request::Read),
            Operation::RandomRead => of_random_blocks(Request::Read),
            Operation::Write => in_order(script::unstable_write),
            Operation::RandomWrite => of_random_blocks(script::unstable_write),
            Operation::StableWrite => in_order(|block| Request::Write(block, Stable::FileSync)),
            Operation::Database => database(client),
            Operation::Create => {
                let next_name = next_name.clone();
                let names = repeat_with(move || next_name.replace(next_name.get().wrapping_add(1)));
                script::calls(names.map(FileIndex).map(Request::Create))
            }
            Operation::Readdirplus => script::calls(repeat(Request::List(Page::default()))),
        }
    };
    (0..clients).map(script).collect()
}

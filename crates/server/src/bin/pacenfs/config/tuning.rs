//! The settings that few need to change, as flags. Their defaults are the library's.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum};
use pacenfs::store::{LocalConfig, RangeSync};
use pacenfs::{PacingConfig, PacingMode, WriteBackConfig};

use crate::units;

#[derive(Args, Clone, Debug, PartialEq)]
#[command(next_help_heading = "Tuning")]
pub(crate) struct StoreFlags {
    /// How part of a file is made durable
    #[arg(long, value_name = "METHOD", value_enum, ignore_case = true, default_value_t = Method::Auto)]
    range_sync: Method,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Method {
    Auto,
    #[value(alias = "io_uring")]
    IoUring,
    Msync,
    Fsync,
}

impl StoreFlags {
    pub fn to_config(&self) -> LocalConfig {
        let range_sync = match self.range_sync {
            Method::Auto => RangeSync::Auto,
            Method::IoUring => RangeSync::IoUring,
            Method::Msync => RangeSync::Msync,
            Method::Fsync => RangeSync::Fsync,
        };
        let mut config = LocalConfig::default();
        config.range_sync = range_sync;
        config
    }
}

#[derive(Args, Clone, Debug, PartialEq)]
#[command(next_help_heading = "Write-back")]
pub(crate) struct WriteBackFlags {
    /// Sync only the dirty part of a COMMIT's range, not the whole file
    #[arg(long, value_name = "BOOL", default_value_t = write_back().ranged_commit)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    ranged_commit: bool,

    /// Start a stream's data for the disk as it arrives
    #[arg(long, value_name = "BOOL", default_value_t = write_back().write_behind)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    write_behind: bool,

    /// Join adjacent writes that wait for the disk
    #[arg(long, value_name = "BOOL", default_value_t = write_back().gather)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    gather: bool,

    /// Fetch what sequential readers will want next
    #[arg(long, value_name = "BOOL", default_value_t = write_back().read_ahead)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    read_ahead: bool,

    /// The most data that is written but not yet durable
    #[arg(long, value_name = "SIZE", default_value_t = Size(write_back().dirty_limit))]
    dirty_limit: Size,

    /// The same, for each client address
    #[arg(long, value_name = "SIZE", default_value_t = Size(write_back().client_dirty_limit))]
    client_dirty_limit: Size,

    /// How long data that nobody commits may stay unsynced
    #[arg(long, value_name = "TIME", default_value_t = Time(write_back().flush_after))]
    flush_after: Time,
}

fn write_back() -> WriteBackConfig {
    WriteBackConfig::default()
}

impl WriteBackFlags {
    pub fn to_config(&self) -> WriteBackConfig {
        let mut config = WriteBackConfig::default();
        config.ranged_commit = self.ranged_commit;
        config.write_behind = self.write_behind;
        config.gather = self.gather;
        config.read_ahead = self.read_ahead;
        config.dirty_limit = self.dirty_limit.0;
        config.client_dirty_limit = self.client_dirty_limit.0;
        config.flush_after = self.flush_after.0;
        config
    }
}

#[derive(Args, Clone, Debug, PartialEq)]
#[command(next_help_heading = "Pacing")]
pub(crate) struct PacingFlags {
    /// How overload is met: by fair queues and a controller, by the queues alone, or not at all
    #[arg(long, value_name = "MODE", value_enum, ignore_case = true, default_value_t = Mode::Adaptive)]
    pacing: Mode,

    /// The UDP receive buffer to ask for [default: 16 MiB; with --pacing off, the kernel's]
    #[arg(long, value_name = "SIZE")]
    socket_buffer: Option<Size>,

    /// Unanswered calls kept for one UDP client
    #[arg(long, value_name = "N", default_value_t = pacing().udp_client_calls)]
    udp_client_calls: usize,

    /// The same bound in bytes
    #[arg(long, value_name = "SIZE", default_value_t = Size::of(pacing().udp_client_bytes))]
    udp_client_bytes: Size,

    /// Memory for all UDP calls and replies
    #[arg(long, value_name = "SIZE", default_value_t = Size::of(pacing().udp_total_bytes))]
    udp_total_bytes: Size,

    /// Unanswered calls at which a connection is no longer read
    #[arg(long, value_name = "N", default_value_t = pacing().tcp_connection_calls)]
    tcp_connection_calls: usize,

    /// The same bound in bytes
    #[arg(long, value_name = "SIZE", default_value_t = Size::of(pacing().tcp_connection_bytes))]
    tcp_connection_bytes: Size,

    /// Memory for the calls and replies of all connections
    #[arg(long, value_name = "SIZE", default_value_t = Size::of(pacing().tcp_total_bytes))]
    tcp_total_bytes: Size,

    /// The most open connections
    #[arg(long, value_name = "N", default_value_t = pacing().tcp_connections)]
    tcp_connections: usize,

    /// The most open connections from one address [default: 1024, and no bound on loopback]
    #[arg(long, value_name = "N")]
    tcp_address_connections: Option<usize>,

    /// How long a connection may go without a call
    #[arg(long, value_name = "TIME", default_value_t = Time(pacing().tcp_idle_timeout))]
    tcp_idle_timeout: Time,

    /// How long a connection may stand still with a call half sent or a reply unread
    #[arg(long, value_name = "TIME", default_value_t = Time(pacing().tcp_stall_timeout))]
    tcp_stall_timeout: Time,

    /// Calls of one kind that may always wait on the disk at once
    #[arg(long, value_name = "N", default_value_t = pacing().min_running)]
    min_running: usize,

    /// The most calls of one kind that the controller lets wait on the disk
    #[arg(long, value_name = "N", default_value_t = pacing().max_running)]
    max_running: usize,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Mode {
    Adaptive,
    Fixed,
    Off,
}

fn pacing() -> PacingConfig {
    PacingConfig::default()
}

impl PacingFlags {
    pub fn to_config(&self) -> PacingConfig {
        let mut config = PacingConfig::default();
        config.mode = match self.pacing {
            Mode::Adaptive => PacingMode::Adaptive,
            Mode::Fixed => PacingMode::Fixed,
            Mode::Off => PacingMode::Off,
        };
        config.socket_buffer = self.socket_buffer.map(Size::in_memory);
        config.udp_client_calls = self.udp_client_calls;
        config.udp_client_bytes = self.udp_client_bytes.in_memory();
        config.udp_total_bytes = self.udp_total_bytes.in_memory();
        config.tcp_connection_calls = self.tcp_connection_calls;
        config.tcp_connection_bytes = self.tcp_connection_bytes.in_memory();
        config.tcp_total_bytes = self.tcp_total_bytes.in_memory();
        config.tcp_connections = self.tcp_connections;
        config.tcp_address_connections = self.tcp_address_connections;
        config.tcp_idle_timeout = self.tcp_idle_timeout.0;
        config.tcp_stall_timeout = self.tcp_stall_timeout.0;
        config.min_running = self.min_running;
        config.max_running = self.max_running;
        config
    }
}

const NOT_ZERO: &str = "expected more than zero";

/// A number of bytes other than zero.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Size(u64);

impl Size {
    fn of(bytes: usize) -> Self {
        Self(bytes as u64)
    }

    fn in_memory(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = units::parse_size(text)?;
        if bytes == 0 { Err(NOT_ZERO.into()) } else { Ok(Self(bytes)) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&units::format_size(self.0))
    }
}

/// A time other than zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = units::parse_duration(text)?;
        if time.is_zero() { Err(NOT_ZERO.into()) } else { Ok(Self(time)) }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&units::format_duration(self.0))
    }
}

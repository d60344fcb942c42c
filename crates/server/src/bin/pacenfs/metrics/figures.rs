//! The metrics that have no labels. Each is defined once, for Prometheus and for `top`.

use std::time::{Duration, Instant, UNIX_EPOCH};

use pacenfs::{PacingConfig, Stats, TlsPart};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::serve::board::Board;

/// What a server was started with.
pub(crate) struct Setup {
    started: Instant,
    processors: usize,
    drc_entries: usize,
    pacing: PacingConfig,
}

impl Setup {
    pub fn new(drc_entries: usize, pacing: PacingConfig) -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self { started: Instant::now(), processors, drc_entries, pacing }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn stuck_after(&self) -> Duration {
        self.pacing.stuck_timeout
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Counter,
    Gauge,
}

pub(super) struct Figure {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    pub value: f64,
}

macro_rules! figures {
    (|$stats:ident, $setup:ident, $board:ident| $($kind:ident $name:ident = $value:expr, $help:literal;)*) => {
        /// Each field is the metric of that name, with `pacenfs_` before it and, if it is a counter,
        /// `_total` after it.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub(crate) struct Figures {
            $(pub $name: f64,)*
        }

        impl Figures {
            pub(super) fn of($stats: &Stats, $board: &Board) -> Self {
                let $setup = &$board.setup;
                Self { $($name: $value as f64,)* }
            }

            /// The counters' growth, and the gauges as they now are.
            pub(super) fn since(&self, earlier: &Self) -> Self {
                Self { $($name: match Kind::$kind {
                    Kind::Counter => (self.$name - earlier.$name).max(0.0),
                    Kind::Gauge => self.$name,
                },)* }
            }

            pub(super) fn list(&self) -> Vec<Figure> {
                vec![$(Figure { name: stringify!($name), kind: Kind::$kind, help: $help, value: self.$name },)*]
            }
        }
    };
}

figures! { |stats, setup, board|
    Counter uptime_seconds = setup.uptime().as_secs_f64(), "Time since the server started.";
    Counter cpu_seconds = cpu_seconds(), "Processor time that the server has used.";
    Gauge processors = setup.processors, "Processors that it may use.";
    Gauge reload_failed = u8::from(board.last_reload().is_some_and(|last| last.has_failed)),
        "1 if the last reload failed, so that the configuration in force is not the file's.";
    Gauge audit_log_failing = u8::from(board.audit.as_ref().is_some_and(|log| log.is_failing())),
        "1 while the audit log cannot be written.";
    Counter audit_lost_calls = board.audit.as_ref().map_or(0, |log| log.lost()),
        "Calls that are missing from the audit log.";

    Counter read_bytes = stats.calls.bytes_read, "File data in replies to READ.";
    Counter written_bytes = stats.calls.bytes_written, "File data that WRITE has accepted.";
    Counter denied_calls = stats.calls.denied_calls, "NFS calls from clients that no rule allows.";
    Counter unsupported_calls = stats.calls.unsupported_calls,
        "Calls with a program, version, procedure or credential that is not served.";

    Gauge queued_calls = stats.pacing.queued_calls, "Calls waiting for their turn at the store.";
    Gauge store_calls = stats.pacing.running_calls, "Calls waiting on the store.";
    Counter delayed_calls = stats.pacing.delayed_calls, "Calls that had to wait for their turn.";
    Gauge read_limit = stats.pacing.read_limit, "READs that may run at once, on the export that has the most.";
    Gauge write_limit = stats.pacing.write_limit, "WRITEs that may run at once, on the export that has the most.";
    Gauge stuck_calls = stats.pacing.stuck_calls, "Calls that their store has long left unanswered.";
    Counter put_off_calls = stats.pacing.put_off_calls, "Calls told to try again later, as they would have waited for stuck ones.";
    Gauge set_aside_bytes = stats.pacing.set_aside_bytes, "Bytes that count against the bound for calls that wait for stuck files.";

    Gauge udp_socket_buffer_bytes = stats.pacing.socket_buffer, "The receive buffer that the kernel granted.";
    Gauge udp_socket_buffer_wanted_bytes = setup.pacing.wanted_socket_buffer().unwrap_or(0),
        "The receive buffer that was asked for; 0 if none was.";
    Counter udp_socket_drops = stats.pacing.socket_drops, "Datagrams that the kernel dropped.";
    Gauge udp_transfer_bytes = stats.pacing.udp_transfer_size, "The size of WRITE advertised on UDP.";
    Gauge udp_held_bytes = stats.pacing.udp_bytes, "Bytes that count against the bound for UDP.";
    Counter udp_shed_calls = stats.pacing.shed_calls, "Calls dropped because their sender was past its bound.";
    Counter udp_held_replies = stats.pacing.held_replies, "Replies held back to slow their client.";
    Counter udp_lost_replies = stats.pacing.lost_replies, "Large replies that were asked for again.";

    Gauge tcp_connections = stats.pacing.connections, "Open connections.";
    Gauge tcp_held_bytes = stats.pacing.tcp_bytes, "Bytes that count against the bound for TCP.";
    Counter tcp_refused_connections = stats.pacing.refused_connections,
        "Connections closed at once because too many were open.";
    Counter tcp_stalled_connections = stats.pacing.stalled_connections,
        "Connections closed because they stood still.";

    Gauge tls_certificate_expiry_seconds = expiry(stats, TlsPart::Certificate),
        "When the server's certificate or its chain expires, in seconds since 1970; 0 without TLS.";
    Gauge tls_authority_expiry_seconds = expiry(stats, TlsPart::Authority),
        "When the first of the clients' authorities expires, in seconds since 1970; 0 if there is none.";
    Gauge tls_revocation_list_expiry_seconds = expiry(stats, TlsPart::RevocationList),
        "When the first revocation list is due to be replaced, in seconds since 1970; 0 if there is none.";
    Counter tls_refused_connections = stats.security.refused_tls_connections,
        "Connections closed for a failed handshake, a certificate or an altered message.";
    Gauge kerberos_contexts = stats.security.kerberos_contexts, "Kerberos contexts that are kept.";
    Counter kerberos_refused_calls = stats.security.refused_kerberos_calls,
        "Tickets that were refused, and calls that were altered or replayed.";

    Gauge drc_entries = setup.drc_entries, "The size of the duplicate request cache's table of changes.";

    Gauge dirty_bytes = stats.write_back.dirty_bytes, "Written data not yet known to be durable.";
    Gauge dirty_limit_bytes = stats.write_back.dirty_limit, "The most dirty data that there may be.";
    Gauge dirty_files = stats.write_back.dirty_files, "Files that have dirty data.";
    Counter syncs = stats.write_back.syncs, "Syncs asked of the stores.";
    Counter failed_syncs = stats.write_back.failed_syncs, "Syncs that failed.";
    Counter sync_seconds = stats.write_back.sync_time.as_secs_f64(), "The time that syncs took.";
    Counter syncs_saved = stats.write_back.syncs_saved,
        "Syncs not needed, because the range was clean or another sync served.";
    Counter writes_gathered = stats.write_back.writes_gathered, "Writes that reached a store as part of another.";
    Counter writes_slowed = stats.write_back.writes_slowed, "Writes delayed by a dirty limit or a checkpoint.";
    Counter verifier_changes = stats.write_back.verifier_changes,
        "Times that data may have been lost, so that clients were told to send it again.";

    Gauge locks = stats.locks.held, "Locked ranges, and shares.";
    Gauge lock_waiters = stats.locks.waiting, "Requests that wait for a lock.";
    Gauge lock_clients = stats.locks.clients, "Client addresses that hold or wait for locks.";
    Gauge lock_grace_exports = stats.locks.exports_in_grace, "Exports that grant only reclaims at present.";
    Counter refused_locks = stats.locks.refused, "Locks refused at a bound, or for a fault in the state directory.";
    Counter failed_lock_callbacks = stats.locks.failed_callbacks, "Calls to clients that were not sent or not answered.";
}

fn expiry(stats: &Stats, part: TlsPart) -> u64 {
    let times = stats.security.expiries.iter().filter(|it| it.part == part).map(|it| it.time);
    times.min().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map_or(0, |it| it.as_secs())
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

//! The metrics that have no labels. Each is defined once, for Prometheus and for `top`.

use std::time::{Duration, Instant};

use pacenfs::{Metric, PacingConfig};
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

impl Kind {
    fn change(self, now: f64, earlier: f64) -> f64 {
        if self == Self::Counter { (now - earlier).max(0.0) } else { now }
    }
}

pub(super) struct Figure {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    pub value: f64,
}

macro_rules! figures {
    (|$setup:ident, $board:ident| $($kind:ident $name:ident = $value:expr, $help:literal;)*
        @ from the library { $($shared_kind:ident: $($shared:ident),+;)+ }) => {
        /// Each field is the metric of that name, with `pacenfs_` before it and, if it is a counter,
        /// `_total` after it.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub(crate) struct Figures {
            $(pub $name: f64,)*
            $($(pub $shared: f64,)+)+
        }

        impl Figures {
            pub(super) fn of(metrics: &[Metric], board: &Board) -> Self {
                Self { $($($shared: value_of(metrics, stringify!($shared)),)+)+ ..Self::own(board) }
            }

            /// With zeros for those of the library.
            pub(super) fn own($board: &Board) -> Self {
                let $setup = &$board.setup;
                Self { $($name: $value as f64,)* ..Self::default() }
            }

            /// The counters' growth, and the gauges as they now are.
            pub(super) fn since(&self, earlier: &Self) -> Self {
                Self {
                    $($name: Kind::$kind.change(self.$name, earlier.$name),)*
                    $($($shared: Kind::$shared_kind.change(self.$shared, earlier.$shared),)+)+
                }
            }

            /// Those that the library does not have.
            pub(super) fn list(&self) -> Vec<Figure> {
                vec![$(Figure { name: stringify!($name), kind: Kind::$kind, help: $help, value: self.$name },)*]
            }
        }
    };
}

figures! { |setup, board|
    Counter uptime_seconds = setup.uptime().as_secs_f64(), "Time since the server started.";
    Counter cpu_seconds = cpu_seconds(), "Processor time that the server has used.";
    Gauge processors = setup.processors, "Processors that it may use.";
    Gauge reload_failed = u8::from(board.last_reload().is_some_and(|last| last.has_failed)),
        "1 if the last reload failed, so that the configuration in force is not the file's.";
    Gauge audit_log_failing = u8::from(board.audit.as_ref().is_some_and(|log| log.is_failing())),
        "1 while the audit log cannot be written.";
    Counter audit_lost_calls = board.audit.as_ref().map_or(0, |log| log.lost()),
        "Calls that are missing from the audit log.";
    Gauge udp_socket_buffer_wanted_bytes = setup.pacing.wanted_socket_buffer().unwrap_or(0),
        "The receive buffer that was asked for; 0 if none was.";
    Gauge drc_entries = setup.drc_entries, "The size of the duplicate request cache's table of changes.";

    @ from the library {
        Counter:
        read_bytes, written_bytes, denied_calls, unsupported_calls, delayed_calls,
        put_off_calls, udp_socket_drops, udp_shed_calls, udp_held_replies, udp_lost_replies,
        tcp_refused_connections, tcp_stalled_connections, tls_refused_connections,
        kerberos_refused_calls, syncs, failed_syncs, sync_seconds, syncs_saved, writes_gathered,
        writes_slowed, verifier_changes, refused_locks, failed_lock_callbacks;
        Gauge:
        queued_calls, store_calls, read_limit, write_limit, stuck_calls, set_aside_bytes,
        udp_socket_buffer_bytes, udp_transfer_bytes, udp_held_bytes, tcp_connections,
        tcp_held_bytes, tls_certificate_expiry_seconds, tls_authority_expiry_seconds,
        tls_revocation_list_expiry_seconds, kerberos_contexts, failing_lookups,
        failing_state_folders, dirty_bytes, dirty_limit_bytes, dirty_files, locks, lock_waiters,
        lock_clients, lock_grace_exports;
    }
}

fn value_of(metrics: &[Metric], name: &str) -> f64 {
    let is_it =
        |it: &&Metric| it.name.trim_end_matches("_total").strip_prefix("pacenfs_") == Some(name);
    metrics.iter().find(is_it).expect("the library has it").samples[0].value
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

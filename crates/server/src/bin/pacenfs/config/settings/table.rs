//! Every setting: its flag and key, its help, its kind of value, and the field that it sets.

use std::any::TypeId;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Arg;
use clap::builder::PossibleValue;
use pacenfs::store::RangeSync;
use pacenfs::{MAX_DRC_ENTRIES, PacingMode, Portmap};
use tracing::level_filters::LevelFilter;

use super::kind::{
    Kind, address, boolean, choice, count, count_up_to, memory, path, port, size, text, time,
};
use super::values::Settings;

type Setter = Box<dyn Fn(&mut Settings, &OsStr) -> Result<(), String> + Send + Sync>;

pub(crate) struct Setting {
    /// As the file spells it.
    pub key: String,
    pub is_path: bool,
    pub(super) flag: Arg,
    pub(super) choices: Vec<PossibleValue>,
    pub(super) set: Setter,
}

impl Setting {
    fn new<T: 'static>(
        group: &'static str,
        long: &'static str,
        help: &str,
        kind: Kind<T>,
        field: fn(&mut Settings) -> &mut T,
    ) -> Self {
        let default = (kind.show)(field(&mut Settings::default()));
        let default = default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
        let flag = Arg::new(long).long(long).value_name(kind.name).help_heading(group);
        Self {
            key: long.replace('-', "_"),
            is_path: TypeId::of::<T>() == TypeId::of::<Option<PathBuf>>(),
            flag: flag.help(format!("{}{default}", help.trim())),
            choices: kind.choices,
            set: Box::new(move |to, text| (kind.parse)(text).map(|value| *field(to) = value)),
        }
    }
}

macro_rules! settings {
    ($($group:literal { $($(#[doc = $help:literal])+ $long:literal => $($field:ident).+: $kind:expr,)+ })+) => {
        vec![$($(
            Setting::new($group, $long, concat!($($help),+), $kind, |all| &mut all.$($field).+),
        )+)+]
    };
}

pub(crate) static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    settings! {
        "Server" {
            /// Where to listen; port 0 picks a free one [default: 127.0.0.1:2049]
            "listen" => listen: address().optional(),
            /// The port to listen on, in place of that of the address
            "port" => port: port().optional(),
            /// What answers on port 111, which file locks and mounts without a port need: the
            /// server itself (built-in, which needs root), the system's rpcbind, or nothing.
            /// On port 2049, auto is rpcbind, or built-in for root where none is installed
            "portmap" => portmap: choice("MODE", &[
                ("auto", Portmap::Auto),
                ("built-in builtin", Portmap::BuiltIn),
                ("rpcbind", Portmap::Rpcbind),
                ("off", Portmap::Off),
            ]),
            /// Where the keys that sign file handles are kept [default: $XDG_STATE_HOME/pacenfs]
            "state-dir" => state_dir: path("PATH").optional(),
            /// Have the kernel confine the server to its exports and state; adding an export then
            /// needs a restart
            "landlock" => landlock: boolean(),
            /// How long a stop may wait for calls and disks before the server exits with a failure
            "stop-timeout" => stop_timeout: time().not_zero(),
            /// How long a call may wait for a disk or bucket; a change that takes longer gets an
            /// I/O error [default: no limit]
            "store-timeout" => store_timeout: time().not_zero().optional(),
        }
        "Security" {
            /// Require TLS, with the certificates in this folder, which `pacenfs tls init` makes
            "tls" => security.tls: path("DIR").optional(),
            /// The server's certificate and its chain; this too requires TLS [default: server.pem]
            "tls-cert" => security.tls_cert: path("FILE").optional(),
            /// Its private key [default: server.key, or else the certificate's file]
            "tls-key" => security.tls_key: path("FILE").optional(),
            /// The authorities that sign clients' certificates [default: ca.pem, if there is one]
            "tls-ca" => security.tls_ca: path("FILE").optional(),
            /// Their lists of revoked certificates [default: crl.pem, if there is one]
            "tls-crl" => security.tls_crl: path("FILE").optional(),
            /// Require Kerberos, with the key for nfs/HOST in this file
            "keytab" => security.keytab: path("FILE").optional(),
        }
        "Watching" {
            /// Serve Prometheus metrics, a health check and `pacenfs top` over HTTP, such as on
            /// 127.0.0.1:9049
            "metrics" => metrics: address().optional(),
            /// Append a JSON line to this file for each change, mount and refusal; SIGHUP opens it
            /// again
            "audit-log" => audit_log: path("FILE").optional(),
            /// The least that is logged; `trace` logs every call, and SIGUSR1 turns that on and off
            "log-level" => log.level: choice("LEVEL", &[
                ("error", LevelFilter::ERROR),
                ("warn", LevelFilter::WARN),
                ("info", LevelFilter::INFO),
                ("debug", LevelFilter::DEBUG),
                ("trace", LevelFilter::TRACE),
            ]),
            /// Lines for people, or one JSON object a line
            "log-format" => log.is_json: choice("FORMAT", &[("text", false), ("json", true)]),
        }
        "Tuning" {
            /// Replies kept for clients that resend a call; 0 turns the cache off
            "drc-entries" => drc_entries: count_up_to(MAX_DRC_ENTRIES),
            /// How part of a file is made durable
            "range-sync" => range_sync: choice("METHOD", &[
                ("auto", RangeSync::Auto),
                ("io-uring io_uring", RangeSync::IoUring),
                ("msync", RangeSync::Msync),
                ("fsync", RangeSync::Fsync),
            ]),
        }
        "Write-back" {
            /// Sync only the dirty part of a COMMIT's range, not the whole file
            "ranged-commit" => write_back.ranged_commit: boolean(),
            /// Start a stream's data for the disk as it arrives
            "write-behind" => write_back.write_behind: boolean(),
            /// Join adjacent writes that wait for the disk
            "gather" => write_back.gather: boolean(),
            /// Fetch what sequential readers will want next
            "read-ahead" => write_back.read_ahead: boolean(),
            /// The most data that is written but not yet durable
            "dirty-limit" => write_back.dirty_limit: size().not_zero(),
            /// The same, for each client address
            "client-dirty-limit" => write_back.client_dirty_limit: size().not_zero(),
            /// How long data that nobody commits may stay unsynced
            "flush-after" => write_back.flush_after: time().not_zero(),
        }
        "Pacing" {
            /// How overload is met: by fair queues and a controller, by the queues alone, or not
            /// at all
            "pacing" => pacing.mode: choice("MODE", &[
                ("adaptive", PacingMode::Adaptive),
                ("fixed", PacingMode::Fixed),
                ("off", PacingMode::Off),
            ]),
            /// The UDP receive buffer to ask for [default: 16 MiB; with --pacing off, the kernel's]
            "socket-buffer" => pacing.socket_buffer: memory().optional(),
            /// Unanswered calls kept for one UDP client
            "udp-client-calls" => pacing.udp_client_calls: count(),
            /// The same bound in bytes
            "udp-client-bytes" => pacing.udp_client_bytes: memory(),
            /// Memory for all UDP calls and replies
            "udp-total-bytes" => pacing.udp_total_bytes: memory(),
            /// Unanswered calls at which a connection is no longer read
            "tcp-connection-calls" => pacing.tcp_connection_calls: count(),
            /// The same bound in bytes
            "tcp-connection-bytes" => pacing.tcp_connection_bytes: memory(),
            /// Memory for the calls and replies of all connections
            "tcp-total-bytes" => pacing.tcp_total_bytes: memory(),
            /// The most open connections
            "tcp-connections" => pacing.tcp_connections: count(),
            /// The most open connections from one address [default: 1024, and no bound on loopback]
            "tcp-address-connections" => pacing.tcp_address_connections: count().optional(),
            /// How long a connection may go without a call
            "tcp-idle-timeout" => pacing.tcp_idle_timeout: time().not_zero(),
            /// How long a connection may stand still with a call half sent or a reply unread
            "tcp-stall-timeout" => pacing.tcp_stall_timeout: time().not_zero(),
            /// Calls of one kind that may always wait on the disk at once
            "min-running" => pacing.min_running: count(),
            /// The most calls of one kind that the controller lets wait on the disk
            "max-running" => pacing.max_running: count(),
            /// How long a read may go unanswered before its file counts as stuck
            "stuck-timeout" => pacing.stuck_timeout: time().not_zero(),
            /// Memory for the calls that wait for stuck files
            "stuck-bytes" => pacing.stuck_bytes: memory(),
        }
        "Locks" {
            /// How long clients have to reclaim their locks after a restart
            "lock-grace" => locks.grace: time().not_zero(),
            /// The most locked ranges, waiting requests and shares
            "lock-limit" => locks.limit: count(),
            /// The same, for each client address
            "client-lock-limit" => locks.client_limit: count(),
            /// The port of clients' portmappers, through which they are called back; 0 calls no one
            "callback-port" => locks.callback_port: port(),
        }
        "Buckets" {
            /// The service's URL [default: $AWS_ENDPOINT_URL, or Amazon's]
            "s3-endpoint" => bucket.endpoint: text("URL").optional(),
            /// The bucket's region [default: $AWS_REGION, or us-east-1]
            "s3-region" => bucket.region: text("NAME").optional(),
            /// A file with the keys, like ~/.aws/credentials [default: AWS's variables or profile]
            "s3-credentials" => bucket.credentials: path("FILE").optional(),
            /// Without keys, ask this cloud machine's metadata service for those of its role
            "s3-instance-role" => bucket.instance_role: boolean(),
            /// Replace a bucket's writer even if it is healthy, instead of standing by
            "take-over" => bucket.take_over: boolean(),
            /// How much the files in a bucket may take [default: no limit]
            "s3-size-limit" => bucket.size_limit: size().optional(),
            /// Memory for data on its way to a bucket
            "s3-buffer" => bucket.buffer_bytes: size(),
            /// Memory for data that was read from a bucket
            "s3-cache" => bucket.cache_bytes: size(),
            /// How long objects that no file needs are kept for read-only servers
            "s3-keep-deleted" => bucket.keep_deleted: time(),
        }
    }
});

//! Each metric that comes from a server's figures. docs/operations.md lists them.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use super::MetricKind::{self, Counter, Gauge};
use super::{Metric, Sample};
use crate::TlsPart;
use crate::metrics::{ExportStats, Histogram, ProcedureStats};
use crate::server::Stats;

type Labels = Vec<(&'static str, String)>;

fn metric(
    kind: MetricKind,
    name: &str,
    help: &'static str,
    samples: impl IntoIterator<Item = (Labels, f64)>,
) -> Metric {
    let name = format!("pacenfs_{name}{}", if kind == Counter { "_total" } else { "" });
    let samples = samples.into_iter().map(|(labels, value)| Sample { labels, value, times: None });
    Metric { name, help, kind, samples: samples.collect() }
}

impl Stats {
    /// The figures under the names that the command gives them, for your own Prometheus registry.
    /// Each export has series of its own, labelled with its path and any id.
    ///
    /// ```
    /// # async fn scrape(server: pacenfs::ServerHandle) -> Result<String, pacenfs::Error> {
    /// Ok(server.stats()?.metrics().iter().map(ToString::to_string).collect())
    /// # }
    /// ```
    pub fn metrics(&self) -> Vec<Metric> {
        let mut all = of_procedures(&self.calls.procedures);
        all.push(of_cache(self));
        all.extend(without_labels(self));
        all.extend(of_exports(&self.exports));
        all
    }
}

fn of_procedures(all: &[ProcedureStats]) -> Vec<Metric> {
    let labels =
        |it: &ProcedureStats| vec![("program", it.program.into()), ("procedure", it.name.into())];
    let each = |value: fn(&ProcedureStats) -> u64| {
        all.iter().map(move |it| (labels(it), value(it) as f64))
    };
    let errors = all.iter().flat_map(|it| {
        let with = |status: &str| [labels(it), vec![("status", status.into())]].concat();
        it.errors.iter().map(move |&(status, count)| (with(status), count as f64))
    });
    // Procedures that were never called are left out, as they would be most of the page.
    let histogram = |name, help, times: fn(&ProcedureStats) -> &Histogram| {
        let samples = all.iter().filter(|it| it.calls > 0).map(|it| Sample {
            labels: labels(it),
            value: times(it).count() as f64,
            times: Some(times(it).clone()),
        });
        Metric { samples: samples.collect(), ..metric(MetricKind::Histogram, name, help, []) }
    };
    let queued = "From when a call was read to when it started.";
    let served = "From when a call started to when its reply was ready.";
    vec![
        metric(Counter, "calls", "Calls that have finished, well or not.", each(|it| it.calls)),
        metric(
            Gauge,
            "running_calls",
            "Calls that have started and not finished.",
            each(|it| it.running),
        ),
        metric(Counter, "call_errors", "Calls that ended with an error.", errors),
        histogram("call_queue_seconds", queued, |it| &it.queue_time),
        histogram("call_service_seconds", served, |it| &it.service_time),
    ]
}

fn of_cache(Stats { drc, .. }: &Stats) -> Metric {
    let tables = [("changes", drc.changes), ("others", drc.others), ("writes", drc.writes)];
    let lookups = tables.into_iter().flat_map(|(table, it)| {
        let results =
            [("hit", it.hits), ("miss", it.misses), ("merge", it.merges), ("full", it.refusals)];
        results.map(|(result, count)| {
            (vec![("table", table.into()), ("result", result.into())], count as f64)
        })
    });
    metric(Counter, "drc_lookups", "Calls looked up in the duplicate request cache.", lookups)
}

fn of_exports(all: &[ExportStats]) -> [Metric; 8] {
    let each = |kind, name, help, value: fn(&ExportStats) -> u64| {
        // Exports that the mount hook chose may share a path, and a series must not come twice.
        let mut sums = BTreeMap::<Labels, f64>::new();
        for export in all {
            let path = export.paths.iter().take(1).map(|path| ("export", path.clone()));
            let labels = path.chain(export.id.clone().map(|id| ("id", id)));
            *sums.entry(labels.collect()).or_default() += value(export) as f64;
        }
        metric(kind, &format!("export_{name}"), help, sums)
    };
    [
        each(Gauge, "stuck", "1 while its store leaves calls unanswered.", |it| {
            (it.stuck_calls > 0).into()
        }),
        each(Gauge, "mounts", "Its entries in the mount list.", |it| it.mounts.len() as u64),
        each(Counter, "calls", "Its calls that have finished.", |it| it.calls),
        each(Counter, "errors", "Those that ended with an error.", |it| it.errors),
        each(Counter, "read_bytes", "File data read from it.", |it| it.bytes_read),
        each(Counter, "written_bytes", "File data written to it.", |it| it.bytes_written),
        each(Gauge, "dirty_bytes", "Its data that is not yet durable.", |it| it.dirty_bytes),
        each(Gauge, "queued_calls", "Its calls that wait to start.", |it| it.queued_calls as u64),
    ]
}

macro_rules! without_labels {
    (|$stats:ident| $($kind:ident $name:ident = $value:expr, $help:literal;)*) => {
        fn without_labels($stats: &Stats) -> Vec<Metric> {
            vec![$(metric($kind, stringify!($name), $help, [(Vec::new(), $value as f64)]),)*]
        }
    };
}

without_labels! { |stats|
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
    Gauge failing_lookups = stats.failing_lookups,
        "Hosts, netgroups and users that calls wait for, because a name service fails.";
    Gauge failing_state_folders = stats.failing_state_folders,
        "Exports' state folders in which a write has failed in the last 30 s.";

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
    Gauge lock_grace_exports = stats.locks.exports_in_grace, "Exports in their grace period, where files that had locks take only reclaims.";
    Counter refused_locks = stats.locks.refused, "Locks refused at a bound, or for a fault in the state directory.";
    Counter failed_lock_callbacks = stats.locks.failed_callbacks, "Calls to clients that were not sent or not answered.";
}

fn expiry(stats: &Stats, part: TlsPart) -> u64 {
    let times = stats.security.expiries.iter().filter(|it| it.part == part).map(|it| it.time);
    times.min().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map_or(0, |it| it.as_secs())
}

//! What is wrong, in words, from the figures alone.

#[cfg(test)]
mod tests;

use pacenfs::MAX_DRC_ENTRIES;
use serde::Serialize;

use super::numbers::time;
use crate::metrics::snapshot::{Procedure, Snapshot};
use crate::metrics::troubles;

/// No cache explains a mean service time above this, in seconds.
const SLOW: f64 = 0.002;
/// Nor does a wait for the processor explain one above this.
const VERY_SLOW: f64 = 0.02;
/// The disk is the limit if slow calls were waiting on it for this part of the time.
const DISK_BUSY: f64 = 0.5;
const PROCESSORS_BUSY: f64 = 0.85;
/// A mean time in the queue that a client would notice.
const LONG_QUEUE: f64 = 0.01;
/// Linux resends a call on TCP after these many seconds.
const FIRST_RESEND: f64 = 60.0;
const SECOND_RESEND: f64 = 180.0;
/// Resends are worth a word from this part of all calls.
const MANY_RESENDS: f64 = 0.01;

/// Errors that are the server's to mend, with what they mean. The others are clients' daily business.
const ERRORS: [(&str, &[&str], &str); 4] = [
    ("io_errors", &["IO"], "The disk is failing calls; look at the kernel's log"),
    (
        "server_faults",
        &["SERVERFAULT", "SYSTEM_ERR"],
        "The server is failing calls; look at its log",
    ),
    ("disk_full", &["NOSPC", "DQUOT"], "A disk or a quota is full"),
    (
        "stale_handles",
        &["STALE", "BADHANDLE"],
        "Clients are using files that are gone, or must mount again since an export or its key changed",
    ),
];

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Finding {
    /// For scripts: it stays the same when the words change.
    pub kind: &'static str,
    pub text: String,
}

/// The gravest first. `change` is what happened since `earlier`.
pub(super) fn diagnose(earlier: &Snapshot, change: &Snapshot) -> Vec<Finding> {
    let failures = earlier.figures.verifier_changes + change.figures.verifier_changes;
    let mut findings = vec![("failed_sync", troubles::failed_syncs(failures))];
    findings.extend(troubles::present(change).into_iter().map(|(kind, text)| (kind, Some(text))));
    findings.push(("name_service", troubles::failing_lookups(change)));
    findings
        .extend(ERRORS.map(|(kind, statuses, meaning)| (kind, errors(change, statuses, meaning))));
    let disk = standstill(earlier, change).or_else(|| slow_disk(change));
    let processor = busy_processors(change);
    let queue = long_queue(change).filter(|_| disk.is_none() && processor.is_none());
    findings.extend([
        ("slow_disk", disk.filter(|_| change.stuck.is_empty())),
        ("busy_processors", processor),
        ("long_queue", queue),
        ("socket_drops", socket_drops(change)),
        ("drc_forgets", drc_forgets(change)),
        ("resends", resends(change)),
    ]);
    findings.extend(turned_away(change));
    findings.into_iter().filter_map(|(kind, text)| Some(Finding { kind, text: text? })).collect()
}

fn errors(change: &Snapshot, statuses: &[&str], meaning: &str) -> Option<String> {
    let errors = change.procedures.iter().flat_map(|procedure| {
        procedure.errors.iter().map(move |(status, count)| (count, &procedure.name, status))
    });
    let (count, name, status) =
        errors.filter(|(.., status)| statuses.contains(&status.as_str())).max()?;
    Some(format!("{meaning}: {count} {name} got {status}."))
}

fn standstill(earlier: &Snapshot, change: &Snapshot) -> Option<String> {
    let mut pairs = earlier.procedures.iter().zip(&change.procedures);
    let (_, Procedure { name, running, .. }) = pairs
        .find(|(before, since)| before.running > 0 && since.running > 0 && since.calls == 0)?;
    let interval = time(change.figures.uptime_seconds);
    Some(format!(
        "The disk is the limit: it has finished no {name} in {interval}, with {running} waiting."
    ))
}

fn slow_disk(change: &Snapshot) -> Option<String> {
    let threshold = if busy_processors(change).is_some() { VERY_SLOW } else { SLOW };
    let slow = || change.procedures.iter().filter(|one| one.service.mean() >= Some(threshold));
    let waited: f64 = slow().map(|one| one.service.sum).sum();
    if change.figures.writes_slowed > 0.0 {
        return Some(
            "The disk is the limit: data arrives faster than it is synced, so writers are being \
             slowed. Without UDP writers, a higher --dirty-limit and --client-dirty-limit absorb \
             longer bursts."
                .into(),
        );
    }
    let worst = slow().max_by(|a, b| a.service.sum.total_cmp(&b.service.sum))?;
    let (name, mean) = (&worst.name, time(worst.service.mean()?));
    (waited >= DISK_BUSY * change.figures.uptime_seconds)
        .then(|| format!("The disk is the limit: a {name} waits {mean} for it, on average."))
}

fn busy_processors(change: &Snapshot) -> Option<String> {
    let figures = &change.figures;
    let used = figures.cpu_seconds / figures.uptime_seconds;
    (used >= PROCESSORS_BUSY * figures.processors).then(|| {
        format!("The processor is the limit: the server uses {used:.1} of {}.", figures.processors)
    })
}

fn long_queue(change: &Snapshot) -> Option<String> {
    let long = change.procedures.iter().filter(|one| one.queue.mean() >= Some(LONG_QUEUE));
    let worst = long.max_by(|a, b| a.queue.sum.total_cmp(&b.queue.sum))?;
    Some(format!(
        "A {} waits {} for its turn, though the disk keeps up. Look for a ceiling on its export \
         or in the client's rule, or raise --max-running.",
        worst.name,
        time(worst.queue.mean()?)
    ))
}

fn socket_drops(change: &Snapshot) -> Option<String> {
    let figures = &change.figures;
    let (granted, wanted) =
        (figures.udp_socket_buffer_bytes, figures.udp_socket_buffer_wanted_bytes);
    let remedy = if wanted == 0.0 {
        "use --pacing adaptive".into()
    } else if granted < wanted {
        format!("raise net.core.rmem_max to {wanted} and restart")
    } else {
        format!("raise --socket-buffer and net.core.rmem_max to {}", 2.0 * granted)
    };
    let drops = figures.udp_socket_drops;
    (drops > 0.0)
        .then(|| format!("The kernel dropped {drops} datagrams: {remedy}, or mount over TCP."))
}

/// Only changes matter here. Any fast stream turns the table of writes over in seconds.
fn drc_forgets(change: &Snapshot) -> Option<String> {
    let age = change.drc.get("changes")?.mean_eviction_age().filter(|&age| age < FIRST_RESEND)?;
    let needed = change.figures.drc_entries * SECOND_RESEND / age.max(f64::EPSILON);
    let entries = (needed as usize).min(MAX_DRC_ENTRIES).next_power_of_two();
    Some(format!(
        "The duplicate request cache forgets a change after {}, and Linux resends after 60 s, so one \
         could run twice: raise --drc-entries to {entries}.",
        time(age)
    ))
}

fn resends(change: &Snapshot) -> Option<String> {
    let copies: f64 =
        change.drc.values().map(|table| table.hits as f64 + table.merges as f64).sum();
    let resends = copies + change.figures.udp_lost_replies;
    let calls: f64 = change.procedures.iter().map(|one| one.calls as f64).sum();
    (resends > MANY_RESENDS * calls).then(|| {
        format!(
            "Clients sent {resends} calls again: replies are lost, or come later than the timeo= of \
             their mounts."
        )
    })
}

fn turned_away(change: &Snapshot) -> [(&'static str, Option<String>); 5] {
    let figures = &change.figures;
    let mounts = change.procedures.iter().filter(|one| one.program == "mount");
    let refused_mounts =
        mounts.flat_map(|one| one.errors.values()).map(|&count| count as f64).sum();
    let counts = [
        (
            "shed_calls",
            figures.udp_shed_calls,
            "UDP calls were shed, as their senders had too many in flight: raise --udp-client-calls, \
             --udp-client-bytes or --udp-total-bytes, or mount over TCP",
        ),
        (
            "refused_connections",
            figures.tcp_refused_connections,
            "connections were refused: raise --tcp-connections or --tcp-address-connections",
        ),
        (
            "stalled_connections",
            figures.tcp_stalled_connections,
            "connections stood still and were closed: look at those clients and their links",
        ),
        ("refused_mounts", refused_mounts, "mounts were refused: the server's log says why"),
        (
            "denied_calls",
            figures.denied_calls,
            "calls came from clients that no rule allows: the server's log names them",
        ),
    ];
    counts.map(|(kind, count, what)| (kind, (count > 0.0).then(|| format!("{count} {what}."))))
}

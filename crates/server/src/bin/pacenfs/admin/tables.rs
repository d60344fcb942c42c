//! The reports as text. Every word of the server's passes through [`shown`].

use comfy_table::{Table, presets};

use super::reports::{ClientRow, Export, FileRow, Freed, LastReload, LockRow, Status};
use crate::escape::shown;
use crate::units::format_size;

pub(super) fn status(status: &Status) -> String {
    let Status { version, pid, state, clients, connections, locks, lock_waiters, .. } = status;
    let on = status.address.map_or(String::new(), |address| format!(" on {address}"));
    let lost = match status.audit_lost_calls {
        0 => String::new(),
        calls => format!(", without {calls} calls that were lost"),
    };
    let facts = [
        (
            "Server",
            Some(format!("pacenfs {version}, process {pid}, up {}", age(status.uptime_seconds))),
        ),
        ("State", Some(format!("{state}{on}"))),
        ("Config", status.config.clone()),
        ("Reload", status.last_reload.as_ref().map(reload)),
        ("Audit log", status.audit_log.as_ref().map(|path| format!("{path}{lost}"))),
        ("Exports", Some(status.exports.to_string())),
        ("Clients", Some(format!("{clients}, with {}", counted(*connections, "connection")))),
        ("Locks", Some(format!("{locks} held, {lock_waiters} waiting"))),
        ("Unsynced", Some(format_size(status.dirty_bytes))),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, value)| Some(format!("{name:<10} {}", value?)));
    let mut lines = Vec::from_iter(facts.chain([String::new()]));
    if status.findings.is_empty() {
        lines.push("No sign of trouble.".into());
    }
    for finding in &status.findings {
        lines.push(format!("! {}", finding.text));
        if let Some(last) = status.last_reload.as_ref().filter(|_| finding.kind == "reload_failed")
        {
            lines.extend(last.outcome.errors.iter().map(|error| format!("  {error}")));
        }
    }
    lines.iter().map(|line| shown(line) + "\n").collect()
}

fn reload(LastReload { age_seconds, outcome }: &LastReload) -> String {
    let result = match (outcome.is_applied, outcome.errors.is_empty()) {
        (false, _) => "failed",
        (true, false) => "partly failed",
        (true, true) => "succeeded",
    };
    format!("{result} {} ago", age(*age_seconds))
}

pub(super) fn clients(clients: &[ClientRow]) -> String {
    let row = |client: &ClientRow| {
        [
            client.address.to_string(),
            client.connections.to_string(),
            client.locks.to_string(),
            or_dash(client.idle_seconds.map(age)),
            or_dash(client.calls.map(|calls| calls.to_string())),
            or_dash(client.read_bytes.map(format_size)),
            or_dash(client.written_bytes.map(format_size)),
            client.mounts.join(", "),
        ]
    };
    let heading = ["CLIENT", "CONNECTIONS", "LOCKS", "IDLE", "CALLS", "READ", "WRITTEN", "MOUNTS"];
    table(heading, clients.iter().map(row))
}

pub(super) fn exports(exports: &[Export]) -> String {
    let row = |Export { row, clients, .. }: &Export| {
        [
            row.path.clone(),
            row.state.name().into(),
            or_dash(row.size_bytes.map(format_size)),
            or_dash(row.available_bytes.map(format_size)),
            row.mounts.to_string(),
            row.calls.to_string(),
            format_size(row.read_bytes),
            format_size(row.written_bytes),
            clients.join(" "),
        ]
    };
    let heading =
        ["EXPORT", "STATE", "SIZE", "FREE", "MOUNTS", "CALLS", "READ", "WRITTEN", "CLIENTS"];
    let causes = exports.iter().filter_map(|Export { row, withheld_because, .. }| {
        let withheld = withheld_because.as_ref().map(|cause| ("is withheld", cause));
        let (state, cause) =
            withheld.or(row.failed_because.as_ref().map(|it| ("has failed", it)))?;
        Some(shown(&format!("! {} {state}: {cause}", row.path)) + "\n")
    });
    table(heading, exports.iter().map(row)) + &causes.collect::<String>()
}

pub(super) fn locks(files: &[FileRow]) -> String {
    let row = |file: &FileRow, state: &str, lock: &LockRow| {
        let unnamed = || format!("inode {} of {}", file.inode, file.export);
        let bytes = match (lock.start, lock.end) {
            (0, None) => "all".into(),
            (start, None) => format!("{start}-"),
            (start, Some(end)) => format!("{start}-{}", end.saturating_sub(1)),
        };
        [
            file.path.clone().unwrap_or_else(unnamed),
            state.into(),
            lock.kind.clone(),
            bytes,
            or_dash(lock.age_seconds.map(age)),
            lock.address.to_string(),
            lock.owner.to_string(),
            lock.host_name.clone(),
        ]
    };
    let rows = files.iter().flat_map(|file| {
        let held = file.holders.iter().map(move |lock| row(file, "held", lock));
        held.chain(file.waiters.iter().map(move |lock| row(file, "waiting", lock)))
    });
    table(["FILE", "STATE", "KIND", "BYTES", "AGE", "CLIENT", "OWNER", "HOST NAME"], rows)
}

pub(super) fn freed(Freed { address, freed }: &Freed) -> String {
    format!("Freed {} of {address}.\n", counted(*freed, "lock"))
}

pub(super) fn kicked(ClientRow { address, connections, mounts, locks, .. }: &ClientRow) -> String {
    let mut text = format!(
        "Closed {} and forgot {} of {address}. It can connect again unless a rule denies it.\n",
        counted(*connections, "connection"),
        counted(mounts.len(), "mount"),
    );
    if *locks > 0 {
        let locks = counted(*locks, "lock");
        text += &format!("It keeps {locks}. If it is dead, run: pacenfs locks free {address}\n");
    }
    text
}

fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    let rows = rows.map(|row| row.map(|cell| shown(&cell)));
    table.load_style(presets::NOTHING).set_header(heading).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

fn or_dash(value: Option<String>) -> String {
    value.unwrap_or_else(|| "-".into())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn age(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

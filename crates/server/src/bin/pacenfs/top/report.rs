//! What happened between two snapshots. `--json` prints this, so its names are a promise.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use super::diagnosis::{self, Finding};
use crate::metrics::snapshot::{Client, DrcTable, Procedure, Snapshot, StuckExport, User};
use crate::metrics::{ExportRow, Figures};

#[derive(Serialize)]
pub(super) struct Report {
    pub version: String,
    pub uptime_seconds: f64,
    pub interval_seconds: f64,
    pub findings: Vec<Finding>,
    /// Those that were ever called, busiest first.
    pub procedures: Vec<ProcedureRow>,
    /// Those that called in the interval, most calls first.
    pub clients: Vec<ClientRow>,
    /// The same for users.
    pub users: Vec<UserRow>,
    /// Most calls first. Counters hold their growth in the interval.
    pub exports: Vec<ExportRow>,
    /// Those stuck for longest first.
    pub stuck: Vec<StuckExport>,
    /// Counters hold their growth in the interval.
    pub figures: Figures,
    pub drc: BTreeMap<String, DrcTable>,
}

#[derive(Serialize)]
pub(super) struct ProcedureRow {
    pub program: String,
    pub procedure: String,
    pub calls_total: u64,
    pub calls_per_second: f64,
    pub running: u64,
    pub errors: BTreeMap<String, u64>,
    pub queue_mean_seconds: Option<f64>,
    pub service_mean_seconds: Option<f64>,
    pub service_p99_seconds: Option<f64>,
}

#[derive(Serialize)]
pub(super) struct ClientRow {
    pub address: IpAddr,
    pub calls_per_second: f64,
    pub read_bytes_per_second: f64,
    pub written_bytes_per_second: f64,
}

#[derive(Serialize)]
pub(super) struct UserRow {
    pub uid: u32,
    pub calls_per_second: f64,
    pub read_bytes_per_second: f64,
    pub written_bytes_per_second: f64,
}

impl Report {
    /// `None` if the server restarted between the two.
    pub fn between(earlier: &Snapshot, now: &Snapshot) -> Option<Self> {
        let change = now.since(earlier);
        let seconds = Some(change.figures.uptime_seconds).filter(|&seconds| seconds > 0.0)?;

        let pairs = now.procedures.iter().zip(&change.procedures);
        let mut procedures: Vec<_> = pairs
            .filter(|(now, _)| now.calls > 0 || now.running > 0)
            .map(|(now, change)| ProcedureRow::new(now.calls, change, seconds))
            .collect();
        procedures.sort_by(|a, b| {
            (b.calls_per_second.total_cmp(&a.calls_per_second))
                .then((b.running, b.calls_total).cmp(&(a.running, a.calls_total)))
        });
        let mut clients: Vec<_> = change.clients.iter().filter(|client| client.calls > 0).collect();
        clients.sort_by_key(|client| Reverse(client.calls));
        let mut users: Vec<_> = change.users.iter().filter(|user| user.calls > 0).collect();
        users.sort_by_key(|user| Reverse(user.calls));
        let mut exports = change.exports.clone();
        exports.sort_by_key(|export| Reverse(export.calls));
        Some(Self {
            uptime_seconds: now.figures.uptime_seconds,
            interval_seconds: seconds,
            findings: diagnosis::diagnose(earlier, &change),
            procedures,
            clients: clients.into_iter().map(|client| ClientRow::new(client, seconds)).collect(),
            users: users.into_iter().map(|user| UserRow::new(user, seconds)).collect(),
            exports,
            version: change.version,
            stuck: change.stuck,
            figures: change.figures,
            drc: change.drc,
        })
    }
}

impl ProcedureRow {
    fn new(calls_total: u64, change: &Procedure, seconds: f64) -> Self {
        Self {
            program: change.program.clone(),
            procedure: change.name.clone(),
            calls_total,
            calls_per_second: change.calls as f64 / seconds,
            running: change.running,
            errors: change.errors.clone(),
            queue_mean_seconds: change.queue.mean(),
            service_mean_seconds: change.service.mean(),
            service_p99_seconds: change.service.p99(),
        }
    }
}

impl ClientRow {
    fn new(change: &Client, seconds: f64) -> Self {
        Self {
            address: change.address,
            calls_per_second: change.calls as f64 / seconds,
            read_bytes_per_second: change.read_bytes as f64 / seconds,
            written_bytes_per_second: change.written_bytes as f64 / seconds,
        }
    }
}

impl UserRow {
    fn new(change: &User, seconds: f64) -> Self {
        Self {
            uid: change.uid,
            calls_per_second: change.calls as f64 / seconds,
            read_bytes_per_second: change.read_bytes as f64 / seconds,
            written_bytes_per_second: change.written_bytes as f64 / seconds,
        }
    }
}

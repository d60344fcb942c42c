//! Everything that a server reports at one moment, in the form in which `top` fetches it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use pacenfs::{ClientStats, Histogram, Metric, ProcedureStats, UserStats};
use serde::{Deserialize, Serialize};

use super::exports::{self, ExportRow};
use super::figures::Figures;
use crate::serve::board::Board;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub version: String,
    pub figures: Figures,
    /// Only for Prometheus.
    #[serde(skip)]
    pub metrics: Vec<Metric>,
    pub procedures: Vec<Procedure>,
    pub clients: Vec<Client>,
    #[serde(default)]
    pub users: Vec<User>,
    #[serde(default)]
    pub exports: Vec<ExportRow>,
    pub stuck: Vec<StuckExport>,
    /// By the name of the table.
    pub drc: BTreeMap<String, DrcTable>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Procedure {
    pub program: String,
    pub name: String,
    pub calls: u64,
    pub running: u64,
    pub errors: BTreeMap<String, u64>,
    pub queue: Times,
    pub service: Times,
}

/// A histogram, in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Times {
    /// Each upper bound, with the calls between the one before and it.
    pub buckets: Vec<(Option<f64>, u64)>,
    pub sum: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Client {
    pub address: IpAddr,
    pub calls: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub uid: u32,
    pub calls: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// `seconds` is the age of the oldest stuck call, here and for a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StuckExport {
    pub export: String,
    pub calls: usize,
    pub seconds: f64,
    pub file_count: usize,
    pub files: Vec<StuckFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StuckFile {
    pub inode: u64,
    pub calls: usize,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DrcTable {
    pub hits: u64,
    pub misses: u64,
    pub merges: u64,
    pub refusals: u64,
    pub evictions: u64,
    pub eviction_age_seconds: f64,
}

impl Snapshot {
    /// `None` while no calls are served. It waits two seconds at most.
    pub async fn take(board: &Board) -> Option<Self> {
        let stats = &board.server()?.stats().ok()?;
        // Before the wait, since they have the time that the counts belong to.
        let metrics = stats.metrics();
        let figures = Figures::of(&metrics, board);
        let exports =
            exports::rows(&board.exports(), &stats.exports, board.setup.stuck_after()).await;
        let pacenfs::DrcStats { changes, writes, others, .. } = stats.drc;
        let tables = [("changes", changes), ("writes", writes), ("others", others)];
        let tables = tables.map(|(name, table)| {
            let table = DrcTable {
                hits: table.hits,
                misses: table.misses,
                merges: table.merges,
                refusals: table.refusals,
                evictions: table.evictions,
                eviction_age_seconds: table.eviction_age_sum.as_secs_f64(),
            };
            (name.into(), table)
        });
        Some(Self {
            version: env!("CARGO_PKG_VERSION").into(),
            figures,
            metrics,
            exports,
            users: stats.calls.users.iter().map(User::of).collect(),
            procedures: stats.calls.procedures.iter().map(Procedure::of).collect(),
            clients: stats.calls.clients.iter().map(Client::of).collect(),
            stuck: stats.pacing.stuck_exports.iter().map(StuckExport::of).collect(),
            drc: tables.into(),
        })
    }

    /// While no calls are served, as on a standby, it has only the command's own figures.
    pub async fn take_any(board: &Board) -> Self {
        let version = env!("CARGO_PKG_VERSION").into();
        let own = || Self { version, figures: Figures::own(board), ..Self::default() };
        Self::take(board).await.unwrap_or_else(own)
    }

    /// What has happened since `earlier`, which is from the same run of the same server.
    pub fn since(&self, earlier: &Self) -> Self {
        let procedures = self.procedures.iter().zip(&earlier.procedures);
        let client = |now: &Client| {
            let before = earlier.clients.iter().find(|before| before.address == now.address);
            // One that left the table and came back has begun again from zero.
            before.and_then(|before| now.since(before)).unwrap_or_else(|| now.clone())
        };
        let user = |now: &User| {
            let before = earlier.users.iter().find(|before| before.uid == now.uid);
            before.and_then(|before| now.since(before)).unwrap_or_else(|| now.clone())
        };
        let export = |now: &ExportRow| {
            let before = earlier.exports.iter().find(|before| before.path == now.path);
            before.map_or_else(|| now.clone(), |before| now.since(before))
        };
        let table = |(name, now): (&String, &DrcTable)| {
            (name.clone(), now.since(&earlier.drc.get(name).copied().unwrap_or_default()))
        };
        Self {
            version: self.version.clone(),
            figures: self.figures.since(&earlier.figures),
            metrics: Vec::new(),
            procedures: procedures.map(|(now, before)| now.since(before)).collect(),
            clients: self.clients.iter().map(client).collect(),
            users: self.users.iter().map(user).collect(),
            exports: self.exports.iter().map(export).collect(),
            stuck: self.stuck.clone(),
            drc: self.drc.iter().map(table).collect(),
        }
    }
}

impl Procedure {
    fn of(stats: &ProcedureStats) -> Self {
        Self {
            program: stats.program.into(),
            name: stats.name.into(),
            calls: stats.calls,
            running: stats.running,
            errors: stats.errors.iter().map(|&(status, count)| (status.into(), count)).collect(),
            queue: Times::of(&stats.queue_time),
            service: Times::of(&stats.service_time),
        }
    }

    fn since(&self, earlier: &Self) -> Self {
        let errors = self.errors.iter().filter_map(|(status, count)| {
            let more = count.saturating_sub(earlier.errors.get(status).copied().unwrap_or(0));
            (more > 0).then(|| (status.clone(), more))
        });
        Self {
            calls: self.calls.saturating_sub(earlier.calls),
            errors: errors.collect(),
            queue: self.queue.since(&earlier.queue),
            service: self.service.since(&earlier.service),
            ..self.clone()
        }
    }
}

impl Times {
    fn of(histogram: &Histogram) -> Self {
        let buckets = histogram
            .buckets()
            .map(|(bound, calls)| (bound.map(|bound| bound.as_secs_f64()), calls));
        Self { buckets: buckets.collect(), sum: histogram.sum().as_secs_f64() }
    }

    fn since(&self, earlier: &Self) -> Self {
        let buckets = self.buckets.iter().zip(&earlier.buckets);
        Self {
            buckets: buckets.map(|(now, before)| (now.0, now.1.saturating_sub(before.1))).collect(),
            sum: (self.sum - earlier.sum).max(0.0),
        }
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().fold(0, |count, &(_, calls)| count.saturating_add(calls))
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.sum / self.count() as f64)
    }

    /// The lowest bound that 99% of the calls stayed within, if there is one.
    pub fn p99(&self) -> Option<f64> {
        let mut left = self.count() - self.count() / 100;
        let bucket = self.buckets.iter().find(|&&(_, calls)| {
            left = left.saturating_sub(calls);
            left == 0 && calls > 0
        });
        bucket?.0
    }
}

impl Client {
    fn of(stats: &ClientStats) -> Self {
        let ClientStats { address, calls, bytes_read, bytes_written, .. } = *stats;
        Self { address, calls, read_bytes: bytes_read, written_bytes: bytes_written }
    }

    fn since(&self, earlier: &Self) -> Option<Self> {
        Some(Self {
            address: self.address,
            calls: self.calls.checked_sub(earlier.calls)?,
            read_bytes: self.read_bytes.checked_sub(earlier.read_bytes)?,
            written_bytes: self.written_bytes.checked_sub(earlier.written_bytes)?,
        })
    }
}

impl User {
    fn of(stats: &UserStats) -> Self {
        let UserStats { uid, calls, bytes_read, bytes_written, .. } = *stats;
        Self { uid, calls, read_bytes: bytes_read, written_bytes: bytes_written }
    }

    fn since(&self, earlier: &Self) -> Option<Self> {
        Some(Self {
            uid: self.uid,
            calls: self.calls.checked_sub(earlier.calls)?,
            read_bytes: self.read_bytes.checked_sub(earlier.read_bytes)?,
            written_bytes: self.written_bytes.checked_sub(earlier.written_bytes)?,
        })
    }
}

impl StuckExport {
    fn of(stats: &pacenfs::StuckExport) -> Self {
        let file = |file: &pacenfs::StuckFile| StuckFile {
            inode: file.id.inode,
            calls: file.calls,
            seconds: file.time.as_secs_f64(),
        };
        Self {
            export: stats.path.clone(),
            calls: stats.calls,
            seconds: stats.time.as_secs_f64(),
            file_count: stats.file_count,
            files: stats.files.iter().map(file).collect(),
        }
    }
}

impl DrcTable {
    fn since(&self, earlier: &Self) -> Self {
        Self {
            hits: self.hits.saturating_sub(earlier.hits),
            misses: self.misses.saturating_sub(earlier.misses),
            merges: self.merges.saturating_sub(earlier.merges),
            refusals: self.refusals.saturating_sub(earlier.refusals),
            evictions: self.evictions.saturating_sub(earlier.evictions),
            eviction_age_seconds: (self.eviction_age_seconds - earlier.eviction_age_seconds)
                .max(0.0),
        }
    }

    /// How long the replies that had to make room had been kept.
    pub fn mean_eviction_age(&self) -> Option<f64> {
        (self.evictions > 0).then(|| self.eviction_age_seconds / self.evictions as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_99th_percentile_leaves_out_one_call_in_a_hundred_and_no_more() {
        let times = |slow, endless| Times {
            buckets: vec![(Some(0.001), 0), (Some(0.01), 198), (Some(0.1), slow), (None, endless)],
            sum: 0.0,
        };
        assert_eq!([times(2, 0).p99(), times(3, 0).p99()], [Some(0.01), Some(0.1)]);
        assert_eq!([times(0, 3).p99(), Times::default().p99()], [None, None]);
    }

    #[test]
    fn an_interval_has_the_growth_of_counters_and_the_last_value_of_gauges() {
        let at = |uptime_seconds, queued_calls, calls: [u64; 2]| {
            let client = |(host, calls): (u8, u64)| Client {
                address: [10, 0, 0, host].into(),
                calls,
                read_bytes: 0,
                written_bytes: 0,
            };
            let figures = Figures { uptime_seconds, queued_calls, ..Figures::default() };
            Snapshot {
                figures,
                clients: (1..).zip(calls).map(client).collect(),
                ..Snapshot::default()
            }
        };
        // The second client left the table and came back.
        assert_eq!(at(12.0, 5.0, [30, 4]).since(&at(10.0, 9.0, [20, 90])), at(2.0, 5.0, [10, 4]));
    }
}

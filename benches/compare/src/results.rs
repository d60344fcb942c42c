//! What was measured, and how it compares.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::rows::Row;
use crate::servers::Kind;

#[derive(Clone, Copy)]
pub struct Run {
    /// In the row's measure.
    pub value: f64,
    /// The server's processor time for each call.
    pub cpu_micros: f64,
}

/// One server in one row.
pub struct Entrant {
    pub kind: Kind,
    pub runs: Vec<Run>,
    pub peak_bytes: u64,
    /// Why it has no more runs.
    pub failure: Option<String>,
}

impl Entrant {
    pub fn new(kind: Kind) -> Self {
        Self { kind, runs: Vec::new(), peak_bytes: 0, failure: None }
    }

    /// The lowest, the median and the highest.
    pub fn spread(&self, of: fn(&Run) -> f64) -> Option<[f64; 3]> {
        let mut values: Vec<_> = self.runs.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some([values[0], values[last / 2].midpoint(values[last.div_ceil(2)]), values[last]])
    }

    pub fn median(&self) -> Option<f64> {
        self.spread(|run| run.value).map(|[_, median, _]| median)
    }
}

pub struct RowResult {
    pub row: &'static Row,
    pub entrants: Vec<Entrant>,
}

/// pacenfs against one other server.
pub struct Match<'a> {
    pub ours: &'a Entrant,
    pub theirs: &'a Entrant,
    pub advantage: f64,
}

impl RowResult {
    /// Against the peer that pacenfs has the least advantage over.
    pub fn closest(&self) -> Option<Match<'_>> {
        let peers = self.entrants.iter().filter(|entrant| entrant.kind.is_peer());
        peers
            .filter_map(|peer| self.against(peer))
            .min_by(|a, b| a.advantage.total_cmp(&b.advantage))
    }

    pub fn against_ceiling(&self) -> Option<Match<'_>> {
        self.against(self.entrants.iter().find(|entrant| entrant.kind == Kind::Ceiling)?)
    }

    /// Where pacenfs ran both with and without syncs, the one that is like `theirs` counts.
    pub fn against<'a>(&'a self, theirs: &'a Entrant) -> Option<Match<'a>> {
        let ours = self.entrants.iter().filter(|entrant| entrant.kind.is_ours());
        let ours = ours.max_by_key(|ours| ours.kind.syncs() == theirs.kind.syncs())?;
        Some(Match {
            ours,
            theirs,
            advantage: self.row.measure.advantage(ours.median()?, theirs.median()?),
        })
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        let entrants = self.entrants.iter().map(|Entrant { kind, runs, peak_bytes, failure }| {
            let runs: Vec<_> = runs.iter().map(|run| [run.value, run.cpu_micros]).collect();
            json!({ "server": kind.name(), "runs": runs, "peak_bytes": peak_bytes, "failure": failure })
        });
        fs::write(
            dir.join(self.row.key).with_extension("json"),
            Value::from_iter(entrants).to_string(),
        )
    }

    /// `None` if the row has not been run.
    pub fn load(row: &'static Row, dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(row.key).with_extension("json");
        let saved: Vec<Value> = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => serde_json::from_slice(&read?)?,
        };
        let entrants = saved.iter().map(parse_entrant).collect::<Option<_>>();
        Ok(Some(Self {
            row,
            entrants: entrants.with_context(|| format!("{path:?} is not a row's results"))?,
        }))
    }
}

fn parse_entrant(saved: &Value) -> Option<Entrant> {
    let run = |run: &Value| {
        Some(Run { value: run[0].as_f64()?, cpu_micros: run[1].as_f64().unwrap_or(f64::NAN) })
    };
    Some(Entrant {
        kind: Kind::ALL.into_iter().find(|kind| saved["server"] == kind.name())?,
        runs: saved["runs"].as_array()?.iter().map(run).collect::<Option<_>>()?,
        peak_bytes: saved["peak_bytes"].as_u64()?,
        failure: saved["failure"].as_str().map(String::from),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::ROWS;

    fn closest(key: &str, field: &[(Kind, &[f64])]) -> (Kind, Kind, f64) {
        let entrant = |&(kind, values): &(Kind, &[f64])| Entrant {
            runs: values.iter().map(|&value| Run { value, cpu_micros: 0.0 }).collect(),
            ..Entrant::new(kind)
        };
        let row = ROWS.iter().find(|row| row.key == key).unwrap();
        let result = RowResult { row, entrants: field.iter().map(entrant).collect() };
        let closest = result.closest().unwrap();
        (closest.ours.kind, closest.theirs.kind, closest.advantage)
    }

    #[test]
    fn a_peer_is_compared_with_the_pacenfs_that_syncs_as_it_does() {
        let field: [(_, &[f64]); 4] = [
            (Kind::Pacenfs, &[1.0, 40.0, 99.0]),
            (Kind::PacenfsAsync, &[90.0]),
            (Kind::Unfs3, &[20.0]),
            (Kind::Rclone, &[30.0]),
        ];
        assert_eq!(closest("write-8k-disk", &field), (Kind::Pacenfs, Kind::Unfs3, 2.0));
    }

    #[test]
    fn a_lower_latency_is_the_advantage() {
        let field: [(_, &[f64]); 4] = [
            (Kind::Pacenfs, &[10.0]),
            (Kind::Unfs3, &[5.0]),
            (Kind::Rclone, &[50.0]),
            (Kind::Ceiling, &[1.0]),
        ];
        assert_eq!(closest("latency", &field), (Kind::Pacenfs, Kind::Unfs3, 0.5));
    }
}

//! How many calls had each latency at each time, in a grid whose size does not depend on the run.

use std::time::Duration;

pub const COLUMNS: usize = 256;
/// Row `r` starts at 2^(r / [`ROWS_PER_DOUBLING`]) µs, so the last is near a minute.
pub const ROWS: usize = 104;
pub const ROWS_PER_DOUBLING: f64 = 4.0;

#[derive(Clone)]
pub struct Timeline {
    columns: Vec<[u32; ROWS]>,
    /// A column covers 2 to this power of nanoseconds. It grows with the run.
    column_bits: u32,
}

impl Timeline {
    pub(crate) fn new() -> Self {
        Self { columns: vec![[0; ROWS]; COLUMNS], column_bits: 16 }
    }

    pub(crate) fn add(&mut self, at: Duration, latency: Duration) {
        let at = at.as_nanos() as u64;
        while at >> self.column_bits >= COLUMNS as u64 {
            self.halve();
        }
        let row = (row_of(latency) as usize).min(ROWS - 1);
        let cell = &mut self.columns[(at >> self.column_bits) as usize][row];
        *cell = cell.saturating_add(1);
    }

    pub fn column_width(&self) -> Duration {
        Duration::from_nanos(1 << self.column_bits)
    }

    /// The column, row and count of each cell that has calls.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize, u32)> {
        self.columns.iter().enumerate().flat_map(|(column, rows)| {
            let cells = rows.iter().enumerate().map(move |(row, &count)| (column, row, count));
            cells.filter(|cell| cell.2 > 0)
        })
    }

    fn halve(&mut self) {
        let (pairs, _) = self.columns.as_chunks::<2>();
        let merged =
            pairs.iter().map(|[a, b]| std::array::from_fn(|row| a[row].saturating_add(b[row])));
        self.columns = merged.chain(std::iter::repeat([0; ROWS])).take(COLUMNS).collect();
        self.column_bits += 1;
    }
}

/// Where `latency` falls among the rows.
fn row_of(latency: Duration) -> f64 {
    f64::from((latency.as_secs_f32() * 1e6).max(1.0).log2()) * ROWS_PER_DOUBLING
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_every_call_and_its_one_outlier() {
        let mut timeline = Timeline::new();
        timeline.add(Duration::from_secs(10), Duration::from_secs(3600));
        for second in 0..1000 {
            timeline.add(Duration::from_secs(second), Duration::from_micros(17));
        }
        let usual = timeline.cells().filter(|&(_, row, _)| row == 16);
        assert_eq!(usual.map(|(_, _, count)| count).sum::<u32>(), 1000);
        let column = Duration::from_secs(10).div_duration_f64(timeline.column_width()) as usize;
        assert!(timeline.cells().any(|cell| cell == (column, ROWS - 1, 1)));
    }
}

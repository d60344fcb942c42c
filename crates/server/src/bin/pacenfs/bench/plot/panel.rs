//! One run: latency against time, and beside it a histogram for each procedure on the same axis.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use pacenfs_load::Series;
use pacenfs_load::timeline::{ROWS, ROWS_PER_DOUBLING, Timeline};
use pacenfs_xdr::nfs::Procedure;
use plotters::prelude::*;

use super::text::{Area, Drawn, FONT, HEADING, write};
use crate::bench::report::Run;
use crate::bench::table::{counted, grouped, named_series};
use crate::units::{format_duration, format_size};

pub(super) const HEIGHT: i32 = 310;
const LEFT: i32 = 52;
const TOP: i32 = 42;
const BOTTOM: i32 = 48;
const HISTOGRAM_WIDTH: i32 = 64;
const SHADES: [f64; 3] = [0.4, 0.68, 1.0];
/// So few calls are drawn as dots, which are easier to see than cells.
const FEW_CALLS: u64 = 100;
const CROSS: [(i32, i32); 5] = [(-3, -3), (3, 3), (0, 0), (3, -3), (-3, 3)];
/// Crosses are this many times further apart than cells.
const CROSS_SPACING: usize = 3;

/// What the panels of a row share.
pub(super) struct Axes {
    seconds: f64,
    micros: Range<f64>,
    /// How many cells fit along the time axis.
    columns: usize,
}

impl Axes {
    pub(super) fn around(runs: &[&Run], columns: usize) -> Self {
        let groups = runs.iter().flat_map(|run| &run.measurement.groups);
        let series = groups.flat_map(|group| &group.series).filter(|series| series.calls() > 0);
        let decade = |latency: Duration| latency.as_micros().max(1).ilog10() as i32;
        let low = series.clone().map(|series| decade(series.latency(0.0))).min().unwrap_or(0);
        // A cell's top edge can be a fifth above its calls.
        let high = series.map(|series| decade(series.latency(1.0).mul_f32(1.2))).max().unwrap_or(0);
        let seconds = runs.iter().map(|run| run.measurement.elapsed.as_secs_f64());
        let micros = 10f64.powi(low)..10f64.powi(high + 1);
        Self { seconds: seconds.fold(1e-5, f64::max), micros, columns }
    }

    /// Joins the timeline's columns until at most about `columns` are left. Returns their width too.
    fn cells(&self, timeline: &Timeline, columns: usize) -> (f64, BTreeMap<(usize, usize), u64>) {
        let width = timeline.column_width().as_secs_f64();
        let joined = (self.seconds / columns as f64 / width).ceil();
        let mut cells = BTreeMap::new();
        for (column, row, count) in timeline.cells() {
            *cells.entry((column / joined as usize, row)).or_default() += u64::from(count);
        }
        (width * joined, cells)
    }

    /// Where to put a symbol for the cells that have calls, at least `spacing` cells apart.
    fn points(&self, timeline: &Timeline, spacing: usize) -> impl Iterator<Item = (f64, f64)> {
        let (width, cells) = self.cells(timeline, self.columns.div_ceil(spacing));
        let mut cells: Vec<_> = cells.into_keys().collect();
        cells.dedup_by(|next, kept| next.0 == kept.0 && next.1 < kept.1 + spacing);
        cells
            .into_iter()
            .map(move |(column, row)| ((column as f64 + 0.5) * width, micros_at(row as f64 + 0.5)))
    }

    /// One polygon for each shade. A rectangle for each cell would take three times the bytes.
    fn shades(&self, timeline: &Timeline, colour: RGBColor) -> Vec<Polygon<(f64, f64)>> {
        let (width, cells) = self.cells(timeline, self.columns);
        let most = cells.values().copied().max().unwrap_or(1) as f64;
        let mut shades: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
        for (&cell, &count) in &cells {
            let darkness = if most > 1.0 { (count as f64).log(most) } else { 1.0 };
            let shade = ((darkness * SHADES.len() as f64) as usize).min(SHADES.len() - 1);
            shades.entry(shade).or_default().push(cell);
        }
        let polygon = |(shade, cells): (usize, Vec<(usize, usize)>)| {
            let mut outline = Vec::new();
            // Edges that enclose nothing join the columns, along the time axis.
            for column in cells.chunk_by(|a, b| a.0 == b.0) {
                let left = column[0].0 as f64 * width;
                outline.push((left, self.micros.start));
                for run in column.chunk_by(|a, b| a.1 + 1 == b.1) {
                    outline.extend(bar(left..left + width, run[0].1..run[0].1 + run.len()));
                }
                outline.push((left, self.micros.start));
            }
            Polygon::new(outline, colour.mix(SHADES[shade]))
        };
        shades.into_iter().map(polygon).collect()
    }
}

pub(super) fn draw(area: &Area<'_>, run: &Run, axes: &Axes) -> Drawn {
    write(area, (LEFT, TOP - 20), HEADING, &caption(run))?;
    let (all_series, area) = (named_series(run), area.margin(TOP, 0, 0, 16));
    let width = area.dim_in_pixel().0 as i32 - all_series.len() as i32 * HISTOGRAM_WIDTH;
    let (plot, histograms) = area.split_horizontally(width);
    let mut chart = ChartBuilder::on(&plot)
        .x_label_area_size(BOTTOM)
        .y_label_area_size(LEFT)
        .build_cartesian_2d(0.0..axes.seconds, axes.micros.clone().log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_labels(6)
        .x_label_formatter(&|&seconds| format_duration(Duration::from_secs_f64(seconds.abs())))
        .y_label_formatter(&|&micros| format_duration(Duration::from_micros(micros.round() as u64)))
        .draw()?;
    for ((name, series), area) in
        all_series.iter().zip(histograms.split_evenly((1, all_series.len())))
    {
        let Some(timeline) = &series.timeline else { continue };
        let colour = colour(series.procedure);
        if series.calls() <= FEW_CALLS {
            let dot = |at| Circle::new(at, 3, colour.filled());
            chart.draw_series(axes.points(timeline, 1).map(dot))?;
        } else {
            chart.draw_series(axes.shades(timeline, colour))?;
        }
        draw_histogram(&area.margin(0, 0, 8, 0), axes, name, series, timeline)?;
    }
    for resends in run.measurement.groups.iter().flat_map(|group| &group.resend_timeline) {
        let cross = |at| EmptyElement::at(at) + PathElement::new(CROSS, RED);
        chart.draw_series(axes.points(resends, CROSS_SPACING).map(cross))?;
    }
    Ok(())
}

fn draw_histogram(
    area: &Area<'_>,
    axes: &Axes,
    name: &str,
    series: &Series,
    timeline: &Timeline,
) -> Drawn {
    let mut counts = [0.0; ROWS];
    timeline.cells().for_each(|(_, row, count)| counts[row] += f64::from(count));
    let longest = counts.into_iter().fold(1.0, f64::max).ln_1p();
    let rows = (0..ROWS).filter(|&row| counts[row] > 0.0);
    let bars: Vec<_> = rows.flat_map(|row| bar(0.0..counts[row].ln_1p(), row..row + 1)).collect();
    let (colour, p99) = (colour(series.procedure), series.latency(0.99));
    let mut chart = ChartBuilder::on(area)
        .margin_bottom(BOTTOM)
        .build_cartesian_2d(0.0..longest, axes.micros.clone().log_scale())?;
    chart.draw_series([Polygon::new(bars, colour.mix(0.85))])?;
    let line = [0.0, longest].map(|x| (x, p99.as_secs_f64() * 1e6));
    chart.draw_series([PathElement::new(line, BLACK)])?;
    let (group, procedure) = name.rsplit_once(' ').unwrap_or(("", name));
    let below = HEIGHT - TOP - BOTTOM + 8;
    write(area, (3, 2), FONT.into_font().color(&colour), group)?;
    write(area, (0, below), FONT.into_font().color(&colour), procedure)?;
    write(area, (0, below + 14), FONT, &format_duration(p99))
}

/// The corners of a bar, starting and ending on its left edge.
fn bar(x: Range<f64>, rows: Range<usize>) -> [(f64, f64); 4] {
    let (bottom, top) = (micros_at(rows.start as f64), micros_at(rows.end as f64));
    [(x.start, bottom), (x.end, bottom), (x.end, top), (x.start, top)]
}

fn micros_at(row: f64) -> f64 {
    (row / ROWS_PER_DOUBLING).exp2()
}

fn caption(run: &Run) -> String {
    let Run { label, measurement, .. } = run;
    let load = measurement.load();
    let bytes =
        (load.bytes > 0).then(|| format!("{}/s, ", format_size(measurement.byte_rate() as u64)));
    format!(
        "{label}{}{} calls/s, {}{}",
        if label.is_empty() { "" } else { ": " },
        grouped(measurement.call_rate()),
        bytes.unwrap_or_default(),
        counted(load.resends().try_into().unwrap_or(u32::MAX), "resend"),
    )
}

/// Procedures that meet in a run differ. Red is kept for resends.
fn colour(procedure: Procedure) -> RGBColor {
    match procedure {
        Procedure::Read | Procedure::Lookup => RGBColor(230, 159, 0),
        Procedure::GetAttr => RGBColor(0, 158, 115),
        Procedure::Commit => RGBColor(123, 50, 148),
        _ => RGBColor(0, 114, 178),
    }
}

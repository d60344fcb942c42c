//! One run: latency against time, and beside it a histogram for each procedure on the same axis.

use std::collections::BTreeMap;

use pacenfs_load::Series;
use pacenfs_load::timeline::{ROWS, Timeline, row_of};
use pacenfs_xdr::nfs::Procedure;

use super::axes::Axes;
use super::svg::Svg;
use crate::bench::report::Run;
use crate::bench::table::{counted, grouped, named_series};
use crate::units::{format_duration, format_size};

pub(super) const HEIGHT: f64 = 310.0;
const LEFT: f64 = 48.0;
const TOP: f64 = 42.0;
const PLOT_HEIGHT: f64 = 220.0;
const HISTOGRAM_WIDTH: f64 = 56.0;
const GAP: f64 = 8.0;
const SHADES: [&str; 3] = [".4", ".68", "1"];
/// So few calls are drawn as dots, which are easier to see than cells.
const FEW_CALLS: u64 = 100;
const RESEND_COLOUR: &str = "#d1242f";
/// Crosses are this many times further apart than cells.
const CROSS_SPACING: usize = 3;

pub(super) struct Panel<'a> {
    pub(super) run: &'a Run,
    pub(super) axes: &'a Axes,
    pub(super) width: f64,
    /// The least width of a cell, in pixels.
    pub(super) grain: f64,
}

impl Panel<'_> {
    pub(super) fn draw(&self, svg: &mut Svg) {
        let all_series = named_series(self.run);
        let width =
            self.width - LEFT - 2.0 * GAP - all_series.len() as f64 * (HISTOGRAM_WIDTH + GAP);
        svg.text(LEFT, TOP - 10.0, r#"class="head""#, &self.caption());
        svg.moved(LEFT, TOP, |svg| {
            self.draw_frame(svg, width);
            for (place, (name, series)) in all_series.iter().enumerate() {
                let Some(timeline) = &series.timeline else { continue };
                let draw =
                    if series.calls() <= FEW_CALLS { Self::draw_dots } else { Self::draw_calls };
                draw(self, svg, width, timeline, colour(series.procedure));
                let left = width + GAP + place as f64 * (HISTOGRAM_WIDTH + GAP);
                svg.moved(left, 0.0, |svg| self.draw_histogram(svg, name, series, timeline));
            }
            let groups = self.run.measurement.groups.iter();
            groups
                .flat_map(|group| &group.resend_timeline)
                .for_each(|resends| self.draw_resends(svg, width, resends));
        });
    }

    fn caption(&self) -> String {
        let Run { label, measurement, .. } = self.run;
        let load = measurement.load();
        let bytes = (load.bytes > 0)
            .then(|| format!("{}/s, ", format_size(measurement.byte_rate() as u64)));
        format!(
            "{label}{}{} calls/s, {}{}",
            if label.is_empty() { "" } else { ": " },
            grouped(measurement.call_rate()),
            bytes.unwrap_or_default(),
            counted(load.resends().try_into().unwrap_or(u32::MAX), "resend"),
        )
    }

    fn y(&self, row: f64) -> f64 {
        let (first_row, row_height) = self.axes.rows(PLOT_HEIGHT);
        (first_row - row * row_height).clamp(0.0, PLOT_HEIGHT).round()
    }

    fn draw_frame(&self, svg: &mut Svg, width: f64) {
        let (mut grid, right) = (String::new(), self.width - LEFT - 2.0 * GAP);
        for latency in self.axes.latency_ticks() {
            let y = self.y(row_of(latency));
            grid += &format!("M0 {y}h{right}");
            svg.text(-6.0, y + 4.0, r#"class="end""#, &format_duration(latency));
        }
        for time in self.axes.time_ticks() {
            let x = (time.div_duration_f64(self.axes.time) * width).round();
            grid += &format!("M{x} 0v{PLOT_HEIGHT}");
            let label = if time.is_zero() { "0".to_owned() } else { format_duration(time) };
            let class = if x > width - 20.0 { r#"class="end""# } else { r#"class="mid""# };
            svg.text(x, PLOT_HEIGHT + 15.0, class, &label);
        }
        svg.path(r#"class="grid""#, &grid);
        svg.path(r#"class="axis""#, &format!("M0 0v{PLOT_HEIGHT}h{width}"));
    }

    /// Joins the timeline's columns into ones at least `grain` wide. Returns their width too.
    fn cells(
        &self,
        width: f64,
        grain: f64,
        timeline: &Timeline,
    ) -> (f64, BTreeMap<(usize, usize), u64>) {
        let column_width = width * timeline.column_width().div_duration_f64(self.axes.time);
        let (joined, mut cells) = ((grain / column_width).round().max(1.0), BTreeMap::new());
        for (column, row, count) in timeline.cells() {
            *cells.entry((column / joined as usize, row)).or_default() += u64::from(count);
        }
        cells.retain(|&(column, _), _| column as f64 * joined * column_width < width);
        (column_width * joined, cells)
    }

    /// One path for each shade, in units of cells, with a stroke for each run of cells in a column.
    fn draw_calls(&self, svg: &mut Svg, width: f64, timeline: &Timeline, colour: &str) {
        let (cell_width, cells) = self.cells(width, self.grain, timeline);
        let most = cells.values().copied().max().unwrap_or(1) as f64;
        let mut shades: [Vec<(usize, usize)>; SHADES.len()] = Default::default();
        for (&cell, &count) in &cells {
            let darkness = if most > 1.0 { (count as f64).log(most) } else { 1.0 };
            shades[((darkness * SHADES.len() as f64) as usize).min(SHADES.len() - 1)].push(cell);
        }
        let (first_row, row_height) = self.axes.rows(PLOT_HEIGHT);
        let transform = format!(
            "matrix({cell_width:.3} 0 0 {:.4} {:.2} {first_row:.1})",
            -row_height,
            cell_width / 2.0
        );
        for (cells, opacity) in shades.iter().zip(SHADES) {
            let runs = cells.chunk_by(|a, b| (a.0, a.1 + 1) == *b);
            let path: String =
                runs.map(|run| format!("M{} {}v{}", run[0].0, run[0].1, run.len())).collect();
            svg.path(
                &format!(r#"transform="{transform}" stroke="{colour}" opacity="{opacity}""#),
                &path,
            );
        }
    }

    fn draw_dots(&self, svg: &mut Svg, width: f64, timeline: &Timeline, colour: &str) {
        let path: String =
            self.points(width, 1, timeline).map(|(x, y)| format!("M{x} {y}h0")).collect();
        svg.path(&format!(r#"stroke="{colour}" stroke-width="6" stroke-linecap="round""#), &path);
    }

    fn draw_resends(&self, svg: &mut Svg, width: f64, timeline: &Timeline) {
        let cross = |(x, y)| format!("M{} {}l6 6m0-6-6 6", x - 3.0, y - 3.0);
        let path: String = self.points(width, CROSS_SPACING, timeline).map(cross).collect();
        svg.path(&format!(r#"stroke="{RESEND_COLOUR}" stroke-width="1.3""#), &path);
    }

    /// Where to put a symbol for the cells that have calls, at least `spacing` cells apart.
    fn points(
        &self,
        width: f64,
        spacing: usize,
        timeline: &Timeline,
    ) -> impl Iterator<Item = (f64, f64)> {
        let (cell_width, cells) = self.cells(width, spacing as f64 * self.grain, timeline);
        let mut cells: Vec<_> = cells.into_keys().collect();
        cells.dedup_by(|next, kept| next.0 == kept.0 && next.1 < kept.1 + spacing);
        cells.into_iter().map(move |(column, row)| {
            (((column as f64 + 0.5) * cell_width).min(width).round(), self.y(row as f64 + 0.5))
        })
    }

    fn draw_histogram(&self, svg: &mut Svg, name: &str, series: &Series, timeline: &Timeline) {
        let mut counts = [0u64; ROWS];
        timeline.cells().for_each(|(_, row, count)| counts[row] += u64::from(count));
        let most = counts.iter().copied().max().unwrap_or(0) as f64;
        let bar = |(row, &count): (usize, &u64)| {
            let length = (count as f64).ln_1p() / most.ln_1p() * HISTOGRAM_WIDTH;
            let (top, bottom) = (self.y(row as f64 + 1.0), self.y(row as f64));
            format!("M0 {top}h{length:.0}V{bottom}H0")
        };
        let bars: String =
            counts.iter().enumerate().filter(|(_, count)| **count > 0).map(bar).collect();
        let (colour, p99) = (colour(series.procedure), series.latency(0.99));
        svg.path(&format!(r#"style="fill:{colour}" opacity=".85""#), &bars);
        svg.path(r#"class="axis""#, &format!("M0 0v{PLOT_HEIGHT}"));
        svg.path(r##"stroke="#1f2328""##, &format!("M0 {}h{HISTOGRAM_WIDTH}", self.y(row_of(p99))));
        let (group, procedure) = name.rsplit_once(' ').unwrap_or(("", name));
        let coloured = format!(r#"style="fill:{colour};font-weight:bold""#);
        svg.text(0.0, PLOT_HEIGHT + 15.0, &coloured, procedure);
        svg.text(0.0, PLOT_HEIGHT + 28.0, "", &format_duration(p99));
        svg.text(3.0, 12.0, &coloured, group);
    }
}

/// Procedures that meet in a run differ. Red is kept for resends.
fn colour(procedure: Procedure) -> &'static str {
    match procedure {
        Procedure::Read | Procedure::Lookup => "#e69f00",
        Procedure::GetAttr => "#009e73",
        Procedure::Commit => "#7b3294",
        _ => "#0072b2",
    }
}

//! Draws COMMIT's median time against a size, both on logarithmic axes.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::rig::MIB;

const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];
const FONT: (&str, u32) = ("sans-serif", 17);

pub struct Line {
    pub label: &'static str,
    /// Bytes, and milliseconds.
    pub points: Vec<(u64, f64)>,
}

pub struct Chart {
    pub x_label: &'static str,
    pub lines: Vec<Line>,
}

pub fn draw(path: &Path, charts: &[Chart]) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(path, (960, 380)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, chart) in page.split_evenly((1, charts.len())).iter().zip(charts) {
        chart.draw(area)?;
    }
    Ok(page.present()?)
}

impl Chart {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<(), Box<dyn Error>> {
        let powers =
            || self.lines.iter().flat_map(|line| &line.points).map(|point| point.0.ilog2());
        let (least, most) = powers().min().zip(powers().max()).ok_or("the filter left no sizes")?;
        let mut chart = ChartBuilder::on(area)
            .margin(14)
            .margin_right(36)
            .x_label_area_size(45)
            .y_label_area_size(60)
            .build_cartesian_2d(least..most.max(least + 1), (0.1..1000.0).log_scale())?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .max_light_lines(1)
            .label_style(FONT)
            .x_desc(self.x_label)
            .x_labels(5)
            .x_label_formatter(&|power| size_name(1 << power))
            .y_desc("COMMIT, ms")
            .y_labels(5)
            .y_label_formatter(&|millis| format!("{millis}"))
            .draw()?;
        for (line, colour) in self.lines.iter().zip(COLOURS) {
            let style = colour.filled().stroke_width(2);
            let points = line.points.iter().map(|&(bytes, millis)| (bytes.ilog2(), millis));
            (chart.draw_series(LineSeries::new(points, style).point_size(3))?.label(line.label))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?)
    }
}

pub fn size_name(bytes: u64) -> String {
    if bytes < MIB { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes / MIB) }
}

//! Draws throughput and tail latency against the number of threads.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::compare::{Figures, Row};
use crate::tables::CONTENDERS;

/// Distinct to colour-blind readers too.
const COLOURS: [RGBColor; CONTENDERS.len()] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(90, 90, 90),
];
const FONT: (&str, u32) = ("sans-serif", 17);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

pub fn draw(path: &Path, rows: &[Row]) -> Drawn {
    let (first, _) = rows[0];
    let differs = |(case, _): &Row| case.load != first.load || case.entries != first.entries;
    if rows.len() < 2 || rows.iter().any(differs) {
        return Err(
            "a plot needs a filter that picks one load, one size and several thread counts".into(),
        );
    }
    let page = SVGBackend::new(path, (960, 430)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!("{} load, {} entries", first.load.name, first.entries);
    let (panels, legend) = page.titled(&title, ("sans-serif", 22))?.split_vertically(365);
    let (left, right) = panels.split_horizontally(480);

    let most = |figure| rows.iter().flat_map(|(_, all)| all).map(figure).fold(0.0, f64::max);
    let speed: fn(&Figures) -> f64 = |it| it.million_per_second;
    let tail: fn(&Figures) -> f64 = |it| it.tail_micros;
    panel(&left, "million calls a second", 0.0..most(speed) * 1.1, rows, speed)?;
    panel(&right, "p99.99 latency, µs", (1.0..most(tail) * 2.0).log_scale(), rows, tail)?;

    for ((contender, colour), x) in CONTENDERS.iter().zip(COLOURS).zip((130..).step_by(150)) {
        legend.draw(&PathElement::new([(x, 14), (x + 24, 14)], colour.stroke_width(3)))?;
        legend.draw(&Text::new(contender.name, (x + 30, 8), FONT))?;
    }
    Ok(page.present()?)
}

fn panel<Y>(area: &Area, label: &str, y: Y, rows: &[Row], figure: fn(&Figures) -> f64) -> Drawn
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut chart = ChartBuilder::on(area)
        .margin(14)
        .x_label_area_size(45)
        .y_label_area_size(65)
        .build_cartesian_2d(0..rows.len() - 1, y)?;
    chart
        .configure_mesh()
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_desc("threads")
        .x_label_formatter(&|&row| rows[row].0.threads.to_string())
        .y_desc(label)
        .y_labels(7)
        .y_label_formatter(&|value| format!("{value:.0}"))
        .draw()?;
    for (index, colour) in COLOURS.iter().enumerate().rev() {
        let points = rows.iter().map(|(_, all)| figure(&all[index])).enumerate();
        chart
            .draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}

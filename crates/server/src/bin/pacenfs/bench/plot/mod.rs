//! Draws runs as SVG: a row for each part, with the feature off and on side by side on equal axes.

mod axes;
mod panel;
mod svg;

use axes::Axes;
use panel::Panel;
use svg::Svg;

use super::report::{Part, Run};

const WIDTH: f64 = 1280.0;
const MARGIN: f64 = 20.0;
const LINE: f64 = 16.0;
const HEADING_CHARACTERS: usize = 165;
const BYTE_BUDGET: usize = 150_000;
/// The widths of a cell, in pixels, that are tried until the file fits its budget.
const GRAINS: [f64; 6] = [3.0, 4.0, 6.0, 10.0, 20.0, 60.0];

const KEY: &str = "Each call's latency against the time of its reply; darker is more calls. \
    A red cross is a resend, at its call's age. \
    Beside each plot, a histogram for each procedure (logarithmic), with a line at its p99.";

pub(super) fn draw(title: &str, parts: &[Part]) -> String {
    let mut picture = String::new();
    for grain in GRAINS {
        picture = draw_with_grain(title, parts, grain);
        if picture.len() <= BYTE_BUDGET {
            break;
        }
    }
    picture
}

fn draw_with_grain(title: &str, parts: &[Part], grain: f64) -> String {
    let mut svg = Svg::default();
    svg.text(MARGIN, 32.0, r#"class="title""#, title);
    svg.text(MARGIN, 52.0, "", KEY);
    let mut top = 68.0;
    for part in parts.iter().filter(|part| !part.runs.is_empty()) {
        for line in wrap(&part.heading()) {
            top += LINE;
            svg.text(MARGIN, top, r#"class="head""#, &line);
        }
        top += LINE;
        svg.text(MARGIN, top, "", &format!("Store: {}", part.store));
        let runs = shown_runs(part);
        let (axes, width) = (Axes::around(&runs), (WIDTH - 2.0 * MARGIN) / runs.len() as f64);
        for (place, run) in runs.into_iter().enumerate() {
            let panel = Panel { run, axes: &axes, width, grain };
            svg.moved(MARGIN + width * place as f64, top, |svg| panel.draw(svg));
        }
        top += panel::HEIGHT;
    }
    svg.finish(WIDTH, top)
}

/// The last run with the feature off and the last with it on, which have the heaviest load.
fn shown_runs(part: &Part) -> Vec<&Run> {
    let last_of = |variant| part.runs.iter().rfind(|run| run.variant() == variant);
    let pair: Vec<_> = ["off", "on"].into_iter().filter_map(last_of).collect();
    if pair.is_empty() { part.runs.last().into_iter().collect() } else { pair }
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < HEADING_CHARACTERS) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

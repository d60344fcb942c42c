//! Draws runs as SVG: a row for each part, with the feature off and on side by side on equal axes.

mod panel;
mod text;

use panel::Axes;
use plotters::prelude::*;
use text::{Area, Drawn, FONT, HEADING, write};
use textwrap::wrap;

use super::report::{Part, Run};

const WIDTH: u32 = 1280;
const MARGIN: i32 = 20;
const HEADER: i32 = 68;
const LINE: i32 = 16;
const HEADING_CHARACTERS: usize = 165;
const BYTE_BUDGET: usize = 150_000;
/// The numbers of cells along the time axis that are tried until the file fits its budget.
const COLUMNS: [usize; 9] = [128, 86, 64, 43, 32, 22, 16, 8, 1];

const KEY: &str = "Each call's latency against the time of its reply; darker is more calls. \
    A red cross is a resend, at its call's age. \
    Beside each plot, a histogram for each procedure (logarithmic), with a line at its p99.";

pub(super) fn draw(title: &str, parts: &[Part]) -> String {
    let parts: Vec<_> = parts.iter().filter(|part| !part.runs.is_empty()).collect();
    let size = (WIDTH, (HEADER + parts.iter().copied().map(height).sum::<i32>()) as u32);
    let mut picture = String::new();
    for columns in COLUMNS {
        let mut svg = String::new();
        draw_page(SVGBackend::with_string(&mut svg, size).into(), title, &parts, columns)
            .expect("a String takes any drawing");
        // plotters pads each text with line breaks.
        picture = svg.replace('\n', "");
        if picture.len() < BYTE_BUDGET {
            break;
        }
    }
    picture
}

fn draw_page(page: Area<'_>, title: &str, parts: &[&Part], columns: usize) -> Drawn {
    page.fill(&WHITE)?;
    write(&page, (MARGIN, 18), (FONT.0, 22, FontStyle::Bold), title)?;
    write(&page, (MARGIN, 44), FONT, KEY)?;
    let mut rest = page.margin(HEADER, 0, MARGIN, MARGIN);
    for part in parts {
        for line in wrap(&part.heading(), HEADING_CHARACTERS) {
            write(&rest, (0, 0), HEADING, &line)?;
            rest = rest.margin(LINE, 0, 0, 0);
        }
        write(&rest, (0, 0), FONT, &format!("Store: {}", part.store))?;
        let row;
        (row, rest) = rest.split_vertically(panel::HEIGHT);
        let runs = shown_runs(part);
        let axes = Axes::around(&runs, columns);
        for (run, area) in runs.iter().zip(row.split_evenly((1, runs.len()))) {
            panel::draw(&area, run, &axes)?;
        }
    }
    page.present()
}

fn height(part: &Part) -> i32 {
    wrap(&part.heading(), HEADING_CHARACTERS).len() as i32 * LINE + panel::HEIGHT
}

/// The last run with the feature off and the last with it on, which have the heaviest load.
fn shown_runs(part: &Part) -> Vec<&Run> {
    let last_of = |variant| part.runs.iter().rfind(|run| run.variant() == variant);
    let pair: Vec<_> = ["off", "on"].into_iter().filter_map(last_of).collect();
    if pair.is_empty() { part.runs.last().into_iter().collect() } else { pair }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_markup() {
        let svg = draw("</text><script>&\x1b", &[]);
        assert!(svg.contains(">&lt;/text&gt;&lt;script&gt;&amp;\u{fffd}</text>"), "{svg}");
    }
}

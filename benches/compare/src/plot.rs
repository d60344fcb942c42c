//! For each load, every server's speed as a share of pacenfs's.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::results::RowResult;
use crate::servers::Kind;

const WIDTH: i32 = 860;
const LABELS_WIDTH: i32 = 250;
/// The length of pacenfs's bar. Longer ones have room for half as much again.
const FULL: f64 = 340.0;
const BAR: i32 = 13;
const GAP: i32 = 9;
const TOP: i32 = 44;

/// From a palette that colour-blind readers can tell apart.
fn colour(kind: Kind) -> RGBColor {
    match kind {
        Kind::Unfs3 => RGBColor(230, 159, 0),
        Kind::Rclone => RGBColor(0, 158, 115),
        Kind::Nfs3Server => RGBColor(204, 121, 167),
        Kind::Nfsserve | Kind::Dd => RGBColor(213, 94, 0),
        _ => RGBColor(0, 114, 178),
    }
}

fn bars(result: &RowResult) -> Vec<(Kind, f64)> {
    let peers = result.entrants.iter().filter(|entrant| entrant.kind.is_peer());
    let shares = peers.filter_map(|peer| Some((peer.kind, 1.0 / result.against(peer)?.advantage)));
    std::iter::once((Kind::Pacenfs, 1.0)).chain(shares).collect()
}

pub fn draw(results: &[RowResult]) -> Result<String> {
    let groups: Vec<_> = results.iter().map(|result| (result.row.title, bars(result))).collect();
    let height = TOP + groups.iter().map(|(_, bars)| bars.len() as i32 * BAR + GAP).sum::<i32>();
    let text = |size, side| TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    area.draw_text(
        "Speed as a share of pacenfs's (longer is faster)",
        &text(20, HPos::Center),
        (WIDTH / 2, TOP / 2),
    )?;
    let mut top = TOP;
    for (title, bars) in groups {
        area.draw_text(
            title,
            &text(15, HPos::Right),
            (LABELS_WIDTH - GAP, top + bars.len() as i32 * BAR / 2),
        )?;
        for (kind, share) in bars {
            let end = LABELS_WIDTH + ((share.min(1.5) * FULL) as i32).max(1);
            area.draw(&Rectangle::new(
                [(LABELS_WIDTH, top), (end, top + BAR - 2)],
                colour(kind).filled(),
            ))?;
            let percent = if share < 0.005 { "<1".into() } else { format!("{:.0}", share * 100.0) };
            let label = if kind.is_ours() {
                kind.name().into()
            } else {
                format!("{} {percent}%", kind.name())
            };
            area.draw_text(&label, &text(13, HPos::Left), (end + 5, top + BAR / 2))?;
            top += BAR;
        }
        top += GAP;
    }
    area.present()?;
    drop(area);
    Ok(svg)
}

//! Lettering.

use plotters::coord::Shift;
use plotters::prelude::*;

pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub(super) const FONT: (&str, u32) = ("sans-serif", 14);
pub(super) const HEADING: (&str, u32, FontStyle) = ("sans-serif", 16, FontStyle::Bold);

/// plotters escapes markup, but lets through the characters that XML forbids.
pub(super) fn write<'a>(
    area: &Area<'_>,
    at: (i32, i32),
    style: impl Into<TextStyle<'a>>,
    text: &str,
) -> Drawn {
    let is_forbidden = |character| matches!(character, '\0'..' ' | '\u{fffe}' | '\u{ffff}');
    area.draw_text(&text.replace(is_forbidden, "\u{fffd}"), &style.into(), at)
}

//! The few SVG elements that a plot needs. A path of whole numbers takes a tenth of the bytes that
//! a plotting library spends on a point, which is what lets a plot keep every outlier.

use std::fmt::{self, Write};

const STYLE: &str = "text{font-family:Helvetica,Arial,sans-serif;font-size:11px;fill:#57606a}\
    .title{font-size:18px;font-weight:bold;fill:#1f2328}\
    .head{font-size:13px;font-weight:bold;fill:#1f2328}\
    .end{text-anchor:end}.mid{text-anchor:middle}\
    path{fill:none}.grid{stroke:#e4e7eb}.axis{stroke:#8c959f}";

#[derive(Default)]
pub(super) struct Svg(String);

impl Svg {
    /// `text` is shown as it is, whatever it holds.
    pub(super) fn text(&mut self, x: f64, y: f64, attributes: &str, text: &str) {
        self.add(format_args!(r#"<text x="{x:.0}" y="{y:.0}" {attributes}>"#));
        for character in text.chars() {
            match character {
                '&' => self.0.push_str("&amp;"),
                '<' => self.0.push_str("&lt;"),
                '>' => self.0.push_str("&gt;"),
                '\0'..' ' | '\u{fffe}' | '\u{ffff}' => self.0.push(char::REPLACEMENT_CHARACTER),
                _ => self.0.push(character),
            }
        }
        self.0.push_str("</text>\n");
    }

    pub(super) fn path(&mut self, attributes: &str, path: &str) {
        if !path.is_empty() {
            self.add(format_args!("<path {attributes} d=\"{path}\"/>\n"));
        }
    }

    /// Draws with another origin.
    pub(super) fn moved(&mut self, x: f64, y: f64, draw: impl FnOnce(&mut Self)) {
        self.add(format_args!("<g transform=\"translate({x:.0} {y:.0})\">\n"));
        draw(self);
        self.0.push_str("</g>\n");
    }

    pub(super) fn finish(self, width: f64, height: f64) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\">\n<style>{STYLE}</style>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
            self.0
        )
    }

    fn add(&mut self, markup: fmt::Arguments<'_>) {
        self.0.write_fmt(markup).expect("a String takes any text");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_markup() {
        let mut svg = Svg::default();
        svg.text(0.0, 0.0, "", "</text><script>&\x1b");
        assert!(svg.0.ends_with(">&lt;/text&gt;&lt;script&gt;&amp;\u{fffd}</text>\n"), "{}", svg.0);
    }
}

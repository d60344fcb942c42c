//! What is wrong with a file, and where.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A line of one of the files that a [`Report`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line {
    /// Zero for the file that was named.
    pub file: usize,
    /// Counted from 1. Zero stands for the whole file.
    pub number: usize,
}

/// The findings of one reading. All are collected, so that one run shows them all.
#[derive(Debug)]
pub(crate) struct Report {
    /// Empty when there is only the command line.
    files: Vec<PathBuf>,
    mistakes: Vec<Finding>,
    /// Mistakes that leave the other exports to be served.
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
}

type Finding = (Option<Line>, String);

impl Report {
    pub fn new(file: Option<&Path>) -> Self {
        let (mistakes, errors, warnings) = Default::default();
        Self {
            files: file.map(Path::to_path_buf).into_iter().collect(),
            mistakes,
            errors,
            warnings,
        }
    }

    /// Covers one more file, and returns the line that stands for all of it.
    pub fn add_file(&mut self, file: &Path) -> Line {
        self.files.push(file.into());
        Line { file: self.files.len() - 1, number: 0 }
    }

    /// Records something that keeps one export from being served.
    pub fn error(&mut self, line: impl Into<Option<Line>>, cause: impl Display) {
        self.errors.push((line.into(), one_line(cause)));
    }

    /// Runs `read`, whose mistakes count only as errors. Returns whether it found any.
    pub fn confine(&mut self, read: impl FnOnce(&mut Self)) -> bool {
        let before = self.mistakes.len();
        read(self);
        let has_failed = self.mistakes.len() > before;
        self.errors.extend(self.mistakes.drain(before..));
        has_failed
    }

    /// Makes mistakes of the errors.
    pub fn escalate(&mut self) {
        self.mistakes.append(&mut self.errors);
    }

    /// Records something that keeps the file from being used.
    pub fn mistake(&mut self, line: impl Into<Option<Line>>, cause: impl Display) {
        self.mistakes.push((line.into(), one_line(cause)));
    }

    /// Records something that may not be what was meant. Of equal warnings only the first is kept.
    pub fn warn(&mut self, line: impl Into<Option<Line>>, cause: impl Display) {
        let cause = one_line(cause);
        if self.warnings.iter().all(|(_, earlier)| *earlier != cause) {
            self.warnings.push((line.into(), cause));
        }
    }

    /// The value, or `None` with the error recorded as a mistake.
    pub fn accept<T>(
        &mut self,
        line: impl Into<Option<Line>>,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        result.map_err(|cause| self.mistake(line, cause)).ok()
    }

    pub fn has_mistakes(&self) -> bool {
        !self.mistakes.is_empty()
    }

    /// Each as `FILE:LINE: CAUSE`, in the order of the file.
    pub fn mistakes(&self) -> Vec<String> {
        self.locate(&self.mistakes)
    }

    /// In the same form.
    pub fn errors(&self) -> Vec<String> {
        self.locate(&self.errors)
    }

    /// In the same form.
    pub fn warnings(&self) -> Vec<String> {
        self.locate(&self.warnings)
    }

    /// Such as " on line 3", for a finding on the line `from`.
    pub fn refer_to(&self, line: Option<Line>, from: Option<Line>) -> String {
        let Some(Line { file, number }) = line else { return String::new() };
        match self.files.get(file).filter(|_| from.is_some_and(|from| from.file != file)) {
            Some(file) => format!(" on line {number} of {}", file.display()),
            None => format!(" on line {number}"),
        }
    }

    fn locate(&self, findings: &[Finding]) -> Vec<String> {
        let mut findings = findings.to_vec();
        findings.sort_by_key(|&(line, _)| line);
        let show = |(line, cause): Finding| {
            let Line { file, number } = line.unwrap_or(Line { file: 0, number: 0 });
            match (self.files.get(file).map(|file| one_line(file.display())), number) {
                (Some(file), 0) => format!("{file}: {cause}"),
                (Some(file), _) => format!("{file}:{number}: {cause}"),
                (None, _) => cause,
            }
        };
        findings.into_iter().map(show).collect()
    }
}

/// A cause may quote the file, where an escape can stand for any character.
fn one_line(cause: impl Display) -> String {
    let show = |letter: char| match letter.is_control() {
        true => letter.escape_debug().to_string(),
        false => letter.to_string(),
    };
    cause.to_string().chars().map(show).collect()
}

/// The one of `known` that `typed` is most likely a misspelling of.
pub(super) fn nearest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const LEAST_SIMILARITY: f64 = 0.8;
    let typed = typed.to_lowercase();
    (known.into_iter())
        .map(|word| (strsim::jaro_winkler(&typed, word), word))
        .filter(|&(similarity, _)| similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// What to say of `typed`, which is none of `known`.
pub(super) fn expected_one_of(typed: &str, known: &[&str]) -> String {
    match nearest(typed, known.iter().copied()) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("expected one of {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_one_line_whatever_it_quotes() {
        let mut report = Report::new(None);
        report.mistake(None, "`é\n`");
        report.warn(None, "\x1b[2J");
        assert_eq!([report.mistakes(), report.warnings()], [["`é\\n`"], ["\\u{1b}[2J"]]);
    }
}

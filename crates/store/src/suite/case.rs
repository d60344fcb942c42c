//! One case of the suite, and the report on all.

use futures_util::future::BoxFuture;

use super::subject::Subject;

/// What became of the cases, when none failed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The names of the cases that passed.
    pub passed: Vec<&'static str>,
    /// The names of those that did not run to their end, each with the reason.
    pub skipped: Vec<(&'static str, &'static str)>,
}

pub(super) struct Case {
    pub name: &'static str,
    pub run: for<'a> fn(&'a Subject) -> BoxFuture<'a, ()>,
}

/// Lists a file's cases.
macro_rules! checks {
    ($($case:ident),+ $(,)?) => {
        pub(super) const CASES: &[super::case::Case] =
            &[$(super::case::Case { name: stringify!($case), run: |t| Box::pin($case(t)) }),+];
    };
}
pub(super) use checks;

//! Gives each case a place to work in, and notes what becomes of it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::case::{Case, Report};
use super::partial::{Skipped, Skipping, is_lacking};
use super::{Subject, acls, attributes, browsing, data, listing, names, skip};
use crate::{FileKind, NewFile, Store};

const TIMEOUT: Duration = Duration::from_secs(300);
const CHANGING: [&[Case]; 4] = [attributes::CASES, data::CASES, listing::CASES, names::CASES];

/// Beside the report, a line for each failure.
pub(super) async fn all(store: Arc<dyn Store>, left_out: &[&str]) -> (Report, Vec<String>) {
    let mut tally = Tally { left_out, report: Report::default(), failures: Vec::new() };
    let mut top = Subject::new(store);
    if let Err(ended) = guarded(make_samples(&mut top)).await {
        tally.note("one_file_of_each_kind_can_be_made_or_is_unsupported", ended);
    }
    for case in browsing::CASES {
        tally.run(case, (case.run)(&top)).await;
    }
    let of_acls = top.store.has_acls().then_some(acls::CASES);
    for case in Vec::from_iter(CHANGING.into_iter().chain(of_acls).flatten()) {
        tally.run(case, run_in_empty_directory(case, &top)).await;
    }
    (tally.report, tally.failures)
}

/// Finds which kinds the store can make, and so gives the cases that only read something to see.
async fn make_samples(top: &mut Subject) {
    let prefix = format!("suite-{:08x}", fastrand::u32(..));
    let kinds = [
        NewFile::Regular,
        NewFile::Directory,
        NewFile::Symlink(b"a"),
        NewFile::Fifo,
        NewFile::Socket,
    ];
    for file in kinds {
        if top.store.capabilities().read_only {
            top.lacks.push(file.kind());
            continue;
        }
        match top.make(top.root, &format!("{prefix}-{:?}", file.kind()), file).await {
            made if is_lacking(&made) => top.lacks.push(file.kind()),
            Ok(id) if file == NewFile::Regular => {
                let written = top.write(id, 0, b"a sample").await;
                assert!(written.is_ok() || is_lacking(&written), "writing gave {written:?}");
            }
            made => assert!(made.is_ok(), "making a {file:?} gave {made:?}"),
        }
    }
}

async fn run_in_empty_directory(case: &Case, top: &Subject) {
    if top.lacks.contains(&FileKind::Regular) {
        skip("it cannot make files");
    }
    let mut t = Subject { store: Arc::new(Skipping(Arc::clone(&top.store))), ..top.clone() };
    t.root = t.dir(top.root, &format!("suite-{:08x}", fastrand::u32(..))).await;
    (case.run)(&t).await;
}

enum Ended {
    Skipped(&'static str),
    Failed(String),
}

async fn guarded(work: impl Future<Output = ()>) -> Result<(), Ended> {
    match tokio::time::timeout(TIMEOUT, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(result) => result.map_err(|payload| ended_by(&*payload)),
        Err(_) => Err(Ended::Failed(format!("not finished after {TIMEOUT:?}"))),
    }
}

fn ended_by(payload: &(dyn Any + Send)) -> Ended {
    if let Some(Skipped(reason)) = payload.downcast_ref() {
        return Ended::Skipped(reason);
    }
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(payload.downcast_ref::<&str>().copied());
    Ended::Failed(message.unwrap_or("it panicked").into())
}

struct Tally<'a> {
    left_out: &'a [&'a str],
    report: Report,
    failures: Vec<String>,
}

impl Tally<'_> {
    async fn run(&mut self, case: &Case, work: impl Future<Output = ()>) {
        if self.left_out.contains(&case.name) {
            return self.note(case.name, Ended::Skipped("it was left out"));
        }
        match guarded(work).await {
            Ok(()) => self.report.passed.push(case.name),
            Err(ended) => self.note(case.name, ended),
        }
    }

    fn note(&mut self, case: &'static str, ended: Ended) {
        match ended {
            Ended::Skipped(reason) => self.report.skipped.push((case, reason)),
            Ended::Failed(why) => self.failures.push(format!("- {case}: {why}")),
        }
    }
}

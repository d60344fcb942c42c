//! How the steps of a run ended, to show that the generator reaches more than refusals.

use std::cell::RefCell;
use std::collections::BTreeMap;

use pacenfs_xdr::nfs::Status;

use crate::request::Action;

/// Each action, a restart, and the two kinds of resend.
const KINDS_OF_STEP: usize = 17;

type Outcomes = BTreeMap<Result<(), Status>, usize>;

#[derive(Default)]
pub struct Tally(RefCell<BTreeMap<String, Outcomes>>);

impl Tally {
    pub fn count(&self, step: &str, outcome: Result<(), Status>) {
        *self.0.borrow_mut().entry(step.into()).or_default().entry(outcome).or_default() += 1;
    }

    pub fn count_call(&self, action: &Action, outcome: Result<(), Status>) {
        self.count(format!("{action:?}").split([' ', '(']).next().unwrap(), outcome);
    }

    /// Prints the counts. Each kind of step must have succeeded.
    pub fn review(self) {
        let steps = self.0.into_inner();
        steps.iter().for_each(|(step, outcomes)| println!("{step}: {outcomes:?}"));
        println!("{} steps", steps.values().flat_map(BTreeMap::values).sum::<usize>());
        let succeeded = steps.values().filter(|outcomes| outcomes.contains_key(&Ok(())));
        assert_eq!(succeeded.count(), KINDS_OF_STEP);
    }
}

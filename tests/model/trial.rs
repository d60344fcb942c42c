//! One sequence of steps, run on the model and on each store.

use pacenfs::store::Caller;
use pacenfs_xdr::nfs::{FileType, Status};
use support::{Account, Transport};

use crate::probe::Probe;
use crate::request::{Action, Answer, Request, USERS};
use crate::rules::Rules;
use crate::site::{Kind, Site};
use crate::step::Step;
use crate::tally::Tally;
use crate::tree::Tree;

const AUDIT_READ: usize = 4096;

pub struct Trial<'a> {
    tree: Tree,
    probes: Vec<Probe>,
    only_user: Option<Caller>,
    /// Each change that was asked for, and whether the running servers have answered it.
    changes: Vec<(Request, bool)>,
    /// What has been done, for the report of a failure.
    log: &'a mut Vec<String>,
    tally: &'a Tally,
}

impl<'a> Trial<'a> {
    pub fn start(
        kinds: &[Kind],
        only_user: Option<Caller>,
        transport: Transport,
        log: &'a mut Vec<String>,
        tally: &'a Tally,
    ) -> Self {
        let start = |&kind| Probe::new(kind, Site::start(kind, only_user.clone(), transport));
        let (probes, Account { uid, gid }) =
            (kinds.iter().map(start).collect(), Account::current());
        Self { tree: Tree::new(uid, gid), probes, only_user, changes: Vec::new(), log, tally }
    }

    pub fn take(&mut self, step: &Step) {
        match step {
            Step::Call(draft) => self.call(draft.complete(&self.tree)),
            Step::Resend(_) if self.changes.is_empty() => {}
            Step::Resend(index) => self.resend(index.index(self.changes.len())),
            &Step::Restart { is_orderly } => {
                self.log.push(format!("{step:?}"));
                self.tally.count("restart", Ok(()));
                self.probes.iter_mut().for_each(|probe| probe.restart(is_orderly));
                self.changes.iter_mut().for_each(|(_, is_answered)| *is_answered = false);
            }
            Step::Audit => self.audit(),
        }
    }

    pub fn call(&mut self, request: Request) {
        if let Some(outcome) = self.compare("", &request, |probe, tree| probe.ask(&request, tree)) {
            self.tally.count_call(&request.action, outcome);
            self.changes.extend(request.is_change().then_some((request, true)));
        }
    }

    /// The cache does not outlast a restart, so a change from before one runs again.
    fn resend(&mut self, change: usize) {
        let (request, is_answered) = self.changes[change].clone();
        if is_answered {
            self.log.push(format!("resent: {request}"));
            self.tally.count("resend", Ok(()));
            return self.probes.iter().for_each(|probe| probe.resend(change));
        }
        let rerun = |probe: &mut Probe, tree: &Tree| probe.rerun(change, &request, tree);
        if let Some(outcome) = self.compare("resent: ", &request, rerun) {
            self.tally.count("resend after a restart", outcome);
            self.changes[change].1 = true;
        }
    }

    /// Asks about every file that there ever was, the newest first, so that after a restart the
    /// local store has to search for some.
    fn audit(&mut self) {
        let (logged, files) = (self.log.len(), self.tree.numbers().collect::<Vec<_>>());
        for file in files.into_iter().rev() {
            let offsets = (0..=self.tree[file].data.len()).step_by(AUDIT_READ);
            let actions = match self.tree[file].kind {
                FileType::Directory => vec![Action::List { is_plus: false }],
                FileType::Symlink => vec![Action::ReadLink],
                FileType::Regular => {
                    offsets.map(|offset| Action::Read { offset, count: AUDIT_READ }).collect()
                }
                _ => Vec::new(),
            };
            for action in std::iter::once(Action::GetAttr).chain(actions) {
                let request = Request { user: &USERS[0], action, file, name: Vec::new(), to: None };
                self.compare("audit: ", &request, |probe, tree| probe.ask(&request, tree));
                self.log.truncate(logged);
            }
        }
        self.log.push("audit".into());
    }

    /// How the call ended; `None` if the model has nothing to say of it.
    fn compare(
        &mut self,
        label: &str,
        request: &Request,
        ask: impl Fn(&mut Probe, &Tree) -> Result<Answer, Status>,
    ) -> Option<Result<(), Status>> {
        let rules = Rules::new(&mut self.tree, request, self.only_user.as_ref());
        if rules.is_up_to_the_host() {
            return None;
        }
        let expected = rules.apply();
        let summary = match &expected {
            Ok(Answer::File(file)) => format!("#{}", file.0),
            other => format!("{:?}", other.as_ref().map(drop)),
        };
        self.log.push(format!("{label}{request} => {summary}"));

        let mut outcomes = Vec::new();
        for probe in &mut self.probes {
            let found = ask(probe, &self.tree);
            let is_right = match (&found, &expected) {
                (Ok(found), Ok(expected)) => found == expected,
                (Err(status), Err(faults)) => faults.contains(status),
                _ => false,
            };
            assert!(is_right, "{:?} answers {found:?}, and the model {expected:?}", probe.kind);
            outcomes.push(found.map(drop));
        }
        assert!(outcomes.iter().all(|one| *one == outcomes[0]), "the stores differ: {outcomes:?}");
        Some(outcomes[0])
    }
}

//! The programs that a server has, and which of their procedures a call names.

use std::sync::Arc;

use pacenfs_xdr::rpc::{Outcome, Target};
use pacenfs_xdr::{nlm, nsm, portmap};

use super::call::{Call, Route, Run};
use super::program::{Description, Procedure, Program, ProgramId};
use super::stream_client::STREAM_PORT;
use super::trace;
use crate::metrics::{Labels, ProcedureIndex};

#[derive(Default)]
pub(crate) struct Registry {
    entries: Vec<Entry>,
    /// A port that serves only one program, and the number of that program.
    dedicated: Option<(u16, u32)>,
}

struct Entry {
    program: Arc<dyn Program>,
    description: Description,
    /// Where its procedures begin among those of all programs.
    first_index: usize,
    run: Run,
}

impl Registry {
    pub fn with<P: Program>(mut self, program: Arc<P>) -> Self {
        let first_index = self.labels().count();
        let description = program.describe();
        self.entries.push(Entry { program, description, first_index, run: Call::run_on::<P> });
        self
    }

    /// Serves nothing but `program` on `port`.
    pub fn dedicate(self, port: Option<u16>, program: u32) -> Self {
        Self { dedicated: port.map(|port| (port, program)), ..self }
    }

    /// Says whether the server's own port has UDP. A dedicated one always has.
    pub fn on_udp(mut self, has_udp: bool) -> Self {
        for Entry { description: Description { id, .. }, .. } in &mut self.entries {
            id.has_udp = has_udp || self.dedicated.is_some_and(|(_, only)| only == id.number);
        }
        self
    }

    /// In the order of their numbers.
    pub fn ids(&self) -> Vec<ProgramId> {
        let mut ids: Vec<_> =
            self.entries.iter().map(|entry| entry.description.id.clone()).collect();
        ids.sort_by_key(|id| id.number);
        ids
    }

    /// In the order of [`Route::program`].
    pub(super) fn programs(&self) -> Vec<Arc<dyn Program>> {
        self.entries.iter().map(|entry| Arc::clone(&entry.program)).collect()
    }

    /// In the order of [`Route::procedure`].
    pub(super) fn labels(&self) -> impl Iterator<Item = Labels> {
        self.entries.iter().flat_map(|Entry { description, .. }| {
            description.procedures.iter().map(|it| trace::labels(it, description.errors))
        })
    }

    /// What `target` names on the local `port`.
    #[inline]
    pub(super) fn route(&self, target: Target, port: u16) -> Result<Route, Outcome> {
        let Target { program: number, version, procedure, .. } = target;
        if self.dedicated.is_some_and(|(dedicated, only)| port == dedicated && number != only) {
            return Err(Outcome::ProgramUnavailable);
        }
        // These lead to calls to the client's address, which for a stream may be made up.
        if port == STREAM_PORT && [nlm::PROGRAM, nsm::PROGRAM, portmap::PROGRAM].contains(&number) {
            return Err(Outcome::ProgramUnavailable);
        }
        let program = self.position(number).ok_or(Outcome::ProgramUnavailable)?;
        let Entry { ref description, first_index, run, .. } = self.entries[program];
        let Description { ref id, ref procedures, issues_handles, errand, .. } = *description;
        if !id.versions.contains(&version) {
            let (low, high) = id.versions.clone().into_inner();
            return Err(Outcome::ProgramMismatch { low, high });
        }
        let is_called = |it: &Procedure| it.number == procedure && it.versions.contains(&version);
        // Most programs number their procedures in order, without gaps.
        let index = Some(procedure as usize)
            .filter(|&index| procedures.get(index).is_some_and(is_called))
            .or_else(|| procedures.iter().position(is_called))
            .ok_or(Outcome::ProcedureUnavailable)?;
        Ok(Route {
            program,
            procedure: ProcedureIndex(first_index + index),
            issues_handles,
            errand,
            run,
        })
    }

    pub(super) fn is_broadcast(&self, target: Target) -> bool {
        let entry = self.position(target.program).map(|program| &self.entries[program]);
        entry.is_some_and(|entry| entry.description.broadcast == Some(target.procedure))
    }

    fn position(&self, number: u32) -> Option<usize> {
        self.entries.iter().position(|entry| entry.description.id.number == number)
    }
}

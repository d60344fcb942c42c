//! What the RPC layer needs of a program.

use std::any::Any;
use std::ops::RangeInclusive;

use super::reply::{Fault, Results};
use super::request::Request;
use super::topic::Topic;
use crate::export::{Errand, ExportKey, Placement, Protection, Share, Shortfall, Undecided};

/// An RPC program, which is served on TCP and UDP alike.
pub(crate) trait Program: Any + Send + Sync {
    /// Asked once.
    fn describe(&self) -> Description;

    /// Decides who may make a call and how it is queued. It must not block. Fails while the answer
    /// depends on a name that is being looked up, and is then asked again.
    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided>;

    fn serve(&self, request: &Request<'_>) -> impl Future<Output = Result<Results, Fault>> + Send
    where
        Self: Sized;

    /// A call is turned away for its [`Access`], and will not run. This must not block.
    fn note_denied(&self, _request: &Request<'_>) {}

    /// The answer to a call that is not run, which tells the client to send it again later.
    fn try_later(&self, _request: &Request<'_>) -> Result<Results, Fault> {
        Err(Fault::SystemError)
    }

    /// A call takes over the `results` that its like from another port has lost. Returns whether it
    /// can be answered with them. If not it runs, and must find them itself. This must not block.
    fn inherit(&self, _request: &Request<'_>, _from_port: u16, _results: &Results) -> bool {
        true
    }

    /// What the trace says that a call is about.
    fn subject<'a>(&self, _request: &Request<'a>) -> Subject<'a> {
        Subject::default()
    }
}

/// What never changes about a program.
pub(crate) struct Description {
    pub id: ProgramId,
    /// Calls to any other procedure are refused before they reach the program.
    pub procedures: Vec<Procedure>,
    /// The numbers and names of the statuses that metrics count as errors.
    pub errors: &'static [(u32, &'static str)],
    /// Whether it gives a handle to a caller that has none.
    pub issues_handles: bool,
    /// A procedure whose calls are broadcast, so that no refusal is sent over UDP.
    pub broadcast: Option<u32>,
    /// Set if clients call it in clear however they mount.
    pub errand: Errand,
}

impl Description {
    pub fn new(number: u32, versions: RangeInclusive<u32>, procedures: Vec<Procedure>) -> Self {
        let id = ProgramId { number, versions, has_udp: true };
        Self {
            id,
            procedures,
            errors: &[],
            issues_handles: false,
            broadcast: None,
            errand: Errand::None,
        }
    }
}

/// A program's number, and the versions of it that are served.
#[derive(Clone, Debug)]
pub(crate) struct ProgramId {
    pub number: u32,
    pub versions: RangeInclusive<u32>,
    pub has_udp: bool,
}

pub(crate) struct Procedure {
    pub(super) number: u32,
    pub(super) versions: RangeInclusive<u32>,
    pub(super) program: &'static str,
    pub(super) name: &'static str,
}

impl Procedure {
    /// Metrics and the trace call it by `program` and `name`.
    pub fn new(program: &'static str, number: u32, name: &'static str) -> Self {
        Self { number, versions: 0..=u32::MAX, program, name }
    }

    /// For a procedure that only some versions of its program have.
    pub fn only_in(self, versions: RangeInclusive<u32>) -> Self {
        Self { versions, ..self }
    }
}

/// What a program says of a call before it is queued.
pub(crate) struct Plan {
    pub access: Access,
    /// It runs, but only to be told that its export does not serve its sender.
    pub is_refused: bool,
    /// As [`Placement::account`].
    pub account: Option<u32>,
    pub export: Option<ExportKey>,
    /// `None` stands for all calls to the procedure.
    pub topic: Option<Topic>,
    pub class: Class,
    /// The most data, entries or link target that the reply may hold.
    pub reply_data: u32,
}

impl Plan {
    /// A call that changes nothing and has a short reply.
    pub fn query(access: Access) -> Self {
        Self {
            access,
            is_refused: false,
            account: None,
            export: None,
            topic: None,
            class: Class::Query,
            reply_data: 0,
        }
    }

    /// The same for a call on a handle. Without a `placement`, it is denied.
    pub fn placed(placement: Option<Placement>) -> Self {
        let access = placement.map_or(Access::Denied, |it| match it.protection {
            Protection::Met => Access::Allowed(it.share),
            Protection::Excused => Access::Open,
            Protection::Lacking(shortfall) => Access::Unprotected(shortfall),
        });
        let is_refused = placement.is_none_or(|it| !it.is_trusted);
        let Placement { export, account, .. } = placement.unwrap_or_default();
        Self { is_refused, account, export, ..Self::query(access) }
    }
}

/// Whether a call may run.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// It runs with the default share, and its connection still counts as a stranger's.
    Open,
    /// An export's rule allows its sender, and gives it this share of the server.
    Allowed(Share),
    Denied,
    Unprotected(Shortfall),
    /// The server does not have the procedure for these arguments.
    Unavailable,
}

/// What a call asks of a store. The cache keeps the results of changes and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Reads attributes or names.
    Query,
    Read,
    Write,
    /// A WRITE that waits for a sync.
    StableWrite,
    /// Changes attributes, names or locks.
    Change,
    Commit,
}

#[derive(Default)]
pub(crate) struct Subject<'a> {
    pub handle: Option<&'a [u8]>,
    pub name: Option<&'a [u8]>,
    pub offset: Option<u64>,
    pub count: Option<u32>,
}

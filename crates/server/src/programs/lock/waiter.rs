//! How a waiter is named and reached.

use super::ports::Route;
use super::recent::MessageId;
use super::table::WaiterId;
use crate::export::HandleBytes;

/// Marks the cookie of a further call about an offer, since a refusal of it may follow an acceptance that was lost.
pub(super) const REPEATED: u64 = 1;

/// How to tell a waiter that it has its lock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Callback {
    pub route: Route,
    /// The handle by which it knows the file.
    pub file: HandleBytes,
    /// The LOCK_MSG that it sent, if it uses the asynchronous forms.
    pub message: Option<MessageId>,
}

pub(super) fn new_waiter_id() -> WaiterId {
    WaiterId(fastrand::u64(..) & !REPEATED)
}

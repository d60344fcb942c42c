//! What TCP's state says of a reply, and of the client at the other end. It does no I/O.

use std::time::Duration;

use pacenfs_os::delivery::Delivery;

/// After this many timeouts in a row, at least 0.6 s, a peer counts as gone.
const TIMEOUTS: u8 = 2;
/// The kernel's clock may tick this seldom, with some to spare.
const TICK: Duration = Duration::from_millis(20);

/// How far a call's reply has got.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// Where the reply ends in the stream, once there is one.
    pub end: Option<u64>,
    /// The client had closed its end before that.
    pub follows_hangup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    MayHaveArrived,
    Undecided,
    /// It has reached no one, and will not if the connection is reset now.
    Lost,
}

impl Progress {
    /// `delivery` is `None` if the kernel cannot tell. A connection that `is_abandoned` is about to
    /// be reset.
    pub fn fate(self, delivery: Option<Delivery>, is_abandoned: bool) -> Fate {
        let is_silent = delivery.is_some_and(|it| it.timeouts >= TIMEOUTS);
        let is_broken = delivery.is_some_and(|it| it.is_broken);
        let is_gone = is_abandoned || is_silent || is_broken;
        let if_unsent = if is_gone { Fate::Lost } else { Fate::Undecided };
        let Some(end) = self.end else { return if_unsent };
        match delivery {
            Some(it) if it.sent < end => if_unsent,
            // Only a socket that is closed answers with a reset.
            Some(it) if self.follows_hangup && it.acknowledged < end && !is_silent => {
                match (is_broken, is_abandoned) {
                    (true, _) => Fate::Lost,
                    (false, true) => Fate::MayHaveArrived,
                    (false, false) => Fate::Undecided,
                }
            }
            // Silence proves nothing: only the acknowledgements may have been lost.
            _ => Fate::MayHaveArrived,
        }
    }
}

/// Whether a connection's client has left it for one that was opened `newer_age` ago. `None` until
/// that shows.
pub(super) fn has_moved(delivery: Delivery, newer_age: Duration) -> Option<bool> {
    if delivery.is_broken || delivery.has_hung_up || delivery.timeouts >= TIMEOUTS {
        return Some(true);
    }
    (delivery.silence <= newer_age + TICK).then_some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_lost_only_if_no_client_can_have_it() {
        use Fate::{Lost, MayHaveArrived, Undecided};
        let running = Progress::default();
        let answered = Progress { end: Some(100), ..running };
        let late = Progress { follows_hangup: true, ..answered };
        let sent = Delivery { sent: 100, acknowledged: 50, timeouts: 1, ..Delivery::default() };
        let (reset, silent) =
            (Delivery { is_broken: true, ..sent }, Delivery { timeouts: 2, ..sent });
        // Each with its fate while the server keeps the connection, and when it resets it.
        let cases = [
            (running, Some(sent), [Undecided, Lost]),
            (running, Some(reset), [Lost; 2]),
            (running, Some(silent), [Lost; 2]),
            (running, None, [Undecided, Lost]),
            (answered, None, [MayHaveArrived; 2]),
            (answered, Some(sent), [MayHaveArrived; 2]),
            (answered, Some(silent), [MayHaveArrived; 2]),
            (answered, Some(reset), [MayHaveArrived; 2]),
            (answered, Some(Delivery { sent: 99, ..sent }), [Undecided, Lost]),
            (answered, Some(Delivery { sent: 99, ..silent }), [Lost; 2]),
            (answered, Some(Delivery { sent: 99, ..reset }), [Lost; 2]),
            (late, Some(sent), [Undecided, MayHaveArrived]),
            (late, Some(silent), [MayHaveArrived; 2]),
            (late, Some(reset), [Lost; 2]),
            (late, Some(Delivery { acknowledged: 100, ..reset }), [MayHaveArrived; 2]),
        ];
        for (case, (progress, delivery, fates)) in cases.into_iter().enumerate() {
            let found = [false, true].map(|is_abandoned| progress.fate(delivery, is_abandoned));
            assert_eq!(found, fates, "case {case}");
        }
    }

    #[test]
    fn a_client_that_was_heard_after_the_newer_connection_opened_is_another() {
        let second = Duration::from_secs(1);
        let heard = Delivery { silence: second, ..Delivery::default() };
        for (delivery, expected) in [
            (heard, Some(false)),
            (Delivery { silence: 3 * second, ..heard }, None),
            (Delivery { timeouts: 2, ..heard }, Some(true)),
            (Delivery { has_hung_up: true, ..heard }, Some(true)),
            (Delivery { is_broken: true, ..heard }, Some(true)),
        ] {
            assert_eq!(has_moved(delivery, 2 * second), expected, "{delivery:?}");
        }
    }
}

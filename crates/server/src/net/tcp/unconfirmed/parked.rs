//! The calls that wait to learn whether they are resends, while those behind them go on.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use pacenfs_drc::Fingerprint;
use tokio::time::{Sleep, sleep};

const MAX_CALLS: usize = 1024;
/// The kernel tells no one when a reply is lost, so they are screened again, ever more seldom.
const QUICKEST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(in crate::net::tcp) struct Parked {
    calls: Vec<(Fingerprint, Bytes)>,
    bytes: usize,
    period: Duration,
    alarm: Option<Pin<Box<Sleep>>>,
}

impl Parked {
    pub fn held(&self) -> usize {
        self.bytes
    }

    /// Fails if too many wait, or they would take more than `max_bytes`.
    pub fn push(&mut self, call: Fingerprint, message: &Bytes, max_bytes: usize) -> bool {
        if self.calls.iter().any(|(other, _)| *other == call) {
            return true;
        } else if self.calls.len() == MAX_CALLS || self.bytes + message.len() > max_bytes {
            return false;
        }
        self.calls.push((call, message.clone()));
        self.bytes += message.len();
        if self.alarm.is_none() {
            self.period = (self.period * 5 / 4).clamp(QUICKEST_RETRY, SLOWEST_RETRY);
            self.alarm = Some(Box::pin(sleep(self.period)));
        }
        true
    }

    /// Whether it is time to screen them again. If not, `cx` is woken then.
    #[inline]
    pub fn is_due(&mut self, cx: &mut Context<'_>) -> bool {
        self.alarm.as_mut().is_some_and(|alarm| alarm.as_mut().poll(cx).is_ready())
    }

    /// Their messages, newest first.
    pub fn release(&mut self) -> impl Iterator<Item = Bytes> + use<> {
        (self.bytes, self.alarm) = (0, None);
        std::mem::take(&mut self.calls).into_iter().rev().map(|(_, message)| message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_holds_each_call_once_and_within_its_bounds() {
        let (mut parked, message) = (Parked::default(), Bytes::from_static(&[0; 10]));
        assert_eq!(
            [1, 1, 2, 3].map(|it| parked.push(it.into(), &message, 20)),
            [true, true, true, false]
        );
        assert_eq!((parked.held(), parked.release().count(), parked.held()), (20, 2, 0));
        let taken = (0..2000).filter(|&it| parked.push(it.into(), &message, usize::MAX));
        assert_eq!(taken.count(), MAX_CALLS);
    }
}

//! The results of recent asynchronous calls. It is handed the time.
//!
//! A client that misses a `_RES` sends its `_MSG` again under a new xid, so the duplicate request
//! cache cannot know it. Only the cookie pairs the two, which makes it unique to the request.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use pacenfs_xdr::nlm::{Procedure, Status};

const CAPACITY: usize = 32_768;
const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct MessageId {
    client: IpAddr,
    digest: u64,
}

#[derive(Default)]
pub(super) struct Recent {
    hasher: RandomState,
    results: HashMap<MessageId, (Status, Instant)>,
    oldest_first: VecDeque<MessageId>,
}

impl Recent {
    pub fn identify(&self, client: IpAddr, procedure: Procedure, content: &[&[u8]]) -> MessageId {
        MessageId { client, digest: self.hasher.hash_one((procedure, content)) }
    }

    pub fn result_of(&self, message: MessageId, now: Instant) -> Option<Status> {
        let &(status, at) = self.results.get(&message)?;
        (now.saturating_duration_since(at) < LIFETIME).then_some(status)
    }

    /// After any other result a client rightly asks again with the same cookie.
    pub fn record(&mut self, message: MessageId, status: Status, now: Instant) {
        if !matches!(status, Status::Granted | Status::Denied | Status::Deadlock) {
            return;
        }
        if self.results.insert(message, (status, now)).is_none() {
            self.oldest_first.push_back(message);
        }
        if self.oldest_first.len() > CAPACITY
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.results.remove(&oldest);
        }
    }

    /// A client that has restarted counts its cookies from the start.
    pub fn forget(&mut self, client: IpAddr) {
        self.results.retain(|message, _| message.client != client);
        self.oldest_first.retain(|message| message.client != client);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_forgotten_when_old_crowded_out_or_of_a_restarted_client() {
        let (mut recent, now) = (Recent::default(), Instant::now());
        let clients = [IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2])];
        let ids: Vec<_> = (0..=CAPACITY)
            .map(|n| recent.identify(clients[n % 2], Procedure::LockMsg, &[&n.to_be_bytes()]))
            .collect();
        ids.iter().for_each(|&id| recent.record(id, Status::Granted, now));
        assert_eq!(recent.result_of(ids[0], now), None);
        assert_eq!(recent.result_of(ids[1], now), Some(Status::Granted));
        assert_eq!(recent.result_of(ids[1], now + LIFETIME), None);
        recent.forget(clients[1]);
        assert_eq!(recent.result_of(ids[1], now), None);
        assert_eq!(recent.result_of(ids[2], now), Some(Status::Granted));
    }
}

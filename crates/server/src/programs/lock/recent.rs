//! The results of recent asynchronous calls. It is handed the time.
//!
//! A client that misses a `_RES` sends its `_MSG` again under a new xid, so the duplicate request
//! cache cannot know it. Only the cookie pairs the two, which makes it unique to the request.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;
use pacenfs_xdr::nlm::{Procedure, Status};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();
const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct MessageId {
    client: IpAddr,
    digest: u64,
}

pub(super) struct Recent {
    hasher: RandomState,
    results: LruCache<MessageId, (Status, Instant)>,
}

impl Recent {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), results: LruCache::sparse(CAPACITY) }
    }

    pub fn identify(&self, client: IpAddr, procedure: Procedure, content: &[&[u8]]) -> MessageId {
        MessageId { client, digest: self.hasher.hash_one((procedure, content)) }
    }

    pub fn result_of(&self, message: MessageId, now: Instant) -> Option<Status> {
        let &(status, at) = self.results.peek(&message)?;
        (now.saturating_duration_since(at) < LIFETIME).then_some(status)
    }

    /// After any other result a client rightly asks again with the same cookie.
    pub fn record(&mut self, message: MessageId, status: Status, now: Instant) {
        if matches!(status, Status::Granted | Status::Denied | Status::Deadlock) {
            self.results.put(message, (status, now));
        }
    }

    /// A client that has restarted counts its cookies from the start.
    pub fn forget(&mut self, client: IpAddr) {
        self.results.retain(|message, _| message.client != client);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_forgotten_when_old_crowded_out_or_of_a_restarted_client() {
        let (mut recent, now) = (Recent::new(), Instant::now());
        let clients = [IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2])];
        let ids: Vec<_> = (0..=CAPACITY.get())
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

//! Host names, addresses and group lists. Finding them can take seconds, so it is done on threads of
//! its own, once for all who ask, and remembered.

use std::fmt::Display;
use std::hash::Hash;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use pacenfs_os::directory;
use parking_lot::RwLock;
use tokio::sync::Notify;

use super::answers::{Answers, Unknown};
use super::clients::Client;

const MAX_THREADS: usize = 8;

type Find<K, V> = fn(K) -> io::Result<V>;
/// A host's name, and then its aliases.
type HostNames = Arc<[String]>;

/// A host that may be in a netgroup.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{address} in @{group}")]
pub(super) struct Member {
    group: Arc<str>,
    address: IpAddr,
}

impl Member {
    pub fn new(group: &Arc<str>, client: &Client) -> Self {
        Self { group: Arc::clone(group), address: client.address.ip() }
    }
}

pub(super) struct Lookups {
    pub host_names: Arc<Remembered<IpAddr, HostNames>>,
    /// An unknown host or netgroup is no one.
    pub allowed: Named,
    /// The lookup of an unknown one fails, so that a denial never lapses.
    pub denied: Named,
    pub groups: Arc<Remembered<u32, Arc<[u32]>>>,
}

/// The hosts and netgroups that rules name.
pub(super) struct Named {
    pub addresses: Arc<Remembered<Arc<str>, Arc<[IpAddr]>>>,
    pub netgroups: Arc<Remembered<Member, bool>>,
}

impl Lookups {
    pub fn new() -> Self {
        Self::with(
            |address| directory::confirmed_host_names(address).map(Arc::from),
            |uid| directory::groups_of(uid).map(Arc::from),
        )
    }

    pub fn with(host_name: Find<IpAddr, HostNames>, groups: Find<u32, Arc<[u32]>>) -> Self {
        Self {
            host_names: Remembered::new("the name of", host_name),
            allowed: Named {
                addresses: Remembered::new("the addresses of", |name| {
                    directory::addresses_of(&name).map(Arc::from)
                }),
                netgroups: Remembered::new("the membership of", |Member { group, address }| {
                    directory::is_in_netgroup(&group, address)
                }),
            },
            denied: Named {
                addresses: Remembered::new("the addresses of the denied host", |name| {
                    directory::require_addresses(&name).map(Arc::from)
                }),
                netgroups: Remembered::new("the denial of", |Member { group, address }| {
                    let is_member = directory::is_in_netgroup(&group, address)?;
                    directory::require_netgroup(&group).map(|()| is_member)
                }),
            },
            groups: Remembered::new("the groups of uid", groups),
        }
    }

    pub fn named(&self, is_denial: bool) -> &Named {
        if is_denial { &self.denied } else { &self.allowed }
    }

    /// How many questions calls have lately waited for in vain.
    pub fn failing(&self) -> usize {
        let of = |named: &Named| named.addresses.failing() + named.netgroups.failing();
        self.host_names.failing() + of(&self.allowed) + of(&self.denied) + self.groups.failing()
    }
}

pub(crate) struct Remembered<K, V> {
    subject: &'static str,
    find: Find<K, V>,
    state: RwLock<State<K, V>>,
    lookup_ended: Notify,
}

struct State<K, V> {
    answers: Answers<K, V>,
    threads: usize,
}

impl<K, V> Remembered<K, V>
where
    K: Clone + Display + Eq + Hash + Send + Sync + 'static,
    V: Clone + Default + PartialEq + Send + Sync + 'static,
{
    pub fn new(subject: &'static str, find: Find<K, V>) -> Arc<Self> {
        let state = RwLock::new(State { answers: Answers::new(), threads: 0 });
        Arc::new(Self { subject, find, state, lookup_ended: Notify::new() })
    }

    /// Never waits, and starts a lookup if one is due.
    pub(super) fn ask(self: &Arc<Self>, key: K) -> Result<V, Unknown> {
        let now = Instant::now();
        let settled = {
            let state = self.state.read();
            // Without a thread, what is queued needs one to be started.
            state
                .answers
                .settled(&key, now)
                .filter(|_| state.threads > 0 || !state.answers.has_queue())
        };
        if let Some(answer) = settled {
            return answer;
        }
        let mut state = self.state.write();
        let answer = state.answers.ask(key, now);
        if state.answers.has_queue() && state.threads < MAX_THREADS {
            let (thread, this) = (std::thread::Builder::new(), Arc::clone(self));
            state.threads += thread.name("lookup".into()).spawn(move || this.work()).iter().len();
        }
        answer.map_err(|unknown| if state.threads == 0 { Unknown::Postponed } else { unknown })
    }

    /// Waits for one lookup at most, and for none while they are failing.
    pub async fn get(self: &Arc<Self>, key: K) -> Option<V> {
        loop {
            let ended = self.lookup_ended.notified();
            match self.ask(key.clone()) {
                Err(Unknown::Asked) => ended.await,
                answer => return answer.ok(),
            }
        }
    }

    fn failing(&self) -> usize {
        self.state.read().answers.failing(Instant::now())
    }

    fn work(&self) {
        while let Some(key) = self.take_next() {
            let found = (self.find)(key.clone()).inspect_err(|error| {
                tracing::warn!("cannot look up {} {key}: {error}", self.subject);
            });
            self.state.write().answers.record(key, found.ok(), Instant::now());
            self.lookup_ended.notify_waiters();
        }
    }

    /// `None` ends the calling thread.
    fn take_next(&self) -> Option<K> {
        let mut state = self.state.write();
        let key = state.answers.next();
        state.threads -= usize::from(key.is_none());
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_of_any_kind_leaves_a_key_without_an_answer() {
        let remembered = Remembered::new("the double of", |key: i32| match key {
            libc::EMFILE | libc::EAGAIN => Err(io::Error::from_raw_os_error(key)),
            _ => Ok(2 * key),
        });
        for (key, answer) in [(100, Some(200)), (libc::EAGAIN, None), (libc::EMFILE, None)] {
            assert_eq!(remembered.get(key).await, answer);
        }
    }
}

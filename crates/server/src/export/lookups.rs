//! Host names and group lists. Finding them can take seconds, so it is done off the request's
//! thread, once for all who wait, and remembered.

use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

use crate::os::directory;

/// How long a change in DNS or in the user database can go unseen.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// Past this many keys, all are forgotten.
const MAX_REMEMBERED: usize = 16_384;
const MAX_THREADS: usize = 8;

pub(super) struct Lookups {
    pub host_names: Remembered<IpAddr, Option<Arc<str>>>,
    pub groups: Remembered<u32, Arc<[u32]>>,
}

impl Lookups {
    pub fn new() -> Self {
        Self::with(
            |address| directory::confirmed_host_name(address).map(Arc::from),
            |uid| directory::groups_of(uid).into(),
        )
    }

    pub fn with(host_name: fn(IpAddr) -> Option<Arc<str>>, groups: fn(u32) -> Arc<[u32]>) -> Self {
        Self { host_names: Remembered::new(host_name), groups: Remembered::new(groups) }
    }
}

pub(super) struct Remembered<K, V> {
    find: fn(K) -> V,
    answers: DashMap<K, Answer<V>>,
    threads: Semaphore,
}

struct Answer<V> {
    asked_at: Instant,
    value: Arc<OnceCell<V>>,
}

impl<V> Answer<V> {
    fn new() -> Self {
        Self { asked_at: Instant::now(), value: Arc::default() }
    }

    fn is_fresh(&self) -> bool {
        self.asked_at.elapsed() < REMEMBERED_FOR
    }
}

impl<K: Copy + Eq + Hash + Send + 'static, V: Clone + Default + Send + 'static> Remembered<K, V> {
    fn new(find: fn(K) -> V) -> Self {
        Self { find, answers: DashMap::new(), threads: Semaphore::new(MAX_THREADS) }
    }

    pub fn known(&self, key: K) -> Option<V> {
        self.answers.get(&key).filter(|answer| answer.is_fresh())?.value.get().cloned()
    }

    pub async fn get(&self, key: K) -> V {
        if let Some(value) = self.known(key) {
            return value;
        }
        let find = self.find;
        let look_up = async || {
            let _thread = self.threads.acquire().await;
            tokio::task::spawn_blocking(move || find(key)).await.unwrap_or_default()
        };
        self.cell(key).get_or_init(look_up).await.clone()
    }

    fn cell(&self, key: K) -> Arc<OnceCell<V>> {
        if self.answers.len() >= MAX_REMEMBERED {
            self.answers.clear();
        }
        let mut answer = self.answers.entry(key).or_insert_with(Answer::new);
        if !answer.is_fresh() {
            *answer = Answer::new();
        }
        Arc::clone(&answer.value)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_lookup_serves_all_until_it_expires() {
        static LOOKUPS: AtomicU32 = AtomicU32::new(0);
        let remembered = Remembered::new(|key: u32| key + LOOKUPS.fetch_add(1, Ordering::Relaxed));
        assert_eq!(tokio::join!(remembered.get(10), remembered.get(10)), (10, 10));
        assert_eq!(remembered.known(10), Some(10));
        tokio::time::advance(REMEMBERED_FOR).await;
        assert_eq!(remembered.known(10), None);
        assert_eq!(remembered.get(10).await, 11);
    }
}

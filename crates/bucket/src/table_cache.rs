//! The blocks, indexes and filters of the index's tables that were used last.
//!
//! SlateDB's own cache admits an entry only if it is used more often than those that it would
//! evict. Once full, it turns away a new table's filter, which every lookup then has to fetch.

use std::sync::Arc;

use async_trait::async_trait;
use lru::LruCache;
use parking_lot::Mutex;
use slatedb::Error;
use slatedb::db_cache::{CacheFetch, CacheLoader, CachedEntry, CachedKey, DbCache};
use tokio::sync::OnceCell;

/// What an entry takes beside its bytes.
const OVERHEAD: usize = 256;

/// Empty while it is being fetched, so that all who need it share one request.
type Slot = Arc<OnceCell<CachedEntry>>;

struct Entries {
    /// Each with its cost.
    recent: LruCache<CachedKey, (Slot, usize)>,
    bytes: usize,
    limit: usize,
}

impl Entries {
    fn put(&mut self, key: CachedKey, slot: Slot) {
        let cost = OVERHEAD + slot.get().map_or(0, CachedEntry::size);
        self.bytes += cost;
        self.bytes -= self.recent.put(key, (slot, cost)).map_or(0, |(_, cost)| cost);
        while self.bytes > self.limit
            && let Some((_, (_, cost))) = self.recent.pop_lru()
        {
            self.bytes -= cost;
        }
    }

    fn slot(&mut self, key: &CachedKey) -> Slot {
        self.recent.get(key).map(|(slot, _)| Arc::clone(slot)).unwrap_or_else(|| {
            let slot = Slot::default();
            self.put(key.clone(), Arc::clone(&slot));
            slot
        })
    }
}

pub(super) struct TableCache(Mutex<Entries>);

impl TableCache {
    pub fn new(limit: usize) -> Self {
        Self(Entries { recent: LruCache::unbounded(), bytes: 0, limit }.into())
    }

    fn get(&self, key: &CachedKey) -> Option<CachedEntry> {
        self.0.lock().recent.get(key)?.0.get().cloned()
    }

    async fn fetch(&self, key: CachedKey, loader: CacheLoader) -> Result<CacheFetch, Error> {
        let slot = self.0.lock().slot(&key);
        if let Some(entry) = slot.get() {
            return Ok(CacheFetch::hit(entry.clone()));
        }
        let entry = slot.get_or_try_init(loader).await?.clone();
        self.0.lock().put(key, slot);
        Ok(CacheFetch::miss(entry))
    }
}

#[async_trait]
impl DbCache for TableCache {
    async fn get_block(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.get(key))
    }

    async fn get_index(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.get(key))
    }

    async fn get_filter(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.get(key))
    }

    async fn get_stats(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.get(key))
    }

    async fn fetch_block(&self, key: CachedKey, loader: CacheLoader) -> Result<CacheFetch, Error> {
        self.fetch(key, loader).await
    }

    async fn fetch_index(&self, key: CachedKey, loader: CacheLoader) -> Result<CacheFetch, Error> {
        self.fetch(key, loader).await
    }

    async fn fetch_filter(&self, key: CachedKey, loader: CacheLoader) -> Result<CacheFetch, Error> {
        self.fetch(key, loader).await
    }

    async fn insert(&self, key: CachedKey, entry: CachedEntry) {
        self.0.lock().put(key, Arc::new(entry.into()));
    }

    async fn remove(&self, key: &CachedKey) {
        let mut entries = self.0.lock();
        entries.bytes -= entries.recent.pop(key).map_or(0, |(_, cost)| cost);
    }

    fn entry_count(&self) -> u64 {
        self.0.lock().recent.len() as u64
    }
}

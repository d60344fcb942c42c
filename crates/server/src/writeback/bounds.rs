//! Counts dirty bytes and files, and holds writers back as they near the bounds.

use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::WriteBackConfig;
use super::core::throttle::{Pace, SLOW_FROM};

/// Each dirty file has a record that cannot be dropped, so this bounds their memory.
pub(super) const MAX_DIRTY_FILES: u64 = 32_768;
/// A prime, so that the addresses of a network of fewer hosts all get accounts of their own.
const ACCOUNTS: usize = 4093;
/// Timers tick no finer, so a shorter delay is saved up.
pub(super) const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

/// A store may keep this part of the tighter bound dirty, though other stores have filled the bounds.
const OWN_PART: u64 = 8;
/// How far that may take the stores past a bound, as a part of it.
const OVERDRAFT: f32 = 0.25;

/// Whose bound dirty bytes count against. The tables are fixed, so clients or stores may share one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Account {
    client: usize,
    store: usize,
}

impl Account {
    pub(super) fn of(client: IpAddr, store_serial: u64) -> Self {
        let number = match client.to_canonical() {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        Self {
            client: (number % ACCOUNTS as u128) as usize,
            store: store_serial as usize % ACCOUNTS,
        }
    }
}

#[derive(Default)]
struct Balance {
    bytes: AtomicU64,
    pace: Mutex<Pace>,
}

/// What is dirty in one store. A file counts once for each account that has written to it.
#[derive(Default)]
struct StoreBalance {
    bytes: AtomicU64,
    files: AtomicU64,
}

/// The bytes that it counts are those acknowledged but not durable, and those being written.
pub(super) struct Bounds {
    limit: u64,
    client_limit: u64,
    bytes: AtomicU64,
    files: AtomicU64,
    balances: Box<[Balance]>,
    stores: Box<[StoreBalance]>,
    /// How many writers wait for `room`, which takes a lock to notify.
    blocked: AtomicU64,
    room: Notify,
    started: Instant,
}

impl Bounds {
    pub(super) fn new(config: &WriteBackConfig) -> Self {
        Self {
            limit: config.dirty_limit,
            client_limit: config.client_dirty_limit,
            bytes: 0.into(),
            files: 0.into(),
            balances: (0..ACCOUNTS).map(|_| Balance::default()).collect(),
            stores: (0..ACCOUNTS).map(|_| StoreBalance::default()).collect(),
            blocked: 0.into(),
            room: Notify::new(),
            started: Instant::now(),
        }
    }

    /// The clock that writers are paced by.
    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    /// The dirty bytes of the store that `account` writes to.
    pub(super) fn store_bytes(&self, account: Account) -> u64 {
        self.stores[account.store].bytes.load(SeqCst)
    }

    pub(super) fn files(&self) -> u64 {
        self.files.load(SeqCst)
    }

    pub(super) fn fraction(&self) -> f32 {
        self.bytes() as f32 / self.limit as f32
    }

    /// The used share of the tightest bound on `account`. A store with little dirty data does not
    /// answer for that of the others, whose disks may be slow or stuck.
    pub(super) fn level(&self, account: Account) -> f32 {
        let level = |shared: f32, own: &AtomicU64, bound: u64| {
            let own = own.load(SeqCst) as f32 * OWN_PART as f32 / bound as f32;
            shared.min(own.max((shared - 1.0) / OVERDRAFT))
        };
        let (own, byte_bound) = (&self.stores[account.store], self.limit.min(self.client_limit));
        let of_bytes = level(self.byte_level(account.client), &own.bytes, byte_bound);
        of_bytes.max(level(self.file_level(), &own.files, MAX_DIRTY_FILES))
    }

    fn byte_level(&self, client: usize) -> f32 {
        let own = self.balances[client].bytes.load(SeqCst) as f32 / self.client_limit as f32;
        own.max(self.fraction())
    }

    fn file_level(&self) -> f32 {
        self.files() as f32 / MAX_DIRTY_FILES as f32
    }

    pub(super) fn is_any_above(&self, level: f32) -> bool {
        let could_be = self.bytes() as f32 / self.client_limit as f32 > level;
        let accounts = if could_be { ACCOUNTS } else { 1 };
        self.file_level() > level || (0..accounts).any(|client| self.byte_level(client) > level)
    }

    /// How much a background sync takes at once: little of the bound, so that rates change gently.
    pub(super) fn cleaning_step(&self) -> u64 {
        (self.limit.min(self.client_limit) / 32).clamp(256 << 10, 16 << 20)
    }

    /// Waits until `account` may write `bytes`, and returns whether it had to.
    pub(super) async fn admit(&self, account: Account, bytes: u64) -> bool {
        let level = self.level(account);
        if level < SLOW_FROM {
            return false;
        }
        let delay = self.balances[account.client].pace.lock().delay(self.now(), level, bytes);
        if delay >= SHORTEST_SLEEP {
            tokio::time::sleep(delay).await;
        }
        let is_full = self.level(account) >= 1.0;
        if is_full {
            self.wait_for_room(account).await;
        }
        is_full || delay >= SHORTEST_SLEEP
    }

    async fn wait_for_room(&self, account: Account) {
        self.blocked.fetch_add(1, SeqCst);
        loop {
            let room = self.room.notified();
            if self.level(account) < 1.0 {
                break;
            }
            room.await;
        }
        self.blocked.fetch_sub(1, SeqCst);
    }

    pub(super) fn charge(&self, account: Account, bytes: u64) {
        self.balances[account.client].bytes.fetch_add(bytes, SeqCst);
        self.stores[account.store].bytes.fetch_add(bytes, SeqCst);
        self.bytes.fetch_add(bytes, SeqCst);
    }

    pub(super) fn release(&self, account: Account, bytes: u64) {
        if bytes > 0 {
            self.balances[account.client].bytes.fetch_sub(bytes, SeqCst);
            self.stores[account.store].bytes.fetch_sub(bytes, SeqCst);
            self.bytes.fetch_sub(bytes, SeqCst);
            self.announce_room();
        }
    }

    pub(super) fn charge_file(&self, account: Account) {
        self.stores[account.store].files.fetch_add(1, SeqCst);
    }

    pub(super) fn release_file(&self, account: Account) {
        self.stores[account.store].files.fetch_sub(1, SeqCst);
        self.announce_room();
    }

    pub(super) fn set_files(&self, files: usize) {
        if self.files.swap(files as u64, SeqCst) >= MAX_DIRTY_FILES {
            self.announce_room();
        }
    }

    fn announce_room(&self) {
        if self.blocked.load(SeqCst) > 0 {
            self.room.notify_waiters();
        }
    }
}

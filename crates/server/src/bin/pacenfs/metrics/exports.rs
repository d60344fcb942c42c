//! Each export's state, figures and free space. Space is asked for only when someone looks.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use pacenfs::ExportStats;
use pacenfs::store::{self, Caller, Space, Store};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::escape::path_text;

/// The longest wait for a store to tell its space.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// File systems refuse writes before the last byte is used. So one with less than this is full, unless
/// that is over a twentieth of it.
const FULL_BELOW: u64 = 16 << 20;

/// An export as the configuration has it.
pub(crate) struct Watched {
    pub path: PathBuf,
    pub clients: Vec<String>,
    pub is_read_only: bool,
    pub is_standby: bool,
    /// Why it is withheld.
    pub withheld: Option<String>,
    /// Why its path no longer leads to what is served.
    pub failure: Option<String>,
    pub store: Weak<dyn Store>,
    pub probe: Arc<Probe>,
}

/// The last question about a store's space, and when it was asked. No other is asked until it has
/// its answer, so they cannot pile up at a disk that hangs.
#[derive(Default)]
pub(crate) struct Probe(Mutex<Option<(Instant, Answer)>>);

type Answer = watch::Receiver<Option<store::Result<Space>>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    #[default]
    Serving,
    Full,
    Stuck,
    Failed,
    Withheld,
    Standby,
}

/// `exports --json` and `top --json` print this, so its names are a promise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExportRow {
    pub path: String,
    /// The path as the library spells it.
    #[serde(skip)]
    pub label: String,
    pub state: State,
    pub failed_because: Option<String>,
    pub read_only: bool,
    pub size_bytes: Option<u64>,
    pub available_bytes: Option<u64>,
    pub available_files: Option<u64>,
    pub mounts: usize,
    pub calls: u64,
    pub errors: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub dirty_bytes: u64,
    pub queued_calls: usize,
}

impl Watched {
    /// Takes over the question that its store may have open.
    pub fn after(self, old: &[Self]) -> Self {
        let same = old.iter().find(|old| old.store.ptr_eq(&self.store));
        Self { probe: same.map_or(self.probe, |old| Arc::clone(&old.probe)), ..self }
    }

    /// Fails if the store has left the question unanswered for `stuck_after`.
    async fn space(&self, stuck_after: Duration) -> Result<Option<store::Result<Space>>, ()> {
        let (asked, mut answer) = {
            let mut last = self.probe.0.lock();
            last.take_if(|(_, answer)| answer.borrow().is_some() || answer.has_changed().is_err());
            last.get_or_insert_with(|| (Instant::now(), ask(self.store.clone()))).clone()
        };
        match timeout_at(asked + stuck_after.min(MAX_WAIT), answer.wait_for(Option::is_some)).await
        {
            Ok(space) => Ok(space.ok().and_then(|space| *space)),
            Err(_) if asked.elapsed() < stuck_after => Ok(None),
            Err(_) => Err(()),
        }
    }

    async fn row(&self, all: &[ExportStats], stuck_after: Duration) -> ExportRow {
        let plain = PathBuf::from_iter(self.path.components());
        let label = plain.as_os_str().as_bytes().escape_ascii().to_string();
        let stats = all.iter().find(|stats| stats.paths.first() == Some(&label));
        let stats = stats.cloned().unwrap_or_default();
        let is_served = self.withheld.is_none() && !self.is_standby;
        let answer = if is_served { self.space(stuck_after).await } else { Ok(None) };
        let space = answer.ok().flatten().and_then(Result::ok).filter(|it| it.total_bytes > 0);
        let failure = self.failure.clone().or_else(|| match answer {
            Ok(Some(Err(error @ (store::Error::Io | store::Error::Stale)))) => {
                Some(format!("its store cannot tell its free space: {error}"))
            }
            _ => None,
        });
        let state = match space {
            _ if self.withheld.is_some() => State::Withheld,
            _ if self.is_standby => State::Standby,
            _ if stats.stuck_calls > 0 || answer.is_err() => State::Stuck,
            _ if failure.is_some() => State::Failed,
            Some(space) if is_full(&space) && !self.is_read_only => State::Full,
            _ => State::Serving,
        };
        ExportRow {
            path: path_text(&self.path).into(),
            label,
            state,
            failed_because: failure.filter(|_| state == State::Failed),
            read_only: self.is_read_only,
            size_bytes: space.map(|it| it.total_bytes),
            available_bytes: space.map(|it| it.available_bytes),
            available_files: space.filter(|it| it.total_files > 0).map(|it| it.available_files),
            mounts: stats.mounts.len(),
            calls: stats.calls,
            errors: stats.errors,
            read_bytes: stats.bytes_read,
            written_bytes: stats.bytes_written,
            dirty_bytes: stats.dirty_bytes,
            queued_calls: stats.queued_calls,
        }
    }
}

/// The sender goes without a word if the store has gone.
fn ask(store: Weak<dyn Store>) -> Answer {
    let (tell, answer) = watch::channel(None);
    tokio::spawn(async move {
        let store = store.upgrade()?;
        let space = store.space(&Caller::new(0, 0), store.root()).await;
        tell.send_replace(Some(space));
        // Closing a store may wait for its disk.
        (Arc::strong_count(&store) == 1).then(|| tokio::task::spawn_blocking(|| drop(store)))
    });
    answer
}

fn is_full(space: &Space) -> bool {
    space.available_bytes < FULL_BELOW.min(space.total_bytes / 20)
        || space.total_files > 0 && space.available_files == 0
}

/// In the order of `exports`. It takes at most two seconds.
pub(crate) async fn rows(
    exports: &[Watched],
    stats: &[ExportStats],
    stuck_after: Duration,
) -> Vec<ExportRow> {
    join_all(exports.iter().map(|export| export.row(stats, stuck_after))).await
}

impl ExportRow {
    /// The counters' growth. One that was replaced has begun again from zero.
    pub(super) fn since(&self, earlier: &Self) -> Self {
        let growth = |now: u64, before| now.checked_sub(before).unwrap_or(now);
        Self {
            calls: growth(self.calls, earlier.calls),
            errors: growth(self.errors, earlier.errors),
            read_bytes: growth(self.read_bytes, earlier.read_bytes),
            written_bytes: growth(self.written_bytes, earlier.written_bytes),
            ..self.clone()
        }
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Full => "full",
            Self::Stuck => "stuck",
            Self::Failed => "failed",
            Self::Withheld => "withheld",
            Self::Standby => "standby",
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use pacenfs::store::{FileId, MemoryStore, Result, Wrapper, async_trait};
    use tokio::sync::Notify;

    use super::*;

    struct Hanging {
        inner: MemoryStore,
        asked: AtomicU32,
        answer: Notify,
    }

    #[async_trait]
    impl Wrapper for Hanging {
        fn inner(&self) -> &dyn Store {
            &self.inner
        }

        async fn space(&self, caller: &Caller, id: FileId) -> Result<Space> {
            self.asked.fetch_add(1, Relaxed);
            self.answer.notified().await;
            self.inner.space(caller, id).await
        }
    }

    fn watched(store: Arc<dyn Store>) -> Watched {
        let (path, clients, probe) = Default::default();
        let store = Arc::downgrade(&store);
        Watched {
            path,
            clients,
            is_read_only: false,
            is_standby: false,
            withheld: None,
            failure: None,
            store,
            probe,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_store_that_hangs_is_stuck_is_asked_once_and_holds_up_no_other() {
        let (asked, answer) = Default::default();
        let hanging = Arc::new(Hanging { inner: MemoryStore::new(1 << 20), asked, answer });
        let well = Arc::new(MemoryStore::new(1 << 20));
        let old = [watched(hanging.clone()), watched(well.clone())];
        let states = async |exports: &[Watched]| {
            Vec::from_iter(rows(exports, &[], MAX_WAIT).await.iter().map(|row| row.state))
        };
        let began = Instant::now();
        assert_eq!(states(&old).await, [State::Stuck, State::Serving]);
        let reloaded = [watched(hanging.clone()).after(&old)];
        assert_eq!(states(&reloaded).await, [State::Stuck]);
        assert_eq!((began.elapsed().as_secs(), hanging.asked.load(Relaxed)), (2, 1));

        hanging.answer.notify_one();
        tokio::time::sleep(MAX_WAIT).await;
        hanging.answer.notify_one();
        assert_eq!(states(&reloaded).await, [State::Serving]);
    }

    struct Failing(MemoryStore, store::Error);

    #[async_trait]
    impl Wrapper for Failing {
        fn inner(&self) -> &dyn Store {
            &self.0
        }

        async fn space(&self, _: &Caller, _: FileId) -> Result<Space> {
            Err(self.1)
        }
    }

    #[tokio::test]
    async fn a_store_has_failed_if_its_error_is_a_dead_disks() {
        let stores = [store::Error::Io, store::Error::Stale, store::Error::TryLater]
            .map(|error| Arc::new(Failing(MemoryStore::new(0), error)));
        let rows = rows(&stores.clone().map(|store| watched(store)), &[], MAX_WAIT).await;
        let states = Vec::from_iter(rows.iter().map(|row| row.state));
        assert_eq!(states, [State::Failed, State::Failed, State::Serving]);
    }

    #[test]
    fn a_disk_is_full_when_nearly_no_bytes_or_no_files_are_left() {
        let is_full = |total_bytes, available_bytes, total_files, available_files| {
            let mut space = Space::default();
            (space.total_bytes, space.available_bytes) = (total_bytes, available_bytes);
            (space.total_files, space.available_files) = (total_files, available_files);
            is_full(&space)
        };
        assert!(is_full(1 << 40, 15 << 20, 9, 9) && !is_full(1 << 40, 17 << 20, 9, 9));
        assert!(is_full(1 << 20, 4096, 9, 9) && !is_full(1 << 20, 1 << 19, 9, 9));
        // Btrfs counts no files.
        assert!(is_full(1 << 40, 1 << 39, 9, 0) && !is_full(1 << 40, 1 << 39, 0, 0));
    }
}

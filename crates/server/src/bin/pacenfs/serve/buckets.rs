//! The buckets that a server has open, and its role at each. One that it writes stays so until the
//! exit, even if a reload drops its export, since it may have data to write yet.

use std::path::Path;
use std::sync::Arc;

use pacenfs::store::{BucketError, BucketStandby, BucketStore, Store};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::state_dir;
use crate::config::{BucketUrl, Settings};
use crate::failure::Failure;

struct Bucket {
    url: BucketUrl,
    /// A follower has none.
    standby: Option<Arc<BucketStandby>>,
    state: Mutex<State>,
    is_exported: watch::Sender<bool>,
}

#[derive(Clone)]
enum State {
    StandingBy(Arc<BucketStandby>),
    Serving(Arc<BucketStore>),
}

#[derive(Clone, Default)]
pub(super) struct Buckets {
    open: Arc<Mutex<Vec<Arc<Bucket>>>>,
    /// Held through an opening, which a reload that was given up on may still be in.
    opening: Arc<Mutex<()>>,
    changed: Arc<Notify>,
    failure: Arc<watch::Sender<Option<String>>>,
    closing: CancellationToken,
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| Handle::current().block_on(work))
}

impl Buckets {
    /// Blocks while it waits for the service. It disturbs no other server.
    pub fn open(
        &self,
        url: &BucketUrl,
        is_read_only: bool,
        settings: &Settings,
    ) -> Result<(), String> {
        let opening = self.opening.try_lock();
        match self.find(url) {
            Some(known) if known.standby.is_none() && !is_read_only => {
                return Err(cannot_serve(
                    url,
                    "it was opened read-only, and writing needs a restart",
                ));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let Some(_alone) = opening else {
            return Err(cannot_serve(url, "an earlier reload is still opening a bucket"));
        };
        let mut config = settings.bucket.to_config(is_read_only);
        config.state_dir =
            state_dir::for_export(Path::new(url.as_str()), settings.state_dir.as_deref()).ok();
        let refused = |error| explain(url, &error);
        let (standby, state) = if is_read_only {
            let store = block_on(BucketStore::open(url.as_str(), &config)).map_err(refused)?;
            (None, State::Serving(store.into()))
        } else {
            let standby =
                Arc::new(block_on(BucketStandby::open(url.as_str(), &config)).map_err(refused)?);
            (Some(Arc::clone(&standby)), State::StandingBy(standby))
        };
        let (url, state, is_exported) = (url.clone(), state.into(), watch::Sender::new(false));
        let bucket = Arc::new(Bucket { url, standby, state, is_exported });
        self.open.lock().push(Arc::clone(&bucket));
        let attending = self.clone().attend(bucket, settings.bucket.take_over);
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(attending));
        Ok(())
    }

    /// Becomes the writer of an open bucket if it has none. Blocks while it waits for the service.
    pub fn write_if_vacant(&self, url: &BucketUrl) -> Result<(), String> {
        let Some(bucket) = self.find(url).filter(|it| !*it.is_exported.borrow()) else {
            return Ok(());
        };
        let State::StandingBy(standby) = bucket.state() else { return Ok(()) };
        match block_on(standby.try_promote()) {
            Ok(Some(store)) => *bucket.state.lock() = State::Serving(store.into()),
            Ok(None) | Err(BucketError::Fenced) => {}
            Err(error) => return Err(explain(url, &error)),
        }
        Ok(())
    }

    /// What to serve for an open bucket now, and whether that is only a standby.
    pub fn store(&self, url: &BucketUrl) -> Option<(Arc<dyn Store>, bool)> {
        Some(match self.find(url)?.state() {
            State::StandingBy(standby) => (standby, true),
            State::Serving(store) => (store, false),
        })
    }

    /// The server stands by for these, and for no others.
    pub fn set_exported(&self, urls: &[&BucketUrl]) {
        for bucket in self.open.lock().iter() {
            bucket.is_exported.send_replace(urls.contains(&&bucket.url));
        }
    }

    fn find(&self, url: &BucketUrl) -> Option<Arc<Bucket>> {
        self.open.lock().iter().find(|open| open.url == *url).cloned()
    }

    async fn attend(self, bucket: Arc<Bucket>, mut is_forced: bool) {
        let (url, mut is_exported) = (bucket.url.as_str(), bucket.is_exported.subscribe());
        let error = loop {
            let _ = is_exported.wait_for(|&it| it).await;
            let state = match bucket.state() {
                State::Serving(store) => match (store.ended().await, &bucket.standby) {
                    (BucketError::Fenced, Some(standby)) => {
                        tracing::warn!("another server has taken over {url}");
                        State::StandingBy(Arc::clone(standby))
                    }
                    (error, _) => break error,
                },
                State::StandingBy(standby) => tokio::select! {
                    store = promote(&standby, url, is_forced) => match store {
                        Ok(store) => State::Serving(store.into()),
                        Err(BucketError::Fenced | BucketError::Unavailable(_)) => bucket.state(),
                        Err(error) => break error,
                    },
                    () = async { drop(is_exported.wait_for(|&it| !it).await) } => continue,
                },
            };
            // Only once, or two such servers would take turns for ever.
            is_forced = false;
            *bucket.state.lock() = state;
            self.changed.notify_one();
        };
        self.failure.send_replace(Some(format!("{url}: {error}")));
    }

    /// Waits until a [`store`](Self::store) may have changed.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Why clients are better off at another server, if they are.
    pub fn trouble(&self) -> Option<String> {
        let open = self.open.lock();
        open.iter().filter(|it| *it.is_exported.borrow()).find_map(|bucket| match bucket.state() {
            State::StandingBy(_) => Some(format!("standby for {}", bucket.url.as_str())),
            State::Serving(store) if store.is_reachable() => None,
            State::Serving(_) => Some(format!("cannot reach {}", bucket.url.as_str())),
        })
    }

    pub async fn one_has_failed(&self) {
        let _ = self.failure.subscribe().wait_for(Option::is_some).await;
    }

    /// Closes all, and returns the first failure.
    pub async fn close(&self) -> Result<(), Failure> {
        self.closing.cancel();
        let (all, mut failure) = (self.open.lock().clone(), self.failure.borrow().clone());
        for bucket in all {
            if let State::Serving(store) = bucket.state() {
                let error = store.close().await.err();
                failure =
                    failure.or(error.map(|error| format!("{}: {error}", bucket.url.as_str())));
            }
        }
        failure.map_or(Ok(()), |failure| Err(Failure::new(failure)))
    }
}

impl Bucket {
    fn state(&self) -> State {
        self.state.lock().clone()
    }
}

async fn promote(
    standby: &BucketStandby,
    url: &str,
    is_forced: bool,
) -> Result<BucketStore, BucketError> {
    let store = if is_forced {
        tracing::info!("taking over {url} from its writer");
        standby.take_over().await
    } else {
        tracing::info!("standing by for {url} until its writer stops or falls silent");
        standby.promote().await
    };
    store
        .inspect(|_| tracing::info!("this server is now the writer of {url}"))
        .inspect_err(|error| tracing::warn!("could not take over {url}: {error}"))
}

fn cannot_serve(url: &BucketUrl, cause: &str) -> String {
    format!("cannot serve {}: {cause}", url.as_str())
}

fn explain(url: &BucketUrl, error: &BucketError) -> String {
    let remedy = match error {
        BucketError::NoCredentials => ", or give --s3-credentials or --s3-instance-role",
        _ => "",
    };
    cannot_serve(url, &format!("{error}{remedy}"))
}

//! The buckets that a server has open. Each stays so until the exit, even if a reload drops its
//! export: it may have data to write yet, and a second opening would fence the first.

use std::sync::Arc;

use pacenfs::store::{BucketError, BucketStore, Store};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::config::{BucketUrl, Settings};
use crate::failure::Failure;

#[derive(Clone)]
struct Open {
    url: BucketUrl,
    is_read_only: bool,
    store: Arc<BucketStore>,
}

#[derive(Clone, Default)]
pub(super) struct Buckets {
    open: Arc<Mutex<Vec<Open>>>,
    /// Held through an opening, which a reload that was given up on may still be in.
    opening: Arc<Mutex<()>>,
    ended: CancellationToken,
}

impl Buckets {
    /// Blocks while it waits for the service.
    pub fn open(
        &self,
        url: &BucketUrl,
        is_read_only: bool,
        settings: &Settings,
    ) -> Result<Arc<dyn Store>, String> {
        let cannot_serve = |cause: String| format!("cannot serve {}: {cause}", url.as_str());
        let opening = self.opening.try_lock();
        let known = self.open.lock().iter().find(|open| open.url == *url).cloned();
        match known {
            Some(open) if open.is_read_only && !is_read_only => {
                return Err(cannot_serve(
                    "it was opened read-only, and writing needs a restart".into(),
                ));
            }
            Some(open) => return Ok(open.store),
            None => {}
        }
        let Some(_alone) = opening else {
            return Err(cannot_serve("an earlier reload is still opening a bucket".into()));
        };
        let config = settings.bucket.to_config(is_read_only).map_err(cannot_serve)?;
        let opening = BucketStore::open(url.as_str(), &config);
        let store = tokio::task::block_in_place(|| Handle::current().block_on(opening));
        let store = Arc::new(store.map_err(|error| cannot_serve(explain(&error)))?);

        self.open.lock().push(Open { url: url.clone(), is_read_only, store: Arc::clone(&store) });
        let (watched, ended) = (Arc::clone(&store), self.ended.clone());
        tokio::spawn(async move {
            watched.ended().await;
            ended.cancel();
        });
        Ok(store)
    }

    pub async fn one_has_ended(&self) {
        self.ended.cancelled().await;
    }

    /// Closes all, and returns the first failure.
    pub async fn close(&self) -> Result<(), Failure> {
        let (all, mut outcome) = (self.open.lock().clone(), Ok(()));
        for Open { url, store, .. } in all {
            let closed = store.close().await;
            outcome = outcome
                .and(closed.map_err(|error| Failure::new(format!("{}: {error}", url.as_str()))));
        }
        outcome
    }
}

fn explain(error: &BucketError) -> String {
    match error {
        BucketError::NoCredentials => {
            format!("{error}, or give --s3-credentials or --s3-instance-role")
        }
        _ => error.to_string(),
    }
}

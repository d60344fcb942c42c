//! Between the NFS procedures and a store: makes data durable before a reply says that it is.

mod config;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use config::WriteBackConfig;

use crate::store::{ByteRange, Bytes, Caller, FileId, Result, Stability, Store, Written};

/// What write-back has done since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteBackStats {
    /// Commits made of the stores.
    pub syncs: u64,
    /// Times that the write verifier changed, which tells clients to send their data again.
    pub verifier_changes: u64,
}

/// What all of a server's exports share.
pub(crate) struct WriteBack {
    first_verifier: u64,
    syncs: AtomicU64,
    failures: AtomicU64,
}

impl WriteBack {
    pub(crate) fn new(_config: WriteBackConfig) -> io::Result<Arc<Self>> {
        let first_verifier =
            getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Arc::new(Self { first_verifier, syncs: 0.into(), failures: 0.into() }))
    }

    pub(crate) fn writer(self: &Arc<Self>, store: Arc<dyn Store>) -> Writer {
        Writer { shared: Arc::clone(self), store }
    }

    pub(crate) fn stats(&self) -> WriteBackStats {
        WriteBackStats {
            syncs: self.syncs.load(Ordering::Relaxed),
            verifier_changes: self.failures.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn dirty_fraction(&self) -> f32 {
        0.0
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        Ok(())
    }
}

/// The way to change one store.
#[derive(Clone)]
pub(crate) struct Writer {
    shared: Arc<WriteBack>,
    store: Arc<dyn Store>,
}

impl Writer {
    pub(crate) fn verifier(&self) -> [u8; 8] {
        let failures = self.shared.failures.load(Ordering::SeqCst);
        self.shared.first_verifier.wrapping_add(failures).to_be_bytes()
    }

    pub(crate) async fn write(
        &self,
        caller: &Caller,
        _client: IpAddr,
        id: FileId,
        offset: u64,
        data: Bytes,
        stability: Stability,
    ) -> Result<(Written, [u8; 8])> {
        let verifier = self.verifier();
        let written = self.store.write(caller, id, offset, &[data], stability).await;
        let mut written = written.inspect_err(|_| self.change_verifier())?;
        if written.stability < stability {
            self.commit(caller, id, ByteRange::ALL).await?;
            written.stability = Stability::File;
        }
        Ok((written, verifier))
    }

    pub(crate) async fn commit(
        &self,
        caller: &Caller,
        id: FileId,
        _range: ByteRange,
    ) -> Result<[u8; 8]> {
        self.shared.syncs.fetch_add(1, Ordering::Relaxed);
        let synced = self.store.commit(caller, id, ByteRange::ALL).await;
        synced.inspect_err(|_| self.change_verifier())?;
        Ok(self.verifier())
    }

    pub(crate) async fn sync_changes(&self, caller: &Caller, ids: &[FileId]) -> Result<()> {
        for &id in ids {
            self.commit(caller, id, ByteRange::ALL).await?;
        }
        Ok(())
    }

    pub(crate) fn note_attributes_changed(&self, _id: FileId) {}

    pub(crate) fn note_removed(&self, _id: FileId) {}

    pub(crate) fn note_read(&self, _id: FileId, _range: ByteRange, _file_size: u64) {}

    fn change_verifier(&self) {
        self.shared.failures.fetch_add(1, Ordering::SeqCst);
    }
}

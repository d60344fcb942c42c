//! What the NFS procedures call.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use futures_util::future::join_all;

use super::bounds::{Account, SHORTEST_SLEEP};
use super::context::WriteBack;
use super::core::streams::Stream;
use super::guard::finish_anyway;
use super::operation::Operation;
use super::sync::Reason;
use super::tables::Tables;
use super::write::Write;
use crate::store::{ByteRange, Bytes, Caller, Error, FileId, Result, Stability, Written};

/// Where a write comes from.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub address: IpAddr,
    /// Whether it gives a COMMIT only about a second before it resends, as UDP clients do.
    pub has_short_timeout: bool,
}

/// The way to change one store.
#[derive(Clone)]
pub(crate) struct Writer {
    pub(super) write_back: Arc<WriteBack>,
    pub(super) tables: Arc<Tables>,
}

impl Writer {
    pub(crate) fn verifier(&self) -> [u8; 8] {
        of_store(self.write_back.verifier(), self.tables.serial.load(SeqCst))
    }

    /// Writes with at least `stability`, and returns the verifier to send.
    pub(crate) async fn write(
        &self,
        caller: &Caller,
        source: Source,
        id: FileId,
        offset: u64,
        data: Bytes,
        stability: Stability,
    ) -> Result<(Written, [u8; 8])> {
        if data.is_empty() {
            return Ok((Written::new(0, stability), self.verifier()));
        }
        let end = offset.checked_add(data.len() as u64).ok_or(Error::TooLarge)?;
        let range = ByteRange { start: offset, end };
        let wants_checkpoints = self.write_back.config.write_behind
            && stability == Stability::Unstable
            && (source.has_short_timeout || self.tables.urgent_checkpoints.load(Relaxed) > 0);
        let serial = self.tables.serial.load(SeqCst);
        let account = Account::of(source.address, serial);
        let write = Write { account, range, data, stability, wants_checkpoints };
        let (written, verifier, pacing) =
            finish_anyway(self.operation(caller, id).write(write)).await?;
        if self.write_back.config.write_behind && written.stability == Stability::Unstable {
            let Tables { store, writers, files, .. } = &*self.tables;
            writers.observe(id, range, Stream::write_behind, |range| {
                if files.get(id).is_some_and(|file| file.state.lock().fresh.take(range)) {
                    store.write_behind(id, range);
                }
            });
        }
        if pacing.is_checkpoint_due {
            let tables = Arc::clone(&self.tables);
            self.operation(caller, id).start_checkpoint(tables, account, source.has_short_timeout);
        }
        if pacing.delay >= SHORTEST_SLEEP {
            self.write_back.counters.writes_slowed.fetch_add(1, Relaxed);
            tokio::time::sleep(pacing.delay).await;
        }
        Ok((written, of_store(verifier, serial)))
    }

    /// A client's COMMIT. The verifier is from after the sync, so that any loss before it shows.
    pub(crate) async fn commit(
        &self,
        caller: &Caller,
        id: FileId,
        range: ByteRange,
    ) -> Result<[u8; 8]> {
        self.sync(caller, id, range, Reason::Commit).await?;
        Ok(self.verifier())
    }

    /// Makes durable the changes just made to these files and directories.
    pub(crate) async fn sync_changes(&self, caller: &Caller, ids: &[FileId]) -> Result<()> {
        let distinct = ids.iter().enumerate().filter(|&(index, id)| !ids[..index].contains(id));
        // Side by side, so that a file and its directory can share a commit of the journal.
        let syncs = distinct.map(|(_, &id)| self.sync(caller, id, ByteRange::ALL, Reason::Change));
        // What another call has removed since has nothing left to lose.
        join_all(syncs).await.into_iter().filter(|result| *result != Err(Error::Stale)).collect()
    }

    /// Notes a change that was not synced.
    pub(crate) fn note_attributes_changed(&self, id: FileId) {
        if let Some(file) = self.tables.files.get(id) {
            file.state.lock().syncs.doubt();
        }
    }

    /// Notes that a file's last name is gone.
    pub(crate) fn note_removed(&self, id: FileId) {
        if let Some(file) = self.tables.files.get(id) {
            self.write_back.forget(&mut file.state.lock());
        }
        self.tables.files.drop_if_idle(id);
    }

    /// Notes a READ, to find sequential readers.
    pub(crate) fn note_read(&self, id: FileId, range: ByteRange, file_size: u64) {
        if self.write_back.config.read_ahead && range.len() < file_size {
            let Tables { store, readers, .. } = &*self.tables;
            let decide = |stream: &mut Stream| stream.read_ahead(file_size);
            readers.observe(id, range, decide, |range| store.read_ahead(id, range));
        }
    }

    async fn sync(
        &self,
        caller: &Caller,
        id: FileId,
        range: ByteRange,
        reason: Reason,
    ) -> Result<()> {
        let operation = self.operation(caller, id);
        finish_anyway(async move { operation.sync(range, reason).await }).await
    }

    pub(super) fn operation(&self, caller: &Caller, id: FileId) -> Operation {
        let file = self.tables.files.get_or_add(id, &self.tables.store);
        Operation { write_back: Arc::clone(&self.write_back), file, caller: caller.clone() }
    }
}

/// No two stores share a verifier. One may take over another's handles, and its commit does not
/// cover what was written to that one.
fn of_store(verifier: u64, serial: u64) -> [u8; 8] {
    verifier.wrapping_add(serial << 32).to_be_bytes()
}

//! The store that waits as a model of the hardware tells it to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pacenfs::store::{
    ByteRange, Bytes, Caller, FileId, Result, Stability, Store, Wrapper, Written, async_trait,
};

/// Something that a store does with file data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Commit,
}

/// Decides how long a store's calls take.
#[async_trait]
pub(crate) trait Timing: Send + Sync + 'static {
    /// What this is a model of.
    fn describe(&self) -> String;

    /// Returns when the hardware would have.
    async fn wait(&self, access: Access, file: FileId, range: ByteRange);

    /// Starts reading or writing out `range`, with no one waiting for it.
    fn start(&self, _access: Access, _file: FileId, _range: ByteRange) {}
}

/// A store at the speed of a [`Timing`].
pub(crate) struct Modelled {
    files: Box<dyn Store>,
    timing: Arc<dyn Timing>,
    /// Off while a scenario prepares its files.
    is_engaged: AtomicBool,
}

impl Modelled {
    pub(crate) fn new(files: impl Store, timing: Arc<dyn Timing>) -> Self {
        Self { files: Box::new(files), timing, is_engaged: AtomicBool::new(false) }
    }

    pub(crate) fn engage(&self) {
        self.is_engaged.store(true, Ordering::Relaxed);
    }

    fn timing(&self) -> Option<&dyn Timing> {
        self.is_engaged.load(Ordering::Relaxed).then_some(&*self.timing)
    }

    async fn wait(&self, access: Access, file: FileId, range: ByteRange) {
        if let Some(timing) = self.timing() {
            timing.wait(access, file, range).await;
        }
    }
}

#[async_trait]
impl Wrapper for Modelled {
    fn inner(&self) -> &dyn Store {
        &*self.files
    }

    async fn read(&self, caller: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        self.wait(Access::Read, id, ByteRange::at(offset, count.into())).await;
        self.files.read(caller, id, offset, count).await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let range = ByteRange::at(offset, data.iter().map(|piece| piece.len() as u64).sum());
        self.wait(Access::Write, id, range).await;
        let written = self.files.write(caller, id, offset, data, stability).await?;
        if stability > Stability::Unstable {
            self.wait(Access::Commit, id, range).await;
        }
        Ok(Written::new(written.count, stability))
    }

    async fn commit(&self, caller: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        self.wait(Access::Commit, id, range).await;
        self.files.commit(caller, id, range).await
    }

    fn read_ahead(&self, id: FileId, range: ByteRange) {
        self.timing().inspect(|timing| timing.start(Access::Read, id, range));
    }

    fn write_behind(&self, id: FileId, range: ByteRange) {
        self.timing().inspect(|timing| timing.start(Access::Write, id, range));
    }
}

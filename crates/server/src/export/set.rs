//! Changing the exports of a running server.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::lookups::Lookups;
use super::served::{Backing, Served};
use super::{Export, Table};
use crate::Error;
use crate::writeback::WriteBack;

/// The exports of a running server. Its clones refer to the same exports.
///
/// A change is atomic, drops no connection, and leaves everything as it was if it fails. Calls that
/// are running finish under the old rules. It may wait for the disk, to load or make a handle key.
#[derive(Clone)]
pub struct Exports(Arc<Shared>);

struct Shared {
    table: ArcSwap<Table>,
    /// Only changes take it; calls read the table without a lock.
    changing: Mutex<()>,
    write_back: Arc<WriteBack>,
}

impl Exports {
    pub(crate) fn open(exports: Vec<Export>, write_back: Arc<WriteBack>) -> Result<Self, Error> {
        let table = ArcSwap::from_pointee(Table::new(Vec::new(), Arc::new(Lookups::new()))?);
        let opened = Self(Arc::new(Shared { table, changing: Mutex::default(), write_back }));
        opened.replace(exports).map(|()| opened)
    }

    pub(crate) fn table(&self) -> Guard<Arc<Table>> {
        self.0.table.load()
    }

    /// Serves `exports` and no others. One whose store is served already (the same `Arc`, through
    /// [`Export::shared`]) keeps its handles and its uncommitted writes.
    pub fn replace(&self, exports: Vec<Export>) -> Result<(), Error> {
        self.change(|old| exports.into_iter().map(|export| self.serve(export, old)).collect())
    }

    fn change(
        &self,
        make: impl FnOnce(&Table) -> Result<Vec<Arc<Served>>, Error>,
    ) -> Result<(), Error> {
        let _alone = self.0.changing.lock();
        let old = self.0.table.load_full();
        self.0.table.store(Arc::new(Table::new(make(&old)?, Arc::clone(&old.lookups))?));
        Ok(())
    }

    fn serve(&self, export: Export, old: &Table) -> Result<Arc<Served>, Error> {
        let backing = match old.all.iter().find(|served| Arc::ptr_eq(&served.store, &export.store))
        {
            Some(served) => Arc::clone(&served.backing),
            None => Arc::new(Backing::open(&export, &self.0.write_back)?),
        };
        Served::new(export, backing).map(Arc::new)
    }
}

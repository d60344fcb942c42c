//! Lost replies that a new port has been given, until the store that remembers their calls knows.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::store::{CallId, Caller, Result, Store};

/// Past this many the oldest is forgotten, and its reply stays with the first port.
const MAX_PENDING: usize = 256;

struct Handover {
    from: CallId,
    to: CallId,
    made: OnceCell<()>,
}

#[derive(Default)]
pub(crate) struct Handovers(Mutex<VecDeque<Arc<Handover>>>);

impl Handovers {
    pub fn add(&self, from: CallId, to: CallId) {
        let mut pending = self.0.lock();
        if pending.len() == MAX_PENDING {
            pending.pop_front();
        }
        pending.push_back(Arc::new(Handover { from, to, made: OnceCell::new() }));
    }

    /// Makes those that concern `call`. Either port may come first, and only one must be recalled.
    pub async fn settle(&self, store: &dyn Store, caller: &Caller, call: CallId) -> Result<()> {
        let next = || self.0.lock().iter().find(|it| it.from == call || it.to == call).cloned();
        while let Some(handover) = next() {
            let make = || store.move_call(caller, handover.from, handover.to);
            handover.made.get_or_try_init(make).await?;
            self.0.lock().retain(|it| !Arc::ptr_eq(it, &handover));
        }
        Ok(())
    }
}

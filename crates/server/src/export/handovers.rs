//! Lost replies that a new port has been given, until the store that remembers their calls knows.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::store::{CallId, Caller, Result, Store};

/// Past this many the oldest that has not begun is forgotten, and its reply stays with the first port.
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
        if pending.len() >= MAX_PENDING
            && let Some(oldest) = pending.iter().position(|it| Arc::strong_count(it) == 1)
        {
            pending.remove(oldest);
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::store::{MemoryStore, Wrapper, async_trait};

    /// Each move uses up a permit.
    struct Slow(MemoryStore, Semaphore);

    #[async_trait]
    impl Wrapper for Slow {
        fn inner(&self) -> &dyn Store {
            &self.0
        }

        async fn move_call(&self, _: &Caller, _: CallId, _: CallId) -> Result<()> {
            self.1.acquire().await.unwrap().forget();
            Ok(())
        }
    }

    #[test]
    fn both_ports_wait_for_one_move_however_many_others_come() {
        let (store, caller) = (Slow(MemoryStore::new(0), Semaphore::new(0)), Caller::new(0, 0));
        let id = |number: usize| CallId((number as u128).to_be_bytes());
        for order in [[0, 1], [1, 0]] {
            let handovers = Handovers::default();
            handovers.add(id(0), id(1));
            let settle = |call| Box::pin(handovers.settle(&store, &caller, id(call)));
            let [mut first, mut second] = order.map(settle);
            assert_eq!(first.as_mut().now_or_never(), None);
            (2..2 * MAX_PENDING).for_each(|other| handovers.add(id(other), id(other)));
            assert_eq!(second.as_mut().now_or_never(), None);
            assert_eq!(handovers.0.lock().len(), MAX_PENDING);
            store.1.add_permits(1);
            assert_eq!([first, second].map(FutureExt::now_or_never), [Some(Ok(())); 2]);
        }
    }
}

//! The contexts that clients have made, within bounds. One that is forgotten costs its client only
//! a round trip, in which it makes another.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;

use super::mechanism::Keys;
use super::window::Window;
use crate::store::Caller;

/// Anyone who overhears a ticket can make contexts with it, though not use them. So these are kept
/// apart, where they push out none that is in use.
const MAX_UNUSED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_USED: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
/// Whatever the ticket says. A user who has been removed or mapped anew is noticed by then.
pub(super) const MAX_LIFETIME: Duration = Duration::from_secs(86_400);
const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub(super) type Handle = [u8; 16];

pub(super) struct Context {
    pub principal: String,
    /// Where it was made from.
    pub address: IpAddr,
    pub user: Option<Caller>,
    pub expires: Instant,
    pub keys: Mutex<Box<dyn Keys>>,
    /// For large messages, so that no small one waits for them.
    pub bulk_keys: Mutex<Box<dyn Keys>>,
    pub window: Mutex<Window>,
}

pub(super) struct Contexts {
    unused: LruCache<Handle, Arc<Context>>,
    used: LruCache<Handle, Arc<Context>>,
    /// How many of `used` each principal has.
    held: HashMap<String, usize>,
    swept: Instant,
}

impl Contexts {
    pub fn new(now: Instant) -> Self {
        let (unused, used) = (LruCache::sparse(MAX_UNUSED), LruCache::sparse(MAX_USED));
        Self { unused, used, held: HashMap::default(), swept: now }
    }

    pub fn len(&self) -> usize {
        self.unused.len() + self.used.len()
    }

    pub fn add(&mut self, handle: Handle, context: Context, now: Instant) {
        if now >= self.swept + SWEEP_EVERY {
            self.swept = now;
            let all = self.unused.iter().chain(&self.used);
            let expired = Vec::from_iter(all.filter(|(_, it)| it.expires <= now).map(|it| *it.0));
            expired.iter().for_each(|handle| self.remove(handle));
        }
        self.unused.put(handle, Arc::new(context));
    }

    pub fn find(&self, handle: &Handle) -> Option<Arc<Context>> {
        self.used.peek(handle).or_else(|| self.unused.peek(handle)).cloned()
    }

    /// A call has proved that its sender has the keys.
    pub fn note_use(&mut self, handle: &Handle) {
        if !self.used.promote(handle)
            && let Some(context) = self.unused.pop(handle)
        {
            if self.used.len() == MAX_USED.get() {
                self.evict();
            }
            *self.held.entry(context.principal.clone()).or_default() += 1;
            self.used.put(*handle, context);
        }
    }

    /// Forgets the least recently used of those whose principals have the most.
    fn evict(&mut self) {
        let most = self.held.values().max();
        let oldest = self.used.iter().rfind(|(_, it)| self.held.get(&it.principal) == most);
        if let Some((&handle, _)) = oldest {
            self.remove(&handle);
        }
    }

    pub fn remove(&mut self, handle: &Handle) {
        self.unused.pop(handle);
        if let Some(context) = self.used.pop(handle)
            && let Some(count) = self.held.get_mut(&context.principal)
        {
            *count -= 1;
            if *count == 0 {
                self.held.remove(&context.principal);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::toy::Toy;
    use super::*;

    fn add(contexts: &mut Contexts, number: usize, now: Instant) -> Handle {
        let (handle, expires) = ((number as u128).to_be_bytes(), now + SWEEP_EVERY);
        let [keys, bulk_keys] = [(); 2].map(|()| Mutex::new(Box::new(Toy) as _));
        let (address, window) = ([192, 0, 2, 1].into(), Window::new().into());
        let principal = if number == 0 { "first" } else { "other" }.into();
        let context = Context { principal, address, user: None, expires, keys, bulk_keys, window };
        contexts.add(handle, context, now);
        handle
    }

    #[test]
    fn contexts_that_no_one_uses_push_out_only_each_other_and_expired_ones_go() {
        let start = Instant::now();
        let mut contexts = Contexts::new(start);
        let [used, unused] = [0, 1].map(|number| add(&mut contexts, number, start));
        contexts.note_use(&used);
        (2..2 * MAX_USED.get()).for_each(|number| _ = add(&mut contexts, number, start));
        assert!(contexts.find(&used).is_some() && contexts.find(&unused).is_none());
        assert_eq!(contexts.len(), MAX_UNUSED.get() + 1);
        add(&mut contexts, 1, start + SWEEP_EVERY);
        assert_eq!(contexts.len(), 1);
    }

    #[test]
    fn a_principal_that_fills_the_table_pushes_out_only_its_own() {
        let now = Instant::now();
        let mut contexts = Contexts::new(now);
        let all = Vec::from_iter((0..MAX_USED.get() + 2).map(|number| {
            let handle = add(&mut contexts, number, now);
            contexts.note_use(&handle);
            handle
        }));
        assert_eq!(
            [0, 1, 2, 3].map(|at| contexts.find(&all[at]).is_some()),
            [true, false, false, true]
        );
        all.iter().for_each(|handle| contexts.remove(handle));
        assert!(contexts.held.is_empty());
    }
}

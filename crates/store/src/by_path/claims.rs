//! Keeps a path from changing under the calls that use it.
//!
//! A call claims all its paths at once, and waits only for earlier claims that conflict. So there
//! is no deadlock and no starving. A call that hangs holds up changes to its path and to the
//! directories above it, and in turn whatever conflicts with a change that waits.

use std::path::PathBuf;
use std::pin::pin;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// The path must go on naming its file.
    Keep,
    /// So must those of the directory's entries.
    List,
    /// The call makes, moves or removes it.
    Change,
}

type Claim = (PathBuf, Use);

fn disturbs((changed, how): &Claim, (path, other): &Claim) -> bool {
    *how == Use::Change
        && (path.starts_with(changed) || *other == Use::List && changed.parent() == Some(&**path))
}

#[derive(Default)]
pub(super) struct Claims {
    /// The last serial number, and the claims in the order of theirs.
    queue: Mutex<(u64, Vec<(u64, Claim)>)>,
    released: Notify,
}

pub(super) struct Claimed<'a>(&'a Claims, u64);

impl Claims {
    pub async fn take(&self, wanted: impl Iterator<Item = Claim>) -> Claimed<'_> {
        let claimed = {
            let (serial, queue) = &mut *self.queue.lock();
            *serial += 1;
            queue.extend(wanted.map(|claim| (*serial, claim)));
            Claimed(self, *serial)
        };
        loop {
            let released = pin!(self.released.notified());
            if !self.must_wait(claimed.1) {
                return claimed;
            }
            released.await;
        }
    }

    fn must_wait(&self, serial: u64) -> bool {
        let (_, queue) = &*self.queue.lock();
        let (earlier, rest) = queue.split_at(queue.partition_point(|(it, _)| *it < serial));
        rest.iter().take_while(|(it, _)| *it == serial).any(|(_, own)| {
            earlier.iter().any(|(_, other)| disturbs(own, other) || disturbs(other, own))
        })
    }
}

impl Drop for Claimed<'_> {
    fn drop(&mut self) {
        self.0.queue.lock().1.retain(|(serial, _)| *serial != self.1);
        self.0.released.notify_waiters();
    }
}

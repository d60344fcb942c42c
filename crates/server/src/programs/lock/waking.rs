//! Offering a lock to its next waiter, and what follows from the client's answer.

use std::sync::Arc;
use std::time::Duration;

use pacenfs_client as client;
use pacenfs_xdr::Opaque;
use pacenfs_xdr::nlm::{GrantedArgs, GrantedMsgArgs, Lock, Status};

use super::callbacks::{Outcome, Reply};
use super::channel::Delivery;
use super::claim::wire_length;
use super::file_guard::FileGuard;
use super::manager::Manager;
use super::table::{Waiter, WaiterId};
use super::waiter::{Callback, REPEATED};
use crate::export::HandleBytes;
use crate::store::LockKind;

/// A store does not say when its other users unlock, so it is asked again at these intervals.
const FIRST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(250);
/// The seconds before each further call about an offer that has had no clear answer.
const REPEATS: [u64; 5] = [1, 2, 4, 8, 16];

impl FileGuard {
    /// Makes an offer to each waiter that can have its lock now, the earliest first.
    pub async fn wake(&mut self) {
        let (mut skip, mut must_poll) = (0, false);
        loop {
            let ready = self.manager.table.lock().next_ready(&self.file, skip);
            let Some((waiter, next)) = ready else { break };
            let claim = &waiter.claim;
            skip = next;
            match self.state.mirror.raise(&claim.range, claim.kind).await {
                Ok(true) => {
                    self.offer(waiter);
                    continue;
                }
                Ok(false) => must_poll = true,
                // The client learns of the error when it asks again.
                Err(_) => {
                    self.manager.table.lock().cancel(&self.file, claim);
                    self.release_tickets(claim.owner.address);
                    skip -= 1;
                }
            }
            self.lower(&claim.range).await;
        }
        if !must_poll {
            self.state.polling = None;
        } else if self.state.polling.is_none() {
            self.start_polling();
        }
    }

    fn start_polling(&mut self) {
        let (manager, file, task) =
            (Arc::clone(&self.manager), self.file, self.manager.tasks.child());
        task.spawn(async move {
            let mut pause = FIRST_POLL;
            loop {
                tokio::time::sleep(pause).await;
                let Some(mut guard) = manager.guard_if_locked(file).await else { return };
                guard.wake().await;
                pause = LONGEST_POLL.min(2 * pause);
            }
        });
        self.state.polling = Some(task.stop_on_drop());
    }

    fn offer(&self, waiter: Waiter<Callback>) {
        let (manager, file, id) = (Arc::clone(&self.manager), self.file, waiter.id);
        manager.table.lock().offer(&file, id);
        let first = manager.send_grant(file, &waiter, false);
        self.manager.tasks.spawn(async move {
            let mut is_accepted = verdict(first.wait().await);
            for pause in REPEATS.map(Duration::from_secs) {
                if is_accepted.is_some() || manager.table.lock().offered(&file, id).is_none() {
                    break;
                }
                tokio::time::sleep(pause).await;
                let repeat = manager.send_grant(file, &waiter, true);
                is_accepted = verdict(repeat.wait().await).filter(|&is_accepted| is_accepted);
            }
            if let Some(is_accepted) = is_accepted {
                manager.end_offer(file, id, is_accepted).await;
            }
        });
    }
}

/// The waiter that a GRANTED_RES is from and whether it accepts, if that is clear.
pub(super) fn verdict_of_res(cookie: &[u8], status: Status) -> Option<(WaiterId, bool)> {
    let (cookie, is_accepted) =
        (u64::from_be_bytes(cookie.try_into().ok()?), status == Status::Granted);
    (is_accepted || cookie & REPEATED == 0).then_some((WaiterId(cookie & !REPEATED), is_accepted))
}

/// `None` if the client may or may not believe that it has the lock. The offer then stands, and the
/// client's next LOCK, UNLOCK or CANCEL decides.
pub(crate) fn verdict(delivery: Delivery) -> Option<bool> {
    let (reply, was_resent) = match delivery {
        Delivery::Failed => return Some(false),
        Delivery::Sent => return None,
        Delivery::Answered { reply, was_resent } => (reply, was_resent),
    };
    match client::Reply::new(&reply)?.results::<GrantedArgs<'_>>() {
        Ok(results) if results.status == Status::Granted => Some(true),
        // A client that accepted the first copy no longer waits, and so refuses the second.
        Ok(_) if was_resent => None,
        Ok(_) | Err(client::Error::NotRun(_) | client::Error::Denied(_)) => Some(false),
        Err(_) => None,
    }
}

impl Manager {
    fn send_grant(
        self: &Arc<Self>,
        file: HandleBytes,
        waiter: &Waiter<Callback>,
        is_repeat: bool,
    ) -> Outcome {
        let (claim, id, Callback { route, message, .. }) =
            (&waiter.claim, waiter.id, waiter.callback);
        let cookie = if is_repeat { id.0 | REPEATED } else { id.0 }.to_be_bytes();
        let args = GrantedArgs {
            cookie: Opaque(&cookie),
            exclusive: claim.kind == LockKind::Exclusive,
            lock: Lock {
                caller_name: Opaque(&claim.owner.host_name),
                file: Opaque(&waiter.callback.file),
                owner: Opaque(&claim.owner.handle),
                svid: claim.owner.svid,
                offset: claim.range.start,
                length: wire_length(&claim.range),
            },
        };
        // A copy sent after the offer has ended could wake the owner's next wait for the same bytes.
        let manager = Arc::clone(self);
        let is_wanted = move || manager.table.lock().offered(&file, id).is_some();
        match message {
            Some(_) => {
                self.callbacks.send(route, &GrantedMsgArgs { args }, Reply::Ignored, is_wanted)
            }
            None => self.callbacks.send(route, &args, Reply::Awaited, is_wanted),
        }
    }

    /// A waiter that does not accept loses its place. If it still waits, it will ask again.
    pub(super) async fn end_offer(
        self: &Arc<Self>,
        file: HandleBytes,
        id: WaiterId,
        is_accepted: bool,
    ) {
        let Some(mut guard) = self.guard_if_locked(file).await else { return };
        let Some(claim) = self.table.lock().offered(&file, id).cloned() else { return };
        let touched = if is_accepted {
            guard.accept_offers(&claim.owner, &claim.range)
        } else {
            self.table.lock().cancel(&file, &claim);
            claim.range
        };
        guard.settle(claim.owner.address, &touched).await;
    }
}

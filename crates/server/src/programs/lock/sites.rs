//! Following the exports as they change, and recovering the locks of each after a restart.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use pacenfs_xdr::Opaque;
use pacenfs_xdr::nlm::Status;
use pacenfs_xdr::nsm::NotifyArgs;

use super::callbacks::Reply;
use super::channel::Delivery;
use super::client_list::{ClientList, Contact};
use super::list_home::ListHome;
use super::manager::{Manager, Site, SiteKey};
use super::monitor::{Monitor, Ticket};
use super::ports::{self, Route};
use crate::export::Served;
use crate::rpc::Protocol;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
const ADDRESS_POLL: Duration = Duration::from_millis(250);
/// How long the locks of new exports wait for those of an old one to be freed.
const FREE_TIMEOUT: Duration = Duration::from_secs(1);
/// 2020-01-01. Counted from then, seconds fit a signed state number until 2088.
const STATE_EPOCH: Duration = Duration::from_secs(1_577_836_800);

fn key_of(export: &Served) -> SiteKey {
    Arc::as_ptr(&export.store).addr()
}

impl Manager {
    pub(super) async fn site(self: &Arc<Self>, export: &Served) -> Result<Arc<Site>, Status> {
        let known = || self.sites.lock().get(&key_of(export)).cloned();
        if known().is_none() {
            self.follow_exports().await;
        }
        known().ok_or_else(|| match self.exports.table().by_key(export.key) {
            Some(_) => self.refuse(),
            // It has gone since the call began, and another store may have its handles.
            None => Status::DeniedGracePeriod,
        })
    }

    /// Frees the locks of exports that are gone, and recovers those of exports that are new.
    pub(super) async fn follow_exports(self: &Arc<Self>) {
        let mut state = self.state_number.lock().await;
        let table = self.exports.table();
        // The grace period of an export that waits for its disk starts when that is there.
        let served = table.all().filter(|export| !export.is_withheld);
        let mut new: HashMap<_, _> = served
            .map(|export| {
                let (store, is_local) = (Arc::clone(&export.store), export.local().is_some());
                (key_of(export), ((store, is_local), ListHome::of(export)))
            })
            .collect();
        drop(table);

        let gone: Vec<_> =
            self.sites.lock().extract_if(|key, _| new.remove(key).is_none()).collect();
        for (_, site) in gone {
            // Its list stays as it is, so that its clients reclaim if it is served again.
            site.tasks.stop();
            // Aside, since a call that is stuck in its store may hold one of the files.
            let manager = Arc::clone(self);
            let mut freed = Box::pin(async move { manager.free_site(&site).await });
            if tokio::time::timeout(FREE_TIMEOUT, &mut freed).await.is_err() {
                self.tasks.spawn(freed);
            }
        }

        let mut lists = Vec::new();
        for (key, (store, home)) in new {
            lists.extend(load(home.as_ref()).await.map(|list| (key, store, home, list)));
        }
        if lists.iter().any(|(.., list)| !list.contacts.is_empty()) {
            *state = next_state(*state);
        }
        *state = lists.iter().map(|(.., list)| next_state(list.state)).fold(*state, u32::max);
        for (key, (store, is_local), home, list) in lists {
            let tasks = self.tasks.child();
            let (monitor, earlier) =
                Monitor::new(home, *state, list, Arc::clone(&self.contacts_changed), tasks.clone());
            let site = Site { store, monitor, is_local, tasks };
            if !earlier.is_empty() {
                site.tasks.spawn(Arc::clone(self).recover(Arc::clone(&site.monitor), earlier));
            }
            self.sites.lock().insert(key, Arc::new(site));
        }
        self.contacts_changed.notify_one();
    }

    async fn recover(self: Arc<Self>, monitor: Arc<Monitor>, earlier: Vec<Ticket>) {
        let (clients, grace) = (earlier.len(), self.config.grace);
        tracing::info!(clients, "clients held locks before; they have {grace:?} to reclaim them");
        // A client ignores a state number that it has heard before.
        monitor.save().await;
        let mut by_address = HashMap::<_, Vec<_>>::new();
        for Ticket { contact, .. } in &earlier {
            by_address.entry(contact.server).or_default().push(*contact);
        }
        let (state, patience) =
            (monitor.state(), if monitor.can_move() { grace } else { Duration::ZERO });
        let manager = &self;
        let periods = by_address.into_iter().map(|(address, contacts)| async move {
            // Until then reclaims reach the replaced server, and the grace period would run out.
            wait_until_own(address, patience).await;
            let notices = join_all(contacts.into_iter().map(|it| manager.notify(it, state)));
            let _ = tokio::join!(tokio::time::sleep(grace), tokio::time::timeout(grace, notices));
        });
        join_all(periods).await;
        monitor.end_grace(earlier).await;
        tracing::info!("the time to reclaim locks is over");
    }

    /// Tells a client's status monitor of the restart, until it has heard.
    async fn notify(&self, contact: Contact, state: u32) {
        // Whatever name the client mounted by, it resolves to this.
        let name = contact.server.to_string();
        let args = NotifyArgs { name: Opaque(name.as_bytes()), state };
        let mut pause = FIRST_RETRY;
        for protocol in [Protocol::Udp, Protocol::Tcp].into_iter().cycle() {
            let call =
                self.callbacks.send(Route { contact, protocol }, &args, Reply::Awaited, || true);
            if let Delivery::Answered { reply, .. } = call.wait().await
                && ports::results::<NotifyArgs<'_>>(&reply).is_ok()
            {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }
}

/// Waits for `address` to move to this machine, for at most `limit`.
async fn wait_until_own(address: IpAddr, limit: Duration) {
    // Where any address can be bound, only the search for a route fails. Nothing is sent.
    let try_it = || UdpSocket::bind((address, 0)).and_then(|it| it.connect(it.local_addr()?));
    let arrival = async {
        while try_it().is_err() {
            tokio::time::sleep(ADDRESS_POLL).await;
        }
    };
    let _ = tokio::time::timeout(limit, arrival).await;
}

/// An export whose list cannot be read gets no site, and so no locks: granting one could take it
/// from a client that still believes that it has it.
async fn load(home: Option<&ListHome>) -> Option<ClientList> {
    let Some(home) = home else { return Some(ClientList::default()) };
    let report = |error: &io::Error| {
        let until = match error.kind() {
            io::ErrorKind::ResourceBusy => "that server stops; give each its own state directory",
            _ => "that file is repaired or removed; removing it forfeits the locks held before",
        };
        tracing::error!(
            "cannot read the list of lock holders {home}: {error}. The export grants no lock \
             until {until}"
        );
    };
    home.load().await.inspect_err(report).ok()
}

/// Odd, as for a host that is up. The clock keeps it growing even if the list was lost.
pub(super) fn next_state(last: u32) -> u32 {
    let now = (SystemTime::UNIX_EPOCH + STATE_EPOCH).elapsed().unwrap_or_default();
    last.wrapping_add(2).max(now.as_secs() as u32) | 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_another_machines_address_is_waited_for_and_not_for_ever() {
        const LIMIT: Duration = Duration::from_secs(45);
        for (address, wait) in [([127, 0, 0, 1], Duration::ZERO), ([203, 0, 113, 77], LIMIT)] {
            let began = tokio::time::Instant::now();
            wait_until_own(address.into(), LIMIT).await;
            assert_eq!(began.elapsed().as_secs(), wait.as_secs());
        }
    }
}

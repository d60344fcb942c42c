//! Which server may answer for a bucket.
//!
//! The writer rewrites one object every few seconds, each time on the condition that nobody else
//! has. It answers calls only within [`TERM`] of sending such a write. A standby takes its place once
//! the object has stayed the same for longer than that. Each measures on its own monotonic clock.
//!
//! This keeps a replaced writer from answering out of its cache. The data does not rest on it:
//! SlateDB fences a replaced writer's changes whatever the clocks do.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::clock::WallClock;
use super::layout::Holder;
use super::seat::Seat;

const RENEW_INTERVAL: Duration = Duration::from_secs(4);
const TERM: Duration = Duration::from_secs(9);
/// The second beyond the term covers clocks that run at different speeds.
const EXPIRY: Duration = Duration::from_secs(10);
/// Also the pause after a failure: some services take only one write a second to a key.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The most that one look adds to a silence. A standby that could not look cannot tell whether
/// the writer could write, and must give it time when an outage ends.
const LONGEST_LOOK: Duration = Duration::from_secs(2);
/// Leaves time for a second try within the term.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LEN: u64 = 4096;

#[derive(Clone)]
pub(super) struct LeaseObject {
    pub bucket: Arc<dyn ObjectStore>,
    pub path: Path,
    pub wall: WallClock,
}

#[derive(Clone, PartialEq)]
struct Seen {
    holder: Holder,
    /// `None` if there is no object.
    version: Option<UpdateVersion>,
}

/// When a write was sent.
#[derive(Clone, Copy)]
struct Sent(Instant, SystemTime);

impl LeaseObject {
    /// `None` if the service does not tell in time.
    async fn read(&self, limit: Duration) -> Option<Seen> {
        let read = async {
            let found = match self.bucket.get(&self.path).await {
                Err(Error::NotFound { .. }) => {
                    return Some(Seen { holder: Holder::default(), version: None });
                }
                found => found.ok()?,
            };
            let (e_tag, version) = (found.meta.e_tag.clone(), found.meta.version.clone());
            let holder = match found.meta.size {
                ..=MAX_LEN => Holder::decode(&found.bytes().await.ok()?),
                _ => None,
            };
            let holder = holder.unwrap_or(Holder::UNKNOWN);
            Some(Seen { holder, version: Some(UpdateVersion { e_tag, version }) })
        };
        timeout(limit, read).await.ok()?
    }

    /// Puts `holder` in place of `old`. `None` if it did not, or may not have.
    async fn write(&self, old: &Seen, holder: Holder, limit: Duration) -> Option<(Seen, Sent)> {
        // Services make the version from the contents, which must therefore never repeat.
        let holder = Holder { count: old.holder.count.wrapping_add(1), ..holder };
        let mode = old.version.clone().map_or(PutMode::Create, PutMode::Update);
        let sent = Sent(Instant::now(), (self.wall)());
        let put = self.bucket.put_opts(&self.path, holder.encode().into(), mode.into());
        let version = timeout(limit, put).await.ok()?.ok()?.into();
        Some((Seen { holder, version: Some(version) }, sent))
    }
}

/// A server that wants the lease.
pub(super) struct Candidate {
    object: LeaseObject,
    run: u128,
    /// Whether it has yet to tell a healthy writer to go.
    must_claim: bool,
    last: Option<(Seen, Instant)>,
    silence: Duration,
}

/// The lease, before anything renews it.
pub(super) struct Won(Seen, Sent);

impl Candidate {
    /// `run` is random.
    pub fn new(object: LeaseObject, run: u128, is_forced: bool) -> Self {
        Self { object, run, must_claim: is_forced, last: None, silence: Duration::ZERO }
    }

    /// Looks once, and takes the lease if nobody can be answering under it. No other living process
    /// has the same `seat`.
    pub async fn look(&mut self, seat: Option<u128>) -> Option<Won> {
        let seen = self.object.read(TERM).await?;
        let now = Instant::now();
        self.silence = match self.last.replace((seen.clone(), now)) {
            Some((last, then)) if last == seen => self.silence + LONGEST_LOOK.min(now - then),
            _ => Duration::ZERO,
        };
        let own = Holder { run: Some(self.run), seat, replaces: None, count: 0 };
        let holder = seen.holder;
        self.must_claim &= holder.run != own.run;
        if is_vacant(holder, own, self.silence) {
            return self.object.write(&seen, own, TERM).await.map(|(seen, sent)| Won(seen, sent));
        }
        if self.must_claim {
            let claim = Holder { replaces: holder.replaces.or(holder.run), ..own };
            self.must_claim = self.object.write(&seen, claim, TERM).await.is_none();
        }
        None
    }

    pub fn hold(
        self,
        Won(seen, sent): Won,
        turn: OwnedMutexGuard<()>,
        seat: Option<Arc<Seat>>,
    ) -> Lease {
        let (renewed, lost, released) =
            (watch::Sender::new(sent), Default::default(), Default::default());
        let lease = Lease {
            object: self.object,
            run: self.run,
            renewed,
            lost,
            released,
            turn: Some(turn).into(),
            seat: seat.into(),
        };
        let (renewing, lost) =
            (renew(lease.object.clone(), seen, lease.renewed.clone()), lease.lost.clone());
        tokio::spawn(lease.released.clone().run_until_cancelled_owned(async move {
            renewing.await;
            lost.cancel();
        }));
        lease
    }
}

fn is_vacant(holder: Holder, own: Holder, silence: Duration) -> bool {
    let is_own = holder.run == own.run || (own.seat.is_some() && holder.seat == own.seat);
    match (holder.run, holder.replaces) {
        (None, _) => true,
        (_, None) => is_own || silence >= EXPIRY,
        _ if is_own => silence >= EXPIRY,
        // The server that made the claim goes first.
        _ => silence >= EXPIRY + 2 * LOOK_INTERVAL,
    }
}

/// Returns when another server has the lease, or has claimed it.
async fn renew(object: LeaseObject, mut seen: Seen, renewed: watch::Sender<Sent>) {
    let (own, mut limit) = (seen.holder, FIRST_TIMEOUT);
    loop {
        let Sent(last, _) = *renewed.borrow();
        sleep_until(last + RENEW_INTERVAL).await;
        if let Some((written, sent)) = object.write(&seen, own, limit).await {
            renewed.send_replace(sent);
            (seen, limit) = (written, FIRST_TIMEOUT);
            continue;
        }
        match object.read(limit).await {
            Some(found) if found.version.is_some() && found.holder.run != own.run => return,
            Some(found) => seen = found,
            None => {
                tracing::warn!("cannot renew the lease on the bucket; calls wait until it works")
            }
        }
        limit = TERM.min(2 * limit);
        sleep(LOOK_INTERVAL).await;
    }
}

/// Dropping it stops the renewals.
pub(super) struct Lease {
    object: LeaseObject,
    run: u128,
    renewed: watch::Sender<Sent>,
    pub lost: CancellationToken,
    released: CancellationToken,
    /// Keeps this process from taking the lease a second time.
    turn: Mutex<Option<OwnedMutexGuard<()>>>,
    /// Whoever gets the seat that the lease names takes this server for dead.
    seat: Mutex<Option<Arc<Seat>>>,
}

impl Lease {
    /// Whether no other server can have begun to answer.
    pub fn is_valid(&self) -> bool {
        let Sent(instant, date) = *self.renewed.borrow();
        // The monotonic clock stands still while the machine is suspended. A jump of the other one
        // only makes calls wait for the next renewal.
        let by_date = (self.object.wall)().duration_since(date).unwrap_or_default();
        instant.elapsed().max(by_date) < TERM
    }

    pub async fn valid(&self) {
        if !self.is_valid() {
            let mut renewed = self.renewed.subscribe();
            while !self.is_valid() && renewed.changed().await.is_ok() {}
        }
    }

    /// Spares the next writer the wait, if the service allows. No call may be answered any more.
    pub async fn release(&self) {
        self.released.cancel();
        let give_way = async {
            while self.give_way().await.is_none() {
                sleep(LOOK_INTERVAL).await;
            }
        };
        let _ = timeout(FIRST_TIMEOUT, give_way).await;
        self.seat.lock().take();
        self.turn.lock().take();
    }

    async fn give_way(&self) -> Option<()> {
        let seen = self.object.read(TERM).await?;
        let next = match seen.holder {
            Holder { run, .. } if run == Some(self.run) => Holder::default(),
            claim if claim.replaces == Some(self.run) => Holder { replaces: None, ..claim },
            _ => return Some(()),
        };
        self.object.write(&seen, next, TERM).await.map(drop)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.released.cancel();
    }
}

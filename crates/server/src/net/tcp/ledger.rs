//! Who holds the connections' memory, and who gets more: dynamic thresholds, in three tiers.
//!
//! The more that an export, an address within it and a connection hold, the more memory must be
//! free for them to grow. So the largest holders stop first, and a newcomer finds room.
//!
//! - All grants together stay within the total.
//! - Each [`Pace`] is a tier. A tier and those below it stop at a lower threshold than the next, so
//!   no crowd of slow clients keeps out an untried one, and no untried crowd a quick one.
//! - A tier's threshold ignores the tiers above it, so quick clients do not starve slow ones.
//! - The last quarter goes only to exports that hold little, so stuck exports cannot take it.
//! - What a tier frees goes at once to the requests that then fit, in that tier or above.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::task::Waker;
use std::time::Duration;

use foldhash::HashMap;
use lru::LruCache;
use tokio::time::Instant;

use super::pace::Pace;
use crate::rpc::ExportKey;

/// Calls that are about no export share as if they had one of their own.
pub(super) type Export = Option<ExportKey>;

/// Each tier's part of any threshold, in eighths.
const EIGHTHS: [usize; 3] = [5, 7, 8];

/// As many as there may be connections, by default.
const SLOW_ADDRESSES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Charge {
    pub export: Export,
    pub address: IpAddr,
    pub tier: Pace,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub charge: Charge,
    /// What the connection already holds for that export. With none, it starves while it waits.
    pub own: usize,
}

/// A request's place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The task is woken when its turn has come, and must then ask again.
    Wait,
    /// The export has its share, and gives none of it back.
    Stuck,
}

/// The bytes in each tier.
#[derive(Clone, Copy, Default)]
struct Held([usize; 3]);

impl Held {
    fn up_to(self, tier: Pace) -> usize {
        self.0[..=tier as usize].iter().sum()
    }

    fn sum(self) -> usize {
        self.up_to(Pace::Quick)
    }

    fn at_or_above(self, tier: Pace) -> usize {
        self.0[tier as usize..].iter().sum()
    }
}

/// What each key holds. One that holds nothing has no entry.
struct Holders<K>(HashMap<K, Held>);

impl<K: Copy + Eq + Hash> Holders<K> {
    fn of(&self, key: K) -> Held {
        self.0.get(&key).copied().unwrap_or_default()
    }

    fn change(&mut self, key: K, change: impl Fn(&mut Held)) -> Held {
        let held = self.0.entry(key).or_default();
        change(held);
        let held = *held;
        if held.sum() == 0 {
            self.0.remove(&key);
        }
        held
    }
}

pub(super) struct Ledger {
    total: usize,
    /// An export whose memory has stood still for this long is not worth waiting for.
    stuck_after: Duration,
    /// How many exports are served.
    pub exports: usize,
    all: Held,
    by_export: Holders<Export>,
    by_client: Holders<(Export, IpAddr)>,
    /// For each export that holds memory above the slow tier, when that last changed.
    changed: HashMap<Export, Instant>,
    /// One request at most for each connection, by tier.
    waiting: [BTreeMap<Ticket, (Request, Waker)>; 3],
    /// How many of those have no memory of their own.
    starving: [usize; 3],
    /// Charged, and yet to be collected.
    granted: HashMap<Ticket, Charge>,
    /// Those whose last client to be tried was slow. One that is closed comes back as untried.
    slow_addresses: LruCache<IpAddr, ()>,
    tickets: u64,
    is_turn_of_newest: bool,
}

impl Ledger {
    pub fn new(total: usize, stuck_after: Duration) -> Self {
        Self {
            total,
            stuck_after,
            exports: 1,
            all: Held::default(),
            by_export: Holders(HashMap::default()),
            by_client: Holders(HashMap::default()),
            changed: HashMap::default(),
            waiting: Default::default(),
            starving: [0; 3],
            granted: HashMap::default(),
            slow_addresses: LruCache::sparse(SLOW_ADDRESSES),
            tickets: 0,
            is_turn_of_newest: false,
        }
    }

    pub fn used(&self) -> usize {
        self.all.sum()
    }

    /// How many connections of this pace or a better one wait with no memory at all.
    pub fn starving_from(&self, pace: Pace) -> usize {
        self.starving[pace as usize..].iter().sum()
    }

    /// Returns what is now charged, which may be more than was asked for. While the request waits
    /// it has a `ticket`, with which it may be changed without losing its place.
    pub fn ask(
        &mut self,
        ticket: &mut Option<Ticket>,
        request: Request,
        waker: &Waker,
        now: Instant,
    ) -> Result<Charge, Refusal> {
        let (wanted, place) = (request.charge, ticket.take());
        if wanted.tier == Pace::Quick {
            self.slow_addresses.pop(&wanted.address);
        }
        match place.and_then(|place| self.leave_queue(place)) {
            Some(got) if got.export == wanted.export && got.bytes >= wanted.bytes => {
                return Ok(got);
            }
            Some(too_little) => self.replace(&[too_little], &[], now),
            None => {}
        }
        if self.fits(&request) {
            self.add(wanted, now);
            return Ok(wanted);
        }
        if wanted.tier > Pace::Slow && self.is_stuck(wanted.export, now) {
            return Err(Refusal::Stuck);
        }
        self.tickets += 1;
        let place = *ticket.insert(place.unwrap_or(Ticket(self.tickets)));
        self.waiting[wanted.tier as usize].insert(place, (request, waker.clone()));
        self.starving[wanted.tier as usize] += usize::from(request.own == 0);
        Err(Refusal::Wait)
    }

    pub fn withdraw(&mut self, ticket: Ticket, now: Instant) {
        if let Some(granted) = self.leave_queue(ticket) {
            self.replace(&[granted], &[], now);
        }
    }

    /// Records what a connection holds now, whether or not that fits, and passes on what it frees.
    pub fn replace(&mut self, old: &[Charge], new: &[Charge], now: Instant) {
        let was_nearly_full = self.used() >= self.most_for_export();
        new.iter().filter(|it| !old.contains(it)).for_each(|&charge| self.add(charge, now));
        old.iter().filter(|it| !new.contains(it)).for_each(|&charge| self.remove(charge, now));
        // Otherwise a crowd of slow clients would be searched for each call of a quick one.
        let lowest = old.iter().map(|charge| charge.tier).min().unwrap_or(Pace::Quick);
        self.grant_waiting(if was_nearly_full { Pace::Slow } else { lowest }, now);
    }

    /// Notes that a holder is slow. Returns whether the slow tier has room for it. It comes before
    /// new requests, or a slow client could be closed at each attempt and never get its turn.
    pub fn demote(&mut self, charge: Charge) -> bool {
        self.slow_addresses.put(charge.address, ());
        let threshold = part(self.shared(), Pace::Slow) + self.shared() / 32;
        self.load(&Request { charge, own: 0 }) < threshold
    }

    /// Whether a slow holder may bring `charge` in from outside. On top of what its address holds
    /// untried, that could keep out every other address.
    pub fn has_room_to_adopt(&self, charge: Charge) -> bool {
        let charge = Charge { tier: Pace::Untried, ..charge };
        self.load(&Request { charge, own: 0 }) < part(self.shared(), Pace::Untried)
    }

    fn shared(&self) -> usize {
        self.total / 4 * 3
    }

    fn most_for_export(&self) -> usize {
        self.shared() / 4 * 3
    }

    /// What counts against the threshold. Alone, an export reaches two thirds of it, an address
    /// half, and a connection a quarter.
    fn load(&self, request: &Request) -> usize {
        let (export, client) = self.holdings(request.charge);
        self.all.up_to(request.charge.tier) + (export + client) / 2 + 2 * request.own
    }

    fn holdings(&self, Charge { export, address, tier, .. }: Charge) -> (usize, usize) {
        (self.by_export.of(export).up_to(tier), self.by_client.of((export, address)).up_to(tier))
    }

    fn fits(&self, request: &Request) -> bool {
        let Charge { export, address, tier, bytes } = request.charge;
        if self.used() + bytes > self.total || self.all.up_to(tier) >= part(self.total, tier) {
            return false;
        }
        // An export's limits count the tiers above too: a call that hangs moves up with its client.
        let (export, client) = (self.by_export.of(export), self.by_client.of((export, address)));
        if self.used() < self.shared()
            && export.sum() < self.most_for_export()
            && self.load(request) < part(self.shared(), tier)
        {
            return true;
        }
        // Half of the last quarter is left over for exports whose floor is less than a call.
        let floor = self.total / 8 / (self.exports + 1);
        let (export, client) = (export.at_or_above(tier), client.at_or_above(tier));
        export <= bytes / 2 || export + client + bytes <= floor
    }

    fn is_stuck(&self, export: Export, now: Instant) -> bool {
        export.is_some()
            && self.changed.get(&export).is_some_and(|&changed| now - changed >= self.stuck_after)
    }

    fn grant_waiting(&mut self, lowest: Pace, now: Instant) {
        while let Some(ticket) = self.next_in_turn(lowest) {
            let Some((request, waker)) = self.stop_waiting(ticket) else { return };
            self.is_turn_of_newest ^= request.charge.tier == Pace::Untried;
            self.add(request.charge, now);
            self.granted.insert(ticket, request.charge);
            waker.wake();
        }
    }

    /// Of the requests that fit, that of the smallest holder, and then the oldest. Among the
    /// untried, slow addresses come last, and every other turn goes to the newest, which so need
    /// not wait until a whole crowd has been tried.
    fn next_in_turn(&self, lowest: Pace) -> Option<Ticket> {
        let rank = |Ticket(number), request: &Request| {
            let is_untried = request.charge.tier == Pace::Untried;
            let is_suspect = is_untried && self.slow_addresses.contains(&request.charge.address);
            let order = if is_untried && self.is_turn_of_newest { !number } else { number };
            (is_suspect, self.holdings(request.charge), request.own, order)
        };
        let first_of = |queue: &BTreeMap<Ticket, (Request, Waker)>| {
            let fitting = queue.iter().filter(|(_, (request, _))| self.fits(request));
            let first = fitting.min_by_key(|&(&ticket, (request, _))| rank(ticket, request));
            first.map(|(&ticket, _)| ticket)
        };
        self.waiting[lowest as usize..].iter().filter_map(first_of).min()
    }

    /// Returns what the ticket has been granted, if anything.
    fn leave_queue(&mut self, ticket: Ticket) -> Option<Charge> {
        self.stop_waiting(ticket);
        self.granted.remove(&ticket)
    }

    fn stop_waiting(&mut self, ticket: Ticket) -> Option<(Request, Waker)> {
        let (request, waker) = self.waiting.iter_mut().find_map(|queue| queue.remove(&ticket))?;
        self.starving[request.charge.tier as usize] -= usize::from(request.own == 0);
        Some((request, waker))
    }

    fn add(&mut self, charge: Charge, now: Instant) {
        self.change(charge, now, |held| held.0[charge.tier as usize] += charge.bytes);
    }

    fn remove(&mut self, charge: Charge, now: Instant) {
        self.change(charge, now, |held| held.0[charge.tier as usize] -= charge.bytes);
    }

    fn change(&mut self, charge: Charge, now: Instant, change: impl Fn(&mut Held)) {
        change(&mut self.all);
        self.by_client.change((charge.export, charge.address), &change);
        let of_export = self.by_export.change(charge.export, &change);
        if of_export.at_or_above(Pace::Untried) == 0 {
            self.changed.remove(&charge.export);
        } else if charge.tier > Pace::Slow {
            self.changed.insert(charge.export, now);
        }
    }
}

fn part(threshold: usize, tier: Pace) -> usize {
    threshold / 8 * EIGHTHS[tier as usize]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::schedule::tests::seeded;

    const MIB: usize = 1 << 20;
    const TIERS: [Pace; 3] = [Pace::Slow, Pace::Untried, Pace::Quick];

    fn request(export: Export, host: u8, tier: Pace, bytes: usize) -> Request {
        Request {
            charge: Charge { export, address: [192, 0, 2, host].into(), tier, bytes },
            own: 0,
        }
    }

    /// Asks until it must wait, and returns its ticket.
    fn fill(ledger: &mut Ledger, request: Request, now: Instant) -> Option<Ticket> {
        let mut ticket = None;
        while ledger.ask(&mut ticket, request, Waker::noop(), now).is_ok() {}
        ticket
    }

    #[test]
    fn what_is_freed_goes_to_the_address_that_holds_least() {
        let (mut ledger, now) = (Ledger::new(64 * MIB, Duration::MAX), Instant::now());
        let requests = [1, 2, 3].map(|host| request(None, host, Pace::Quick, MIB));
        let mut tickets = requests.map(|request| fill(&mut ledger, request, now));
        ledger.replace(&[Charge { bytes: MIB, ..requests[0].charge }], &[], now);
        let is_granted =
            |ticket: &mut Option<Ticket>| ledger.granted.contains_key(&ticket.unwrap());
        assert_eq!(tickets.each_mut().map(is_granted), [false, false, true]);
    }

    #[test]
    fn quick_clients_leave_room_for_slow_ones() {
        let (mut ledger, now) = (Ledger::new(64 * MIB, Duration::MAX), Instant::now());
        for host in 0..100 {
            fill(&mut ledger, request(None, host, Pace::Quick, MIB), now);
        }
        let before = ledger.used();
        fill(&mut ledger, request(None, 1, Pace::Slow, MIB), now);
        assert_eq!((before, ledger.used()), (32 * MIB, 36 * MIB));
        // What the quick ones then free goes to the slow one, though they have waited longer.
        ledger.replace(&[request(None, 0, Pace::Quick, MIB).charge], &[], now);
        assert_eq!(Vec::from_iter(ledger.granted.values().map(|it| it.tier)), [Pace::Slow]);
    }

    #[test]
    fn hung_calls_that_move_up_a_tier_make_no_room_for_more() {
        let (mut ledger, now) = (Ledger::new(64 * MIB, Duration::MAX), Instant::now());
        let untried = request(Some(ExportKey::unique()), 1, Pace::Untried, MIB);
        while let Ok(charge) = ledger.ask(&mut None, untried, Waker::noop(), now) {
            ledger.replace(&[charge], &[Charge { tier: Pace::Quick, ..charge }], now);
        }
        assert_eq!(ledger.used(), 36 * MIB);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_total_holds_and_what_is_freed_is_passed_on(
            steps in prop::collection::vec((0..40usize, 0..3usize, 0..4u8, 0..3usize, 1..=MIB), 1..300),
        ) {
            let (mut ledger, now) = (Ledger::new(8 * MIB, Duration::MAX), Instant::now());
            let exports = [None, Some(ExportKey::unique()), Some(ExportKey::unique())];
            let mut connections = [(None, None); 40];
            for (index, export, host, tier, bytes) in steps {
                let (ticket, held) = &mut connections[index];
                if let Some(held) = held.take() {
                    ledger.replace(&[held], &[], now);
                    prop_assert_eq!(ledger.next_in_turn(held.tier), None);
                } else {
                    let request = request(exports[export], host, TIERS[tier], bytes);
                    *held = ledger.ask(ticket, request, Waker::noop(), now).ok();
                }
                prop_assert!(ledger.used() <= 8 * MIB);
            }
            for (ticket, held) in connections {
                ticket.into_iter().for_each(|ticket| ledger.withdraw(ticket, now));
                ledger.replace(held.as_slice(), &[], now);
            }
            prop_assert_eq!((ledger.used(), ledger.starving_from(Pace::Slow)), (0, 0));
            prop_assert!(ledger.by_client.0.is_empty() && ledger.changed.is_empty());
        }
    }
}

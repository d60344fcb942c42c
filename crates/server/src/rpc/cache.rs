//! The server's use of the duplicate request cache: which calls go in which table, under what key.
//!
//! An entry holds a procedure's results and no RPC header, so each resend gets a header of its own.

use std::hash::BuildHasher;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use pacenfs_drc::{Begin, Cache, Config, Fingerprint, Fingerprinter, Guard};
use thread_local::ThreadLocal;

use super::header::CallHeader;
use super::peer::Peer;
use super::program::{Access, Class, Plan};
use super::reply::{Fault, Results};
use crate::metrics::DrcStats;

/// The largest results of a change (RENAME and CREATE) and of a WRITE.
const LARGEST_CHANGE: usize = 256;
const LARGEST_WRITE: usize = 136;
/// More than are usually queued or running at once, and small enough to stay in the processor's cache.
const RUNNING_ENTRIES: usize = 16_384;
const UNPROVEN_ENTRIES: usize = 4096;
/// Arguments longer than this are mostly file data, which takes the faster checksum.
const LARGEST_PLAIN_ARGUMENTS: usize = 1024;
/// WRITE's handle, offset, count, stability and length.
const WRITE_ARGUMENTS_HEAD: usize = 56;
/// A fault is kept as one byte, its place here. Results are whole words, so none looks like that.
const FAULTS: [Fault; 6] = [
    Fault::GarbageArguments,
    Fault::ProcedureUnavailable,
    Fault::SystemError,
    Fault::TooWeak,
    Fault::ProgramUnavailable,
    Fault::Unanswered,
];
/// The bits of a fingerprint that pick its bucket. They come from a hash of a few of the message's
/// bytes, so that the bucket can be fetched while the rest is hashed. The other 104 cover it all.
const PLACE: u128 = !0 << 104;
/// About one call in this many looks whether its table has filled.
const FILL_CHECK_EVERY: u128 = 4096;

/// What calls have in common if they differ only in their source ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Likeness(pub u128);

impl Likeness {
    pub(super) fn of(call: Fingerprint, peer: &Peer) -> Self {
        Self(u128::from(call) & !PLACE ^ u128::from(peer.resend_port()))
    }
}

pub(super) struct ReplyCache {
    fingerprinter: Fingerprinter,
    placer: foldhash::quality::RandomState,
    tables: Option<Tables>,
}

struct Tables {
    changes: Arc<Cache>,
    /// Apart, so that a stream of writes cannot evict a REMOVE.
    writes: Arc<Cache>,
    /// Lock calls in clear, which anyone may send where a rule names a certificate.
    unproven: Arc<Cache>,
    /// Calls that are safe to repeat: kept only while they wait, to merge their copies.
    others: Arc<Cache>,
    /// The new calls of that kind, most of which never wait.
    new_others: ThreadLocal<AtomicU64>,
    /// Whether `changes` and `writes` have been given huge pages.
    have_filled: [AtomicBool; 2],
}

pub(super) enum Seen {
    New(Entry),
    Running,
    Done(Result<Results, Fault>),
    Full,
}

/// A running call's place in the cache.
pub(super) struct Entry {
    guard: Option<Guard<Arc<Cache>>>,
    keeps_reply: bool,
    /// An earlier copy may have taken effect, and its client has had no reply.
    pub may_have_run: bool,
}

impl Entry {
    pub fn keeps_reply(&self) -> bool {
        self.keeps_reply
    }
}

/// A copy that is dropped before it runs leaves the doubt to the next.
impl Drop for Entry {
    fn drop(&mut self) {
        if self.may_have_run
            && let Some(guard) = self.guard.take()
        {
            guard.complete(&[Fault::Unanswered as u8], now());
        }
    }
}

impl ReplyCache {
    pub fn new(entries: usize) -> io::Result<Self> {
        let mut key = [0; 16];
        getrandom::fill(&mut key)?;
        let table = |entries, max_reply| {
            Arc::new(Cache::new(Config::new(entries).with_max_reply(max_reply)))
        };
        let tables = (entries > 0).then(|| Tables {
            changes: table(entries, LARGEST_CHANGE),
            writes: table(entries / 2, LARGEST_WRITE),
            unproven: table(entries.min(UNPROVEN_ENTRIES), LARGEST_CHANGE),
            others: table(RUNNING_ENTRIES, 0),
            new_others: ThreadLocal::new(),
            have_filled: Default::default(),
        });
        let (fingerprinter, placer) = (Fingerprinter::new(key), Default::default());
        Ok(Self { fingerprinter, placer, tables })
    }

    /// Calls that differ in `standing`, or in their account, are different calls.
    pub fn fingerprint(
        &self,
        peer: &Peer,
        standing: bool,
        plan: &Plan,
        call: &CallHeader,
        message: &[u8],
    ) -> Fingerprint {
        let place = self.place(peer, call.xid.0, message);
        if let (Class::Write | Class::StableWrite, Some(tables)) = (plan.class, &self.tables) {
            tables.writes.prefetch_bucket(place.into());
        }
        let address = match peer.remote.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let sender = u32::from(peer.proof.is_some()) << 2
            | (peer.protocol as u32) << 1
            | u32::from(standing);
        let words = [
            sender,
            call.xid.0,
            call.target.program,
            call.target.version << 16 | call.target.procedure,
        ];
        let mut key = [0; 32];
        key[..16].copy_from_slice(&address.octets());
        key[16..].copy_from_slice(words.map(u32::to_ne_bytes).as_flattened());

        let arguments = call.arguments(message);
        let is_bulky = arguments.len() > LARGEST_PLAIN_ARGUMENTS;
        let (head, bulk) =
            arguments.split_at(if is_bulky { WRITE_ARGUMENTS_HEAD } else { arguments.len() });
        let (identity, fingerprinter) = (call.identity(message), &self.fingerprinter);
        let of = |parts: &[&[u8]]| fingerprinter.fingerprint(parts, bulk);
        let whole = match (&peer.proof, plan.account) {
            (Some(proof), _) => of(&[&key, &proof.key, identity, head]),
            (None, Some(uid)) => of(&[&key, &uid.to_ne_bytes(), identity, head]),
            (None, None) => of(&[&key, identity, head]),
        };
        (place | u128::from(whole) & !PLACE ^ u128::from(peer.resend_port())).into()
    }

    /// From the xid, and from the end for clients that use one xid again. No resend changes either.
    fn place(&self, peer: &Peer, xid: u32, message: &[u8]) -> u128 {
        let end = message.last_chunk().copied().map(u128::from_ne_bytes);
        let sender = (peer.remote.ip().to_canonical(), peer.resend_port());
        u128::from(self.placer.hash_one((sender, xid, end))) << u64::BITS & PLACE
    }

    pub fn begin(&self, class: Class, access: &Access, call: Fingerprint) -> Seen {
        let unlisted = Entry { guard: None, keeps_reply: false, may_have_run: false };
        let Some(tables) = &self.tables else { return Seen::New(unlisted) };
        let table = match class {
            Class::Change if matches!(access, Access::Open) => &tables.unproven,
            Class::Change => &tables.changes,
            Class::Write | Class::StableWrite => &tables.writes,
            Class::Query | Class::Read | Class::Commit => {
                return if tables.has_waiting(call) { Seen::Running } else { Seen::New(unlisted) };
            }
        };
        match Cache::begin_with(Arc::clone(table), call, now()) {
            Begin::New(guard) => {
                if u128::from(call).is_multiple_of(FILL_CHECK_EVERY) {
                    self.check_fill(tables);
                }
                Seen::New(Entry { guard: Some(guard), keeps_reply: true, may_have_run: false })
            }
            Begin::Running => Seen::Running,
            Begin::Done(kept) => match served(&kept) {
                Err(Fault::Unanswered) => self.begin_again(table, call),
                served => Seen::Done(served),
            },
            // Each table is sized for its largest reply. Were one larger, it still must not run again.
            Begin::TooLarge | Begin::Full => Seen::Full,
        }
    }

    #[cold]
    fn begin_again(&self, table: &Arc<Cache>, call: Fingerprint) -> Seen {
        let now = now();
        match table.remove(call, now).map(|kept| served(&kept)) {
            Some(Err(Fault::Unanswered)) => match Cache::begin_with(Arc::clone(table), call, now) {
                Begin::New(guard) => {
                    Seen::New(Entry { guard: Some(guard), keeps_reply: true, may_have_run: true })
                }
                _ => Seen::Full,
            },
            // Another copy was quicker.
            Some(served) => Seen::Done(served),
            None => Seen::Full,
        }
    }

    /// Lists a call that is safe to repeat, now that there is time for copies to come. It runs even
    /// if the table has no room.
    pub fn note_waiting(&self, entry: &mut Entry, call: Fingerprint) {
        if entry.guard.is_none()
            && let Some(tables) = &self.tables
            && let Begin::New(guard) =
                Cache::begin_with(Arc::clone(&tables.others), call, Duration::ZERO)
        {
            entry.guard = Some(guard);
        }
    }

    /// Gives huge pages to a table that has begun to evict. By then it is mostly resident anyway.
    #[cold]
    fn check_fill(&self, tables: &Tables) {
        for (table, has_filled) in [&tables.changes, &tables.writes].iter().zip(&tables.have_filled)
        {
            if !has_filled.load(Relaxed)
                && table.stats().evictions > 0
                && !has_filled.swap(true, Relaxed)
            {
                let table = Arc::clone(table);
                let advise = move || table.addresses().for_each(pacenfs_os::use_huge_pages);
                std::thread::Builder::new().name("pacenfs-pages".into()).spawn(advise).ok();
            }
        }
    }

    /// Forgets a finished call, and returns what it got.
    pub fn remove(&self, call: Fingerprint) -> Option<Result<Results, Fault>> {
        let Tables { changes, writes, unproven, .. } = self.tables.as_ref()?;
        let (mut tables, now) = ([changes, writes, unproven].into_iter(), now());
        tables.find_map(|table| table.remove(call, now)).map(|kept| served(&kept))
    }

    pub fn is_running(&self, call: Fingerprint) -> bool {
        self.tables.as_ref().is_some_and(|Tables { changes, writes, unproven, others, .. }| {
            [changes, writes, unproven, others].into_iter().any(|table| table.is_running(call))
        })
    }

    pub fn finish(&self, entry: &mut Entry, served: &Result<Results, Fault>) {
        let Some(guard) = entry.guard.take().filter(|_| entry.keeps_reply) else { return };
        match served {
            Ok(results) if results.asks_for_retry => {}
            Ok(results) => guard.complete(results.body(), now()),
            Err(fault) => guard.complete(&[*fault as u8], now()),
        }
    }

    pub fn stats(&self) -> DrcStats {
        let Some(tables) = &self.tables else { return DrcStats::default() };
        let mut others = tables.others.stats();
        others.misses = tables.new_others.iter().map(|count| count.load(Relaxed)).sum();
        DrcStats { changes: tables.changes.stats(), writes: tables.writes.stats(), others }
    }
}

impl Tables {
    /// Whether `call` is a copy of one in `others`. Either way it is counted.
    fn has_waiting(&self, call: Fingerprint) -> bool {
        // Each guard holds the table, so an empty one need not be read.
        let is_copy = Arc::strong_count(&self.others) > 1
            && self.others.is_running(call)
            && matches!(self.others.begin(call, Duration::ZERO), Begin::Running);
        if !is_copy {
            let count = self.new_others.get_or_default();
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
        is_copy
    }
}

fn now() -> Duration {
    Duration::from_millis(pacenfs_os::coarse_milliseconds())
}

fn served(kept: &[u8]) -> Result<Results, Fault> {
    match *kept {
        [fault] => Err(FAULTS[usize::from(fault)]),
        _ => Ok(Results::from_body(kept)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed() -> Access {
        Access::Allowed(crate::export::Share::default())
    }

    #[test]
    fn a_resent_change_gets_the_body_or_the_fault_that_the_first_got() {
        let cache = ReplyCache::new(1024).unwrap();
        let bodies = [&[][..], &[7; 4], &[7; LARGEST_CHANGE]].map(Ok);
        let faults = FAULTS.into_iter().filter(|fault| *fault != Fault::Unanswered).map(Err);
        for (number, first) in bodies.into_iter().chain(faults).enumerate() {
            let call = cache.fingerprinter.fingerprint(&[&number.to_ne_bytes()], &[]);
            let Seen::New(mut entry) = cache.begin(Class::Change, &allowed(), call) else {
                panic!("not new")
            };
            cache.finish(&mut entry, &first.map(Results::from_body));
            let Seen::Done(again) = cache.begin(Class::Change, &allowed(), call) else {
                panic!("not kept")
            };
            assert_eq!(again.as_ref().map(Results::body).map_err(|fault| *fault), first);
        }
    }

    #[test]
    fn a_change_that_got_no_answer_stays_in_doubt_until_a_copy_has_run() {
        let cache = ReplyCache::new(16).unwrap();
        let call = cache.fingerprinter.fingerprint(&[b"mkdir"], &[]);
        let begin = || match cache.begin(Class::Change, &allowed(), call) {
            Seen::New(entry) => Some(entry),
            _ => None,
        };
        cache.finish(&mut begin().unwrap(), &Err(Fault::Unanswered));
        assert_eq!([(); 2].map(|()| begin().unwrap().may_have_run), [true; 2]);
        cache.finish(&mut begin().unwrap(), &Ok(Results::from_body(&[])));
        assert!(begin().is_none());
    }

    #[test]
    fn a_read_is_merged_only_while_it_waits_and_counts_once() {
        let cache = ReplyCache::new(16).unwrap();
        let call = cache.fingerprinter.fingerprint(&[b"read"], &[]);
        let Seen::New(mut entry) = cache.begin(Class::Read, &allowed(), call) else {
            panic!("not new")
        };
        assert!(!cache.is_running(call));
        (0..2).for_each(|_| cache.note_waiting(&mut entry, call));
        assert!(matches!(cache.begin(Class::Read, &allowed(), call), Seen::Running));
        cache.finish(&mut entry, &Ok(Results::from_body(&[])));
        assert!(matches!(cache.begin(Class::Read, &allowed(), call), Seen::New(_)));
        let others = cache.stats().others;
        assert_eq!((others.misses, others.merges, others.hits), (2, 1, 0));
    }

    #[test]
    fn a_full_table_holds_back_only_calls_that_must_not_run_twice() {
        let replies = ReplyCache::new(16).unwrap();
        let waiting = |class| {
            let call =
                |number: usize| replies.fingerprinter.fingerprint(&[&number.to_ne_bytes()], &[]);
            let begin = |call| {
                let mut seen = replies.begin(class, &allowed(), call);
                if let Seen::New(entry) = &mut seen {
                    replies.note_waiting(entry, call);
                }
                seen
            };
            let seen: Vec<_> = (0..2 * RUNNING_ENTRIES).map(call).map(begin).collect();
            seen.iter().filter(|seen| !matches!(seen, Seen::New(_))).count()
        };
        assert_eq!(waiting(Class::Read), 0);
        assert_eq!(waiting(Class::Change), 2 * RUNNING_ENTRIES - 16);
    }
}

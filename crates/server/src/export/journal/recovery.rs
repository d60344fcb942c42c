//! What a server learns from the entries that earlier ones left. It does no I/O.
//!
//! A call's last record says what became of it. But a missing entry may have been a later one. So a
//! reply is always believed, and an intent only if no entry after it is missing.

use foldhash::HashMap;
use pacenfs_drc::journal::Key;
use pacenfs_store::FileId;

use super::record::{CallKey, Event, Millis, NameKeys, Record};

/// The cache's own lifetime for a reply.
pub(super) const LIFETIME: Millis = 360_000;

/// What an earlier server did with a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Past {
    pub made: Option<FileId>,
    /// `None` if it made the change, but died before it had a reply.
    pub results: Option<Box<[u8]>>,
}

/// A call that was in the store when its server died.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Interrupted {
    pub call: CallKey,
    pub names: NameKeys,
    pub intent: Box<[u8]>,
}

#[derive(Default)]
pub(super) struct Recalled {
    calls: HashMap<CallKey, (Millis, Past)>,
    /// The port of each change that was made, and certainly never answered.
    unanswered: HashMap<[u8; 16], u16>,
}

impl Recalled {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Under its own port, or under one from which it could be claimed.
    pub fn has(&self, call: CallKey) -> bool {
        self.calls.contains_key(&call) || self.unanswered.contains_key(&call.hash)
    }

    pub fn insert_unanswered(&mut self, call: CallKey, made: Option<FileId>, now: Millis) {
        self.calls.insert(call, (now, Past { made, results: None }));
        self.unanswered.insert(call.hash, call.port);
    }

    pub fn forget(&mut self, call: CallKey) {
        self.calls.remove(&call);
    }

    /// What became of `call`, under which port, and whether nobody had been told of it.
    ///
    /// If it `may_have_moved`, a change that nobody was told of passes to it from any port. Only
    /// one port ever gets it, so two clients that send the same bytes cannot both succeed.
    pub fn claim(
        &mut self,
        call: CallKey,
        may_have_moved: bool,
        now: Millis,
    ) -> Option<(Past, CallKey, bool)> {
        let unanswered = self.unanswered.get(&call.hash).map(|&port| CallKey { port, ..call });
        let is_known = self.calls.contains_key(&call);
        let from = if is_known { call } else { unanswered.filter(|_| may_have_moved)? };
        let is_untold = unanswered == Some(from);
        if is_untold {
            self.unanswered.remove(&call.hash);
        }
        let (time, past) = self.calls.remove(&from).filter(|(time, _)| now < time + LIFETIME)?;
        self.calls.insert(call, (time, past.clone()));
        Some((past, from, is_untold))
    }
}

/// The bytes that earlier servers left.
pub(super) struct Remains<'a> {
    /// Oldest first.
    pub files: &'a [Vec<u8>],
    pub are_files_whole: bool,
    pub ring: &'a [u8],
}

#[derive(Default)]
pub(super) struct Recovery {
    pub recalled: Recalled,
    pub interrupted: Vec<Interrupted>,
    /// The number of the last entry, which is one higher if some may be missing at the end.
    pub sequence: u64,
    pub now: Millis,
    /// The time of the last record about a call.
    pub last_call: Option<Millis>,
    /// The entries that only the ring has.
    pub unwritten: Vec<u8>,
}

pub(super) fn recover(key: &Key, remains: &Remains<'_>, boot: u64) -> Recovery {
    let mut entries: Vec<_> = remains.files.iter().flat_map(|file| key.entries(file)).collect();
    let last_in_files = entries.iter().map(|entry| entry.sequence).max();
    let mut in_ring: Vec<_> = key.entries(remains.ring).collect();
    in_ring.sort_by_key(|entry| entry.sequence);
    let last_in_ring = in_ring.last().map(|entry| entry.sequence);
    let mut recovery = Recovery::default();
    for entry in in_ring.iter().filter(|entry| Some(entry.sequence) > last_in_files) {
        recovery.unwritten.extend(&remains.ring[entry.span.clone()]);
    }
    entries.extend(in_ring);
    entries.sort_by_key(|entry| entry.sequence);
    entries.dedup_by_key(|entry| entry.sequence);

    // Each call's last record with its number, and the number from which none is missing.
    let (mut latest, mut whole_from) = (HashMap::default(), 0);
    for entry in entries {
        let Ok((record, needs_ring)) = Record::decode(entry.body) else { continue };
        if entry.sequence != recovery.sequence + 1 {
            whole_from = entry.sequence;
        }
        (recovery.sequence, recovery.now) = (entry.sequence, recovery.now.max(record.time));
        if record.event != Event::Tick {
            recovery.last_call = Some(recovery.now);
            latest.insert(record.call, (entry.sequence, record, needs_ring));
        }
    }

    let mut may_lack_end = false;
    for (call, (sequence, record, needs_ring)) in latest {
        let Record { time, only_in_boot, event, .. } = record;
        if only_in_boot.is_some_and(|only| only != boot) || time + LIFETIME <= recovery.now {
            continue;
        }
        let has_end =
            if needs_ring { last_in_ring >= Some(sequence) } else { remains.are_files_whole };
        let is_last_word = has_end && sequence >= whole_from;
        let Recovery { recalled, interrupted, .. } = &mut recovery;
        match event {
            Event::Replied { made, results } => {
                recalled.calls.insert(call, (time, Past { made, results: Some(results.into()) }));
            }
            Event::Applied { made } if is_last_word => recalled.insert_unanswered(call, made, time),
            Event::Applied { made } => {
                may_lack_end |= !has_end;
                recalled.calls.insert(call, (time, Past { made, results: None }));
            }
            Event::Intended { names, intent } if is_last_word => {
                interrupted.push(Interrupted { call, names, intent: intent.into() });
            }
            Event::Intended { .. } => may_lack_end |= !has_end,
            Event::Tick | Event::Withdrawn => {}
        }
    }
    // The gap tells the next server too, whose own ring will look whole.
    recovery.sequence += u64::from(may_lack_end);
    recovery
}

//! Calls that share a line: the WRITEs to a file, and the calls that reach no export.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use pacenfs::AuditEvent;

use super::lines::{self, Note, Total};

/// A sum ends after this long without a call, and at this age in any case.
const IDLE: Duration = Duration::from_secs(2);
const MAX_AGE: Duration = Duration::from_secs(30);
const MAX_FILES: usize = 4096;
/// The most sums in a group. Anyone can forge a stranger's call, so this also bounds their lines.
const MAX_SUMS: usize = 32;
/// Past this many sums, a denied address's further calls are not told apart by their files.
const MAX_DENIED_FILES: usize = 8;

#[derive(Default)]
pub(super) struct Sums {
    /// By path. Those without one share the empty path.
    files: HashMap<OsString, Group>,
    strangers: Option<Group>,
}

struct Group {
    sums: Vec<(AuditEvent, Total)>,
    /// Calls for which there was no room.
    others: u64,
    began: Instant,
    due: Instant,
}

impl Sums {
    /// Appends to `out` the lines that are complete by it.
    pub fn add(&mut self, event: AuditEvent, now: Instant, out: &mut Vec<u8>) {
        if event.export.is_none() || event.result == AuditEvent::DENIED {
            let group = self.strangers.get_or_insert_with(|| Group::new(now));
            group.others += u64::from(group.add(event, now).is_some());
        } else if event.procedure == "WRITE" {
            if self.files.len() == MAX_FILES {
                end(self.files.drain().map(|(_, group)| group), out);
            }
            let path = event.path.clone().unwrap_or_default().into_os_string();
            let group = self.files.entry(path).or_insert_with(|| Group::new(now));
            if let Some(event) = group.add(event, now) {
                end([std::mem::replace(group, Group::new(now))], out);
                group.add(event, now);
            }
        } else {
            // A file's lines keep their order.
            let paths = [&event.path, &event.target].into_iter().flatten();
            end(paths.filter_map(|path| self.files.remove(path.as_os_str())), out);
            lines::event(&event, None, out);
        }
    }

    /// Without `now`, all are due.
    pub fn end_due(&mut self, now: Option<Instant>, out: &mut Vec<u8>) {
        let is_due = |group: &mut Group| now.is_none_or(|now| group.due <= now);
        let files = self.files.extract_if(|_, group| is_due(group)).map(|(_, group)| group);
        end(files.chain(self.strangers.take_if(is_due)), out);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.files.values().chain(&self.strangers).map(|group| group.due).min()
    }
}

impl Group {
    fn new(now: Instant) -> Self {
        Self { sums: Vec::with_capacity(1), others: 0, began: now, due: now }
    }

    /// Gives the event back if there is no room.
    fn add(&mut self, mut event: AuditEvent, now: Instant) -> Option<AuditEvent> {
        let of_sender =
            self.sums.iter().filter(|(first, _)| first.client.ip() == event.client.ip());
        if event.result == AuditEvent::DENIED && of_sender.count() >= MAX_DENIED_FILES {
            (event.path, event.inode, event.target) = (None, None, None);
        }
        self.due = (now + IDLE).min(self.began + MAX_AGE);
        let key = |it: &AuditEvent| (it.client.ip(), it.uid, it.procedure, it.inode, it.result);
        let is_same = |first: &AuditEvent| {
            key(first) == key(&event)
                && (&first.export, &first.path, &first.target)
                    == (&event.export, &event.path, &event.target)
                && (&first.certificate, &first.principal) == (&event.certificate, &event.principal)
        };
        let bytes = (event.procedure == "WRITE").then_some(event.bytes_written.into());
        if let Some((_, total)) = self.sums.iter_mut().find(|(first, _)| is_same(first)) {
            let bytes = total.bytes.zip(bytes).map(|(before, more)| before + more);
            *total = Total { calls: total.calls + 1, bytes, until: event.time };
        } else if self.sums.len() < MAX_SUMS {
            let total = Total { calls: 1, bytes, until: event.time };
            self.sums.push((event, total));
        } else {
            return Some(event);
        }
        None
    }
}

fn end(groups: impl IntoIterator<Item = Group>, out: &mut Vec<u8>) {
    let (mut sums, mut calls) = (Vec::new(), 0);
    for group in groups {
        sums.extend(group.sums);
        calls += group.others;
    }
    sums.sort_by_key(|(first, _)| first.time);
    sums.iter().for_each(|(first, total)| lines::event(first, Some(total), out));
    if calls > 0 {
        lines::note(Note::OtherStrangers { calls }, out);
    }
}

//! A file's locks as its store sees them: on each byte, the strongest that any client has.

use std::ops::Range;
use std::sync::Arc;

use super::table::Ranges;
use crate::store::{ByteRange, Error, FileId, FileLocks, LockKind, Result, Store};

pub(super) struct Mirror {
    store: Arc<dyn Store>,
    id: FileId,
    /// The strongest kind that the store was asked to open the file for.
    opened_for: Option<LockKind>,
    /// `None` also if the store has no other users.
    locks: Option<Box<dyn FileLocks>>,
    held: Ranges,
}

fn bytes(range: &Range<u64>) -> ByteRange {
    ByteRange { start: range.start, end: range.end }
}

impl Mirror {
    pub fn new(store: Arc<dyn Store>, id: FileId) -> Self {
        Self { store, id, opened_for: None, locks: None, held: Ranges::new() }
    }

    /// A lock of one of the store's other users.
    pub async fn blocker(
        &mut self,
        range: &Range<u64>,
        kind: LockKind,
    ) -> Result<Option<(Range<u64>, LockKind)>> {
        self.open(LockKind::Shared).await?;
        let Some(locks) = &self.locks else { return Ok(None) };
        let found = locks.blocker(bytes(range), kind).await?;
        Ok(found.map(|(range, kind)| (range.start..range.end, kind)))
    }

    /// Makes all of `range` at least as strong as `kind`. If that fails, part of it may be.
    pub async fn raise(&mut self, range: &Range<u64>, kind: LockKind) -> Result<bool> {
        self.open(kind).await?;
        let Some(locks) = &self.locks else { return Ok(true) };
        let pieces = match kind {
            LockKind::Exclusive => vec![range.clone()],
            LockKind::Shared => self.held.gaps(range).collect(),
        };
        for piece in pieces {
            if !locks.try_lock(bytes(&piece), kind).await? {
                return Ok(false);
            }
            self.held.insert(piece, kind);
        }
        Ok(true)
    }

    /// Gives up what it has of `range` beyond `needed`.
    pub async fn lower(&mut self, range: &Range<u64>, needed: &Ranges) -> Result<()> {
        let Some(locks) = &self.locks else { return Ok(()) };
        let within = |one: &Range<u64>, other: &Range<u64>| {
            one.start.max(other.start)..one.end.min(other.end)
        };
        let held: Vec<_> =
            self.held.overlapping(range).map(|(held, &kind)| (within(held, range), kind)).collect();
        for (held, kind) in held {
            let weaker: Vec<_> =
                needed.overlapping(&held).filter(|(_, need)| **need < kind).collect();
            for (piece, &need) in weaker {
                let piece = within(piece, &held);
                if locks.try_lock(bytes(&piece), need).await? {
                    self.held.insert(piece, need);
                }
            }
            let unneeded: Vec<_> = needed.gaps(&held).collect();
            for piece in unneeded {
                locks.unlock(bytes(&piece)).await?;
                self.held.remove(piece);
            }
        }
        Ok(())
    }

    /// Shared locks do not exclude each other, so they move to a new owner without a gap.
    async fn open(&mut self, kind: LockKind) -> Result<()> {
        if self.opened_for >= Some(kind) {
            return Ok(());
        }
        let new = self.store.open_locks(self.id, kind).await?;
        if let (Some(old), Some(new)) = (&self.locks, &new) {
            for (range, &kind) in self.held.iter() {
                if !new.try_lock(bytes(range), kind).await? {
                    return Err(Error::Io);
                }
            }
            // Dropping it need not free them at once, and they would be in the new owner's way.
            old.unlock(ByteRange::ALL).await?;
        }
        (self.locks, self.opened_for) = (new, Some(kind));
        Ok(())
    }
}

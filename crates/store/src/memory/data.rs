//! The bytes of a sparse file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::Budget;
use crate::{Bytes, Result};

/// What an extent takes beside its bytes.
const EXTENT_COST: u64 = 128;
/// Appends join an extent up to this size, so that tiny writes do not each pay for one.
const SMALL_EXTENT: usize = 4096;
/// An extent that is overwritten while a reply holds it must be copied. It is copied into pieces
/// of this size, so that the next such write copies little.
const PIECE: usize = 32 << 10;

/// A copy of written bytes, so never a part of a network buffer. Replies share it.
#[derive(Clone)]
struct Extent(Arc<Vec<u8>>);

impl Extent {
    fn new(bytes: &[u8]) -> Self {
        Self(Arc::new(bytes.to_vec()))
    }

    fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

impl AsRef<[u8]> for Extent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Extents that do not overlap, by their offsets. What none covers reads as zeros.
#[derive(Default)]
pub(super) struct Data {
    extents: BTreeMap<u64, Extent>,
    stored: u64,
}

impl Data {
    /// The bytes that are not holes.
    pub(super) fn stored(&self) -> u64 {
        self.stored
    }

    /// What it has taken from the budget.
    pub(super) fn cost(&self) -> u64 {
        self.stored + self.extents.len() as u64 * EXTENT_COST
    }

    /// The bytes from `start` to `end`, uncopied if they lie in one extent.
    pub(super) fn read(&self, start: u64, end: u64) -> Bytes {
        let first = self.extents.range(..=start).next_back();
        if let Some((&at, extent)) = first.filter(|&(at, extent)| at + extent.len() >= end) {
            let wanted = (start - at) as usize..(end - at) as usize;
            return Bytes::from_owner(extent.clone()).slice(wanted);
        }
        let mut bytes = Vec::with_capacity((end - start) as usize);
        for (&at, extent) in self.extents.range(first.map_or(start, |(&at, _)| at)..end) {
            let (from, to) = (at.max(start), (at + extent.len()).min(end));
            if from < to {
                bytes.resize((from - start) as usize, 0);
                bytes.extend_from_slice(&extent.0[(from - at) as usize..(to - at) as usize]);
            }
        }
        bytes.resize((end - start) as usize, 0);
        bytes.into()
    }

    /// Writes a first part of `bytes`, which is not empty, and returns its length.
    pub(super) fn write_some(
        &mut self,
        offset: u64,
        bytes: &[u8],
        budget: &Budget,
    ) -> Result<usize> {
        match self.extents.range_mut(..=offset).next_back() {
            Some((&at, extent)) if offset < at + extent.len() => {
                let is_held = Arc::strong_count(&extent.0) > 1;
                let further_pieces = (extent.0.len() - 1) / PIECE;
                if is_held
                    && further_pieces > 0
                    && budget.take(further_pieces as u64 * EXTENT_COST).is_ok()
                {
                    self.split(at);
                    return self.write_some(offset, bytes, budget);
                }
                let target = &mut Arc::make_mut(&mut extent.0)[(offset - at) as usize..];
                let count = target.len().min(bytes.len());
                target[..count].copy_from_slice(&bytes[..count]);
                Ok(count)
            }
            _ => self.fill_hole(offset, bytes, budget),
        }
    }

    fn split(&mut self, at: u64) {
        let Some(whole) = self.extents.remove(&at) else { return };
        let pieces = whole.0.chunks(PIECE).map(Extent::new);
        self.extents.extend((at..).step_by(PIECE).zip(pieces));
    }

    fn fill_hole(&mut self, offset: u64, bytes: &[u8], budget: &Budget) -> Result<usize> {
        let hole = self.extents.range(offset..).next().map_or(u64::MAX, |(&at, _)| at - offset);
        let bytes = &bytes[..hole.min(bytes.len() as u64) as usize];
        match self.extents.range_mut(..offset).next_back() {
            Some((&at, last))
                if at + last.len() == offset && last.0.len() + bytes.len() <= SMALL_EXTENT =>
            {
                budget.take(bytes.len() as u64)?;
                *last = Extent(Arc::new([&last.0[..], bytes].concat()));
            }
            _ => {
                budget.take(bytes.len() as u64 + EXTENT_COST)?;
                self.extents.insert(offset, Extent::new(bytes));
            }
        }
        self.stored += bytes.len() as u64;
        Ok(bytes.len())
    }

    /// Drops what lies from `size` on.
    pub(super) fn truncate(&mut self, size: u64, budget: &Budget) {
        let cost = self.cost();
        self.stored -= self.extents.split_off(&size).values().map(Extent::len).sum::<u64>();
        if let Some((&at, last)) = self.extents.iter_mut().next_back()
            && at + last.len() > size
        {
            self.stored -= at + last.len() - size;
            *last = Extent::new(&last.0[..(size - at) as usize]);
        }
        budget.give_back(cost - self.cost());
    }
}

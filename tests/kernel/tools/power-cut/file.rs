//! What the server has promised about one regular file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;

use pacenfs_xdr::nfs::{Stable, Time};
use support::{Client, Fh};

use crate::step::{Answer, Change};

/// The bytes in the unit of writing. It divides no page, so ranges start and end inside pages.
pub const CELL: u64 = 1000;
/// The cells that one client uses in a file.
const CELLS: u64 = 1000;

/// Tells one write's data from another's.
#[derive(Clone, Copy, Debug)]
pub struct Version(pub u64);

impl Version {
    /// What this write puts at `offset`. Never zero, which is what a hole holds.
    pub fn byte(self, offset: u64) -> u8 {
        ((self.0 ^ offset).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56).max(1) as u8
    }
}

#[derive(Clone, Default)]
struct Cell {
    /// The writes that the cell may hold, oldest first. Later ones may have arrived in part.
    versions: Vec<Version>,
    /// Whether the first of them is durable. If not, the cell may hold anything.
    is_promised: bool,
}

#[derive(Clone)]
pub struct File {
    pub handle: Fh,
    /// The cells that this client may write.
    pub region: Range<u64>,
    /// Whether other clients write the rest, which leaves its attributes unknown.
    pub is_shared: bool,
    cells: BTreeMap<u64, Cell>,
    mode: Option<u32>,
    size: Option<u64>,
    modified: Option<Time>,
}

impl File {
    pub fn new(handle: Fh) -> Self {
        let (region, cells) = (0..CELLS, BTreeMap::new());
        Self { handle, region, is_shared: false, cells, mode: None, size: None, modified: None }
    }

    pub fn part_of_shared(handle: Fh, client: u64) -> Self {
        Self { region: client * CELLS..(client + 1) * CELLS, is_shared: true, ..Self::new(handle) }
    }

    /// The cells whose last write is not yet durable.
    pub fn uncommitted(&self) -> impl Iterator<Item = u64> {
        let is_settled = |cell: &Cell| cell.is_promised && cell.versions.len() == 1;
        self.cells.iter().filter(move |(_, cell)| !is_settled(cell)).map(|(index, _)| *index)
    }

    /// Gives up the promises that `change` may undo as soon as it is sent.
    pub fn begin(&mut self, change: &Change) {
        match *change {
            Change::Write(ref cells, version, _) => {
                for index in cells.clone() {
                    self.cells.entry(index).or_default().versions.push(version);
                }
                (self.size, self.modified) = (None, None);
            }
            Change::SetSize(end) => {
                self.cells.retain(|index, _| *index < end);
                (self.size, self.modified) = (None, None);
            }
            Change::Commit { .. } | Change::SetMode(_) | Change::SetModified(_) => {}
        }
    }

    /// Adds the promises that the reply to `change` makes.
    pub fn acknowledge(&mut self, change: &Change, answer: Answer) {
        match (change, answer.stable) {
            (Change::Write(cells, ..), Some(Stable::DataSync)) => self.promise(cells.clone()),
            (Change::Write(cells, ..), Some(Stable::FileSync)) => {
                self.promise(cells.clone());
                self.modified = answer.modified;
            }
            (Change::Write(..), _) => {}
            (Change::Commit { first: 0, count: 0 }, _) => {
                self.promise(0..u64::MAX);
                self.modified = answer.modified;
            }
            (&Change::Commit { first, count: 0 }, _) => self.promise(first..u64::MAX),
            (&Change::Commit { first, count }, _) => self.promise(first..first + count),
            (&Change::SetMode(mode), _) => self.mode = Some(mode),
            (&Change::SetModified(time), _) => self.modified = Some(time),
            (&Change::SetSize(cells), _) => self.size = Some(cells * CELL),
        }
    }

    fn promise(&mut self, cells: Range<u64>) {
        for (_, cell) in self.cells.range_mut(cells) {
            cell.versions.drain(..cell.versions.len() - 1);
            cell.is_promised = true;
        }
    }

    pub fn verify(&self, client: &Client) -> Result<(), String> {
        let attr = client.getattr(self.handle).map_err(|status| format!("GETATTR: {status:?}"))?;
        if !self.is_shared {
            compare("mode", attr.mode, self.mode)?;
            compare("size", attr.size, self.size)?;
            compare("modification time", attr.mtime, self.modified)?;
        }
        self.verify_data(client)
    }

    fn verify_data(&self, client: &Client) -> Result<(), String> {
        let start = self.region.start * CELL;
        let read = client.read(self.handle, start, (CELLS * CELL) as u32);
        let (data, is_end) = read.map_err(|status| format!("READ: {status:?}"))?;
        assert!(is_end || data.len() as u64 == CELLS * CELL, "a short read");

        for (index, cell) in self.cells.iter().filter(|(_, cell)| cell.is_promised) {
            for offset in index * CELL..(index + 1) * CELL {
                let found = data.get((offset - start) as usize).copied();
                if !cell.versions.iter().any(|version| found == Some(version.byte(offset))) {
                    return Err(format!("byte {offset} is {found:?}, not what was written"));
                }
            }
        }
        Ok(())
    }
}

fn compare<T: Debug + PartialEq>(what: &str, found: T, promised: Option<T>) -> Result<(), String> {
    match promised {
        Some(promised) if promised != found => {
            Err(format!("{what} is {found:?}, not {promised:?}"))
        }
        _ => Ok(()),
    }
}

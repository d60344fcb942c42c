//! Chooses a client's steps at random, each one valid.

use fastrand::Rng;
use pacenfs_xdr::nfs::{Stable, Time};

use crate::file::{File, Version};
use crate::ledger::{Ledger, Node};
use crate::step::{Change, Kind, Place, Step};

pub struct Workload {
    rng: Rng,
    names_used: u32,
    /// Out of a hundred steps, how many change names. Those sync the journal, and with it much
    /// else, so some runs have few.
    naming_share: u32,
}

impl Workload {
    pub fn new(mut rng: Rng) -> Self {
        let naming_share = [5, 25, 60][rng.usize(..3)];
        Self { rng, names_used: 0, naming_share }
    }

    pub fn next(&mut self, ledger: &Ledger) -> Step {
        loop {
            let step = if self.rng.u32(..100) < self.naming_share {
                self.change_names(ledger)
            } else {
                let file = &ledger.files[self.rng.usize(..ledger.files.len())];
                self.change(file).map(|change| Step::Change(file.handle, change))
            };
            if let Some(step) = step {
                return step;
            }
        }
    }

    fn change(&mut self, file: &File) -> Option<Change> {
        match self.rng.u32(..100) {
            0..45 => Some(self.write(file, Stable::Unstable)),
            45..53 => Some(self.write(file, Stable::DataSync)),
            53..61 => Some(self.write(file, Stable::FileSync)),
            61..86 => {
                let near = self.pick(file.uncommitted())?;
                let first = near.saturating_sub(self.rng.u64(..30));
                let count = if self.rng.u32(..8) == 0 { 0 } else { self.rng.u64(1..100) };
                Some(Change::Commit { first, count })
            }
            86..92 => Some(Change::Commit { first: 0, count: 0 }),
            _ if file.is_shared => None,
            92..95 => Some(Change::SetMode(0o600 | self.rng.u32(..0o100))),
            95..97 => {
                let (seconds, nanoseconds) = (self.rng.u32(..1 << 30), self.rng.u32(..1 << 29));
                Some(Change::SetModified(Time { seconds, nanoseconds }))
            }
            _ => Some(Change::SetSize(self.rng.u64(file.region.clone()))),
        }
    }

    /// Half of the writes go on from the last uncommitted one, as a stream's do.
    fn write(&mut self, file: &File, stable: Stable) -> Change {
        let next = file.uncommitted().last().map(|last| last + 1);
        let next = next.filter(|next| file.region.contains(next) && self.rng.bool());
        let first = next.unwrap_or_else(|| self.rng.u64(file.region.clone()));
        let end = file.region.end.min(first + self.rng.u64(1..64));
        Change::Write(first..end, Version(self.rng.u64(..)), stable)
    }

    fn change_names(&mut self, ledger: &Ledger) -> Option<Step> {
        let is_file = |node: Node| node.kind == Kind::File;
        let fresh = self.fresh_place(ledger);
        Some(match self.rng.u32(..100) {
            0..30 => Step::Make(fresh, Kind::File),
            30..40 => Step::Make(fresh, Kind::Directory),
            40..45 => Step::Make(fresh, Kind::Symlink),
            45..52 => Step::Link(self.entry(ledger, is_file)?.1.handle, fresh),
            52..70 => match self.entry(ledger, |_| true)? {
                // Within its own parent, a directory cannot end up inside itself.
                (from, Node { kind: Kind::Directory, .. }) => {
                    let to = Place { dir: from.dir, ..fresh };
                    Step::Rename(from, to)
                }
                (from, _) => Step::Rename(from, fresh),
            },
            70..78 => {
                let (from, moved) = self.entry(ledger, is_file)?;
                let (to, _) = self.entry(ledger, |n| is_file(n) && n.handle != moved.handle)?;
                Step::Rename(from, to)
            }
            _ => {
                let is_empty = |node: Node| ledger.entries().all(|(at, _)| at.dir != node.handle);
                let (place, node) = self.entry(ledger, is_empty)?;
                Step::Remove(place, node.kind)
            }
        })
    }

    fn fresh_place(&mut self, ledger: &Ledger) -> Place {
        let inner = self.entry(ledger, |node| node.kind == Kind::Directory);
        let dir = inner.filter(|_| self.rng.bool()).map_or(ledger.home, |(_, node)| node.handle);
        self.names_used += 1;
        Place { dir, name: format!("name-{}", self.names_used) }
    }

    fn entry(&mut self, ledger: &Ledger, fits: impl Fn(Node) -> bool) -> Option<(Place, Node)> {
        let (place, node) = self.pick(ledger.entries().filter(|(_, node)| fits(*node)))?;
        Some((place.clone(), node))
    }

    fn pick<T>(&mut self, choices: impl Iterator<Item = T>) -> Option<T> {
        self.rng.choice(choices.collect::<Vec<_>>())
    }
}

//! The pieces that clients' scripts are made of.

use std::cell::Cell;
use std::iter::repeat_with;
use std::rc::Rc;
use std::time::Duration;

use pacenfs_client::Transport;
use pacenfs_xdr::nfs::Stable;

use crate::block::{Block, FileIndex};
use crate::plan::{Group, Profile, Script, Step};
use crate::request::Request;

const DATABASE_READ_PERCENT: u32 = 72;
const DATABASE_WRITES_PER_COMMIT: u32 = 1500;
const LIGHT_INTERVAL: Duration = Duration::from_millis(2);

/// The first `files` files of the folder, each of `blocks` blocks of `size` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub files: u32,
    pub blocks: u64,
    pub size: u32,
}

impl Layout {
    /// As many whole blocks as fit `file_size`, and at least one.
    pub fn new(files: u32, file_size: u64, size: u32) -> Self {
        Self { files, blocks: (file_size / u64::from(size)).max(1), size }
    }

    pub fn file_size(self) -> u64 {
        self.blocks * u64::from(self.size)
    }

    pub fn all_files(self) -> impl Iterator<Item = FileIndex> + Clone {
        (0..self.files).map(FileIndex)
    }

    /// The blocks of `file`, in order.
    pub fn blocks_of(self, file: FileIndex) -> impl Iterator<Item = Block> + Clone {
        (0..self.blocks).map(move |index| self.block(file, index))
    }

    pub fn random_file(self, random: &mut fastrand::Rng) -> FileIndex {
        FileIndex(random.u32(..self.files))
    }

    pub fn random_block(self, random: &mut fastrand::Rng) -> Block {
        self.block(self.random_file(random), random.u64(..self.blocks))
    }

    fn block(self, file: FileIndex, index: u64) -> Block {
        Block { file, offset: index * u64::from(self.size), count: self.size }
    }
}

pub fn unstable_write(block: Block) -> Request {
    Request::Write(block, Stable::Unstable)
}

/// Each call as soon as there is room for it.
pub fn calls(requests: impl Iterator<Item = Request> + 'static) -> Script {
    Box::new(requests.map(Step::Call))
}

/// Endless calls that `choose` picks. One seed always gives the same calls.
pub fn random(
    seed: u32,
    mut choose: impl FnMut(&mut fastrand::Rng) -> Request + 'static,
) -> Script {
    let mut random = fastrand::Rng::with_seed(seed.into());
    calls(repeat_with(move || choose(&mut random)))
}

/// Unstable writes through `file`, from its start again at each end.
pub fn endless_writes(layout: Layout, file: FileIndex) -> Script {
    calls(layout.blocks_of(file).cycle().map(unstable_write))
}

/// `script`, with `step` after every `count` of its steps.
pub fn after_every(count: usize, step: Step, script: Script) -> Script {
    Box::new(script.enumerate().flat_map(move |(index, own)| {
        std::iter::once(own).chain((index % count == count - 1).then_some(step))
    }))
}

/// Makes scripts, from seeds, of random reads and unstable writes. Between them they send a COMMIT
/// of each file for so many writes to it.
pub fn database(layout: Layout) -> impl Fn(u32) -> Script {
    let writes: Rc<[Cell<u32>]> = layout.all_files().map(|_| Cell::new(0)).collect();
    move |seed| {
        let writes = writes.clone();
        random(seed, move |random| {
            let block = layout.random_block(random);
            let since_commit = &writes[block.file.0 as usize];
            if since_commit.get() == DATABASE_WRITES_PER_COMMIT {
                since_commit.set(0);
                Request::commit_all(block.file)
            } else if random.u32(..100) < DATABASE_READ_PERCENT {
                Request::Read(block)
            } else {
                since_commit.update(|count| count + 1);
                unstable_write(block)
            }
        })
    }
}

/// Someone who only wants 500 GETATTRs a second. It has slots to spare and no window, so that one
/// late reply does not keep the calls after it from being sent and measured.
pub fn light_client(transport: Transport) -> Group {
    light_client_of(FileIndex(0), transport)
}

pub fn light_client_of(file: FileIndex, transport: Transport) -> Group {
    let steps = [Step::Pace(LIGHT_INTERVAL), Step::Call(Request::GetAttr(file))];
    let mut profile = Profile::new(transport, 16);
    profile.retry.has_window = false;
    Group::bystander("light", profile, Box::new(steps.into_iter().cycle()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_database_mix_is_72_percent_reads_with_a_commit_per_1500_writes() {
        let (mut reads, mut writes, mut commits) = (0, 0, 0);
        for step in (0..4).map(database(Layout::new(1, 1 << 20, 8192))).flat_map(|s| s.take(25_000))
        {
            match step {
                Step::Call(Request::Read(_)) => reads += 1,
                Step::Call(Request::Write(..)) => writes += 1,
                _ => commits += 1,
            }
        }
        assert!((71_500..72_500).contains(&reads), "{reads}");
        assert_eq!(commits, writes / 1500);
    }
}

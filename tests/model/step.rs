//! What proptest generates. A step picks its files among those that exist when its turn comes, so
//! it still means something when shrinking has removed the steps before it.

use pacenfs_xdr::nfs::{FileType, SetAttr, SetTime, Stable, Time};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::request::{Action, Entry, FileNo, New, Request, USERS};
use crate::tree::Tree;

/// Set-group-id comes with group execution: without it, kernels differ on when the bit is cleared.
const MODES: &[u32] = &[
    0o777, 0o777, 0o777, 0o755, 0o755, 0o775, 0o770, 0o700, 0o666, 0o644, 0o600, 0o555, 0o444,
    0o333, 0o111, 0o077, 0o000, 0o1777, 0o2777, 0o2775, 0o4777, 0o4555, 0o6777,
];
const PLAIN_NAMES: &[&[u8]] = &[b"a", b"b", b"c", b"d", b"\xff \n", &[b'n'; 255]];
const BAD_NAMES: &[&[u8]] = &[b".", b"..", b"", b"a/b", b"a\0", &[b'n'; 256]];
/// Fits a datagram under any socket buffer.
const MAX_TRANSFER: usize = 4096;

#[derive(Clone, Debug)]
pub enum Step {
    Call(Draft),
    /// Sends the bytes of an earlier change again.
    Resend(Index),
    /// With `is_orderly` the server flushes first.
    Restart {
        is_orderly: bool,
    },
    /// Compares every file.
    Audit,
}

/// A request whose files are yet to be picked.
#[derive(Clone, Debug)]
pub struct Draft {
    /// Mostly the owner of the file calls, since few others get far.
    user: Option<usize>,
    action: Action,
    picks: [Pick; 2],
}

#[derive(Clone, Debug)]
struct Pick {
    file: Index,
    /// Otherwise the file may be of any kind, or removed.
    is_fitting: bool,
    /// Otherwise, or in an empty directory, the name is `name`.
    entry: Option<Index>,
    name: Name,
}

#[derive(Clone, Copy)]
struct Name(&'static [u8]);

impl std::fmt::Debug for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "\"{}\"", self.0.escape_ascii())
    }
}

impl Pick {
    fn file(&self, tree: &Tree, fits: fn(FileType) -> bool) -> FileNo {
        let is_fit = |&file: &FileNo| tree.exists(file) && fits(tree[file].kind);
        let fitting: Vec<_> = tree.numbers().filter(is_fit).collect();
        if self.is_fitting && !fitting.is_empty() {
            *self.file.get(&fitting)
        } else {
            *self.file.get(&tree.numbers().collect::<Vec<_>>())
        }
    }

    fn any_entry(&self, tree: &Tree) -> Entry {
        Entry { dir: self.file(tree, |kind| kind == FileType::Directory), name: self.name.0.into() }
    }

    fn taken_entry(&self, tree: &Tree, fits: fn(FileType) -> bool) -> Entry {
        let is_fit = |(_, file): &(Entry, FileNo)| fits(tree[*file].kind);
        let taken: Vec<_> = tree.entries().filter(is_fit).map(|(entry, _)| entry).collect();
        match self.entry.filter(|_| !taken.is_empty()) {
            Some(index) => index.get(&taken).clone(),
            None => self.any_entry(tree),
        }
    }
}

impl Draft {
    pub fn complete(&self, tree: &Tree) -> Request {
        use FileType::{Directory, Regular, Symlink};
        let [first, second] = &self.picks;
        let unnamed = |fits| Entry { dir: first.file(tree, fits), name: Vec::new() };
        let Entry { dir: file, name } = match self.action {
            Action::Read { .. }
            | Action::Write { .. }
            | Action::Commit
            | Action::SetAttr { attr: SetAttr { size: Some(_), .. }, .. } => {
                unnamed(|kind| kind == Regular)
            }
            Action::GetAttr | Action::Access | Action::SetAttr { .. } => unnamed(|_| true),
            Action::ReadLink => unnamed(|kind| kind == Symlink),
            Action::List { .. } => unnamed(|kind| kind == Directory),
            Action::Link => unnamed(|kind| kind != Directory),
            Action::Create(New::Unchecked | New::Exclusive(_), _) if second.file.index(2) == 0 => {
                first.taken_entry(tree, |kind| kind == Regular)
            }
            Action::Create(..) => first.any_entry(tree),
            Action::Remove if first.is_fitting => first.taken_entry(tree, |kind| kind != Directory),
            Action::RmDir if first.is_fitting => first.taken_entry(tree, |kind| kind == Directory),
            Action::Lookup | Action::Rename | Action::Remove | Action::RmDir => {
                first.taken_entry(tree, |_| true)
            }
        };
        let to = match self.action {
            Action::Rename if second.file.index(2) == 0 => Some(second.taken_entry(tree, |_| true)),
            Action::Rename | Action::Link => Some(second.any_entry(tree)),
            _ => None,
        };
        let owner = || USERS.iter().position(|user| user.uid == tree[file].uid);
        let user = &USERS[self.user.or_else(owner).unwrap_or(1)];
        Request { user, action: self.action.clone(), file, name, to }
    }
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let run = prop_oneof![20 => step().prop_map(|step| vec![step]), 1 => edits()];
    vec(run, 0..130).prop_map(|runs| runs.concat())
}

/// Writes, resizes and reads of one file, which single steps would seldom bring together.
fn edits() -> impl Strategy<Value = Vec<Step>> {
    let resize = position().prop_map(|size| Action::SetAttr {
        attr: support::size(size as u64),
        has_old_guard: false,
    });
    let actions = vec(prop_oneof![2 => write(), 2 => resize, 1 => read()], 3..9);
    (pick(), actions).prop_map(|(pick, actions)| {
        let draft = |action| Draft { user: None, action, picks: [pick.clone(), pick.clone()] };
        actions.into_iter().map(draft).map(Step::Call).collect()
    })
}

fn step() -> impl Strategy<Value = Step> {
    let draft = (weighted(0.7, 0..USERS.len()), action(), [pick(), pick()]);
    prop_oneof![
        50 => draft.prop_map(|(user, action, picks)| Step::Call(Draft { user, action, picks })),
        5 => any::<Index>().prop_map(Step::Resend),
        1 => any::<bool>().prop_map(|is_orderly| Step::Restart { is_orderly }),
        1 => Just(Step::Audit),
    ]
}

fn pick() -> impl Strategy<Value = Pick> {
    let name = prop_oneof![12 => select(PLAIN_NAMES), 1 => select(BAD_NAMES)].prop_map(Name);
    (any::<Index>(), prop::bool::weighted(0.9), weighted(0.8, any::<Index>()), name)
        .prop_map(|(file, is_fitting, entry, name)| Pick { file, is_fitting, entry, name })
}

fn action() -> impl Strategy<Value = Action> {
    let simple =
        [Action::GetAttr, Action::Access, Action::Lookup, Action::ReadLink, Action::Commit];
    let naming = [Action::Rename, Action::Rename, Action::Link, Action::Remove, Action::RmDir];
    prop_oneof![
        5 => select(simple.to_vec()),
        2 => any::<bool>().prop_map(|is_plus| Action::List { is_plus }),
        2 => read(),
        4 => write(),
        5 => (attributes(0.35), prop::bool::weighted(0.05))
            .prop_map(|(attr, has_old_guard)| Action::SetAttr { attr, has_old_guard }),
        10 => (new(), attributes(0.85)).prop_map(|(new, attr)| Action::Create(new, attr)),
        9 => select(naming.to_vec()),
    ]
}

fn read() -> impl Strategy<Value = Action> {
    (position(), 0..=MAX_TRANSFER).prop_map(|(offset, count)| Action::Read { offset, count })
}

fn write() -> impl Strategy<Value = Action> {
    (position(), 0..=MAX_TRANSFER, select(Stable::ALL))
        .prop_map(|(offset, count, stable)| Action::Write { offset, count, stable })
}

fn new() -> impl Strategy<Value = New> {
    prop_oneof![
        6 => Just(New::Directory),
        3 => Just(New::Unchecked),
        2 => Just(New::Guarded),
        2 => (1..3u8).prop_map(New::Exclusive),
        1 => Just(New::Symlink),
        1 => select([New::Fifo, New::Socket].to_vec()),
    ]
}

fn position() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), Just(MAX_TRANSFER), 0..3 * MAX_TRANSFER]
}

fn attributes(chance_of_mode: f64) -> impl Strategy<Value = SetAttr> {
    let user = || weighted(0.2, select(&USERS[..]));
    let time = || {
        let exact = |seconds| SetTime::Client { time: Time { seconds, nanoseconds: 7 } };
        prop_oneof![8 => Just(SetTime::Keep), 1 => Just(SetTime::Server), 1 => (1..99u32).prop_map(exact)]
    };
    let parts = (user(), user(), weighted(0.25, position()), time(), time());
    (weighted(chance_of_mode, select(MODES)), parts).prop_map(
        |(mode, (owner, group, size, atime, mtime))| SetAttr {
            mode,
            uid: owner.map(|user| user.uid),
            gid: group.map(|user| user.gid),
            size: size.map(|size| size as u64),
            atime,
            mtime,
        },
    )
}

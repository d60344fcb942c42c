//! A walk's work is linear in any tree, and a directory that moves meanwhile leads it nowhere else.

use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Wake, Waker};

use foldhash::{HashMap, HashSet};
use pacenfs_store::Error;
use tokio::sync::oneshot;

use super::*;
use crate::trail::{Child, Trail};
use crate::walk::Walk;
use crate::wanted::{Waiter, Wanted};

const DEPTH: usize = 200;

/// A chain of directories called `d`, with a directory `side` at each level.
fn plant_comb(it: &Fixture) {
    let side = |depth| it.path(&format!("{}side", "d/".repeat(depth)));
    (0..=DEPTH).for_each(|depth| fs::create_dir_all(side(depth)).unwrap());
}

/// Goes to the bottom of the comb first, and runs `at_bottom` there. Returns the depths of the
/// sides that it then got to, and how many directories it opened.
fn walk_comb(it: &Fixture, at_bottom: impl FnOnce()) -> (Vec<usize>, u64) {
    let (tree, steps) = (it.local.tree(), AtomicU64::new(0));
    let child = |name: &str| Child {
        key: tree.root.key(),
        name: name.as_bytes().into(),
        was_covered: false,
    };
    let (mut trail, mut at_bottom) = (Trail::new(tree, &steps), Some(at_bottom));
    let (mut depths, mut sides) = (HashMap::default(), Vec::new());
    let root = tree.descend(b"").unwrap().unwrap();
    depths.insert(root.status.inode, 0);
    trail.push(root, Box::default(), vec![child("side"), child("d")]);
    while let Some(step) = trail.next() {
        let Ok((dir, Child { name, .. })) = step else { continue };
        let depth = *depths.get(&dir.status.inode).expect("it came up in another directory");
        let entered = tree.enter(dir.as_dir(), &name);
        trail.hand_back(dir);
        match entered {
            Ok(side) if *name == *b"side" => {
                sides.push(depth);
                trail.push(side, name, Vec::new());
            }
            Ok(below) => {
                depths.insert(below.status.inode, depth + 1);
                trail.push(below, name, vec![child("side"), child("d")]);
            }
            Err(_) => {
                assert!(it.open_descriptors() <= 20, "{} are open", it.open_descriptors());
                at_bottom.take().unwrap()();
            }
        }
    }
    (sides, steps.into_inner())
}

#[test]
fn a_deep_tree_costs_a_few_steps_for_each_directory() {
    for tuning in [usual(), without_features()] {
        let it = Fixture::new(tuning);
        plant_comb(&it);
        // The way down no longer holds, and need not.
        let (sides, steps) = walk_comb(&it, || it.move_on_disk("d/d/d/d", "d/d/d/renamed"));
        assert_eq!(sides, Vec::from_iter((0..=DEPTH).rev()));
        assert!(steps <= 4 * DEPTH as u64, "{steps} steps");
    }
}

#[test]
fn the_way_up_from_a_directory_that_has_moved_out_leads_back_into_the_export() {
    let it = Fixture::new(usual());
    plant_comb(&it);
    fs::create_dir(it.path("../outside/side")).unwrap();
    let (sides, steps) = walk_comb(&it, || it.move_on_disk(&"d/".repeat(100), "../outside/d"));
    assert_eq!(sides, Vec::from_iter((0..=DEPTH).rev()));
    assert!(steps <= 4 * DEPTH as u64, "{steps} steps");
}

#[test]
fn a_trail_that_is_cut_in_two_places_is_retraced_only_once() {
    let it = Fixture::new(usual());
    plant_comb(&it);
    let (sides, steps) = walk_comb(&it, || {
        it.move_on_disk(&"d/".repeat(150), "lower");
        it.move_on_disk(&"d/".repeat(50), "middle");
    });
    assert_eq!(sides, Vec::from_iter((0..50).chain(150..=DEPTH).rev()));
    assert!(steps <= 4 * DEPTH as u64, "{steps} steps");
}

/// Moves a directory when it is woken, which a walk does as it delivers a file.
struct MoveOnWake(PathBuf, PathBuf);

impl Wake for MoveOnWake {
    fn wake(self: Arc<Self>) {
        fs::rename(&self.0, &self.1).unwrap();
    }
}

#[tokio::test]
async fn a_walk_delivers_nothing_from_a_directory_that_has_left_the_export_around_it() {
    for (to, is_inside) in [("../outside/d", false), ("renamed", true)] {
        let it = Fixture::new(usual());
        let deep = "d/".repeat(30);
        let (first, later) = (format!("{deep}first"), format!("{deep}below/later"));
        let ids = [it.planted(&first).await, it.planted(&later).await];
        let it = it.restart(|_| {});
        let (search, tree) = (it.search(), it.local.tree());
        let mut wanted = Wanted { tree, search: &search, waiters: HashMap::default() };
        let [mut first, mut later] = ids.map(|id| {
            let (reply, answer) = oneshot::channel();
            let waiter = Waiter { id, reply, saw_start: true, was_sighted: false };
            wanted.waiters.insert(id.into(), vec![waiter]);
            answer
        });
        let mover = Waker::from(Arc::new(MoveOnWake(it.path("d"), it.path(to))));
        assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&mover)).is_pending());
        Walk::new(&it.local.backend, &mut wanted, HashSet::from_iter([0]), false, false).run();
        assert!(it.path(to).exists());
        assert_eq!(later.try_recv().is_ok(), is_inside, "moved to {to}");
    }
}

#[tokio::test]
async fn a_file_of_a_volume_that_is_not_there_is_stale_without_a_walk() {
    let it = Fixture::new(usual());
    let file = it.planted("f").await;
    assert_eq!(it.try_stat(FileId { volume: 7, ..file }).await, Err(Error::Stale));
    // There it could be a subvolume.
    let is_btrfs = it.local.tree().root.volume.family == pacenfs_os::fs::Family::Btrfs;
    assert_eq!(it.walks(), u64::from(is_btrfs));
}

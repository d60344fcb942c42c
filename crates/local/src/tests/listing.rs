//! Listings by the hashes of names, which file systems with shifting offsets get.

use std::ops::ControlFlow;

use super::*;

/// Up to ten names past `after`, and the position of the last.
fn page(it: &Fixture, after: u64) -> (Vec<String>, u64) {
    let (tree, mut names, mut last) = (it.local.tree(), Vec::new(), after);
    let visited = tree.snapshots.visit(
        &tree.open_root().unwrap().node,
        after,
        || fs::File::open(it.path("")),
        |entry| {
            if names.len() == 10 {
                return ControlFlow::Break(());
            }
            names.push(String::from_utf8(entry.name.into()).unwrap());
            last = entry.next;
            ControlFlow::Continue(())
        },
    );
    visited.map(|_| (names, last)).unwrap()
}

#[test]
fn no_name_is_skipped_or_repeated_while_those_before_it_are_removed() {
    let it = Fixture::new(usual());
    (0..95).for_each(|n| it.plant(&format!("f{n}")));
    let mut after = 0;
    for _ in 0..10 {
        let (names, last) = page(&it, after);
        names.iter().for_each(|name| fs::remove_file(it.path(name)).unwrap());
        after = last;
    }
    assert_eq!(fs::read_dir(it.path("")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_snapshot_is_kept_only_until_the_directory_changes_or_the_listing_ends() {
    let it = Fixture::new(usual());
    (0..15).for_each(|n| it.plant(&format!("f{n}")));
    let snapshots = &it.local.tree().snapshots;
    eventually("it is kept", async || page(&it, 0).1 != 0 && !snapshots.is_empty()).await;
    let (first, after) = page(&it, 0);
    let later = (0..15).map(|n| format!("f{n}")).find(|name| !first.contains(name)).unwrap();
    fs::remove_file(it.path(&later)).unwrap();
    let (rest, _) = page(&it, after);
    assert_eq!((rest.len(), rest.contains(&later), snapshots.is_empty()), (4, false, true));
}

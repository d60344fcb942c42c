//! What holds for any tree. These cases change nothing, so they run on read-only stores too.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::PathBuf;

use super::partial::is_lacking;
use super::{Subject, checks, name, skip};
use crate::{Attributes, Cookie, DirEntry, Error, FileId, FileKind, Listing, Name};

checks!(
    the_root_is_a_directory,
    listings_lookups_and_attributes_agree,
    each_directory_has_one_name_and_knows_its_parent,
    files_have_their_own_inode_numbers,
    an_id_of_another_generation_or_volume_is_stale,
    a_file_holds_no_names,
    a_store_that_takes_no_change_says_that_it_is_read_only,
    a_missing_name_is_not_found,
    listings_are_the_same_at_any_page_size,
    any_cookie_is_answered,
    files_are_as_long_as_they_say,
    a_read_at_an_offset_gives_that_part,
    symbolic_links_have_targets,
    space_adds_up,
);

/// A generated tree may have no end, so only so much of it is seen.
const MAX_FILES: usize = 300;
const MAX_ENTRIES: usize = 100;
const MAX_BYTES: usize = 1 << 18;

struct Found {
    dir: FileId,
    path: PathBuf,
    entry: DirEntry,
    file: Attributes,
}

/// A directory, and its path.
type Dir = (FileId, PathBuf);

async fn list(
    t: &Subject,
    (dir, path): &Dir,
    limit: usize,
    with_attributes: bool,
) -> Vec<DirEntry> {
    let mut entries = Vec::<DirEntry>::new();
    while entries.len() < MAX_ENTRIES {
        let after = entries.last().map_or(Cookie::START, |entry| entry.cookie);
        let listing = Listing::new(after, limit, with_attributes);
        let page = t.store.read_dir(&t.caller, *dir, listing).await;
        let page = page.unwrap_or_else(|error| panic!("listing {path:?}: {error}"));
        assert!(
            page.is_last || !page.entries.is_empty(),
            "an empty page of {path:?} is not the last"
        );
        let is_over = page.is_last && page.entries.len() <= limit;
        // The server drops what does not fit, and goes on from the last entry that did.
        entries.extend(page.entries.into_iter().take(limit));
        if is_over {
            break;
        }
    }
    entries.truncate(MAX_ENTRIES);
    entries
}

async fn walk(t: &Subject) -> Vec<Found> {
    let (mut found, mut dirs) = (Vec::new(), VecDeque::from([(t.root, PathBuf::from("/"))]));
    while let Some(dir) = dirs.pop_front().filter(|_| found.len() < MAX_FILES) {
        for entry in list(t, &dir, MAX_ENTRIES, true).await {
            let path = dir.1.join(&entry.name);
            let file = t.store.lookup(&t.caller, dir.0, &entry.name).await;
            let file = file.unwrap_or_else(|error| panic!("{path:?} is listed: {error}"));
            dirs.extend(file.is_dir().then(|| (file.id, path.clone())));
            found.push(Found { dir: dir.0, path, entry, file });
        }
    }
    found
}

async fn of_kind(t: &Subject, kind: FileKind) -> Vec<Found> {
    walk(t).await.into_iter().filter(|found| found.file.kind == kind).collect()
}

async fn some_of_kind(t: &Subject, kind: FileKind) -> Vec<Found> {
    let found = of_kind(t, kind).await;
    if found.is_empty() { skip("no file of that kind was found") } else { found }
}

async fn directories(t: &Subject) -> Vec<Dir> {
    let below = of_kind(t, FileKind::Directory).await.into_iter().map(|it| (it.file.id, it.path));
    [(t.root, "/".into())].into_iter().chain(below).take(20).collect()
}

async fn the_root_is_a_directory(t: &Subject) {
    let root = t.stat(t.root).await;
    assert_eq!((root.id, root.kind), (t.root, FileKind::Directory));
}

async fn listings_lookups_and_attributes_agree(t: &Subject) {
    // Looking at a file may count as an access.
    let lasting = |file: Attributes| Attributes { accessed: Default::default(), ..file };
    for Found { path, entry, file, .. } in walk(t).await {
        let stated = t.store.attributes(&t.caller, file.id).await;
        assert_eq!(stated.map(lasting), Ok(lasting(file)), "{path:?}");
        assert_eq!(lasting(entry.attributes.unwrap_or(file)), lasting(file), "{path:?}");
        assert!(entry.inode == file.id.inode || file.id.volume != 0, "the inode of {path:?}");
        assert!(file.mode <= 0o7777, "the mode of {path:?} has more than permission bits");
        assert!(file.links > 0, "{path:?} has no links, so clients take it to be removed");
    }
}

async fn each_directory_has_one_name_and_knows_its_parent(t: &Subject) {
    let mut seen = BTreeSet::from([t.root]);
    for Found { dir, path, file, .. } in of_kind(t, FileKind::Directory).await {
        assert!(seen.insert(file.id), "{path:?} has the id of another directory");
        let parent = t.store.parent(&t.caller, file.id).await;
        let is_right = parent == Ok(dir) || parent == Err(Error::Unsupported);
        assert!(is_right, "the parent of {path:?} is {dir:?}, not {parent:?}");
    }
}

async fn files_have_their_own_inode_numbers(t: &Subject) {
    let mut names = HashMap::from([((t.root.volume, t.root.inode), (t.root, 1))]);
    for Found { path, file, .. } in walk(t).await {
        let (id, count) = names.entry((file.id.volume, file.id.inode)).or_insert((file.id, 0));
        *count += 1;
        assert!(*id == file.id && *count <= file.links, "{path:?} shares its number");
    }
}

async fn an_id_of_another_generation_or_volume_is_stale(t: &Subject) {
    let mut some =
        Vec::from_iter(walk(t).await.into_iter().take(20).map(|it| (it.file.id, it.path)));
    some.push((t.root, "/".into()));
    for (id, path) in some {
        for other in [
            FileId { generation: id.generation ^ 0x5555, ..id },
            FileId { volume: id.volume ^ 0x5555, ..id },
        ] {
            let found = t.store.attributes(&t.caller, other).await;
            assert_eq!(found, Err(Error::Stale), "{other:?}, where {path:?} is {id:?}");
        }
    }
}

async fn a_file_holds_no_names(t: &Subject) {
    for Found { path, entry, file, .. } in some_of_kind(t, FileKind::Regular).await {
        let found = t.store.lookup(&t.caller, file.id, &entry.name).await;
        assert_eq!(found, Err(Error::NotDirectory), "a lookup inside {path:?}");
    }
}

async fn a_store_that_takes_no_change_says_that_it_is_read_only(t: &Subject) {
    let lacks = |kind| t.lacks.contains(&kind);
    if t.store.capabilities().read_only || !lacks(FileKind::Regular) || !lacks(FileKind::Directory)
    {
        return;
    }
    // It may have a fixed set of files that can be written.
    for Found { file, .. } in of_kind(t, FileKind::Regular).await {
        if !is_lacking(&t.write(file.id, 0, b"").await) {
            return;
        }
    }
    panic!(
        "clients take it to be writable; answer `capabilities` with `Capabilities::read_only()`"
    );
}

async fn a_missing_name_is_not_found(t: &Subject) {
    for (dir, path) in directories(t).await {
        for missing in [name("no such name"), name(b"\xff\xfe")] {
            let found = t.store.lookup(&t.caller, dir, &missing).await;
            assert_eq!(found, Err(Error::NotFound), "{missing:?} in {path:?}");
        }
    }
}

async fn listings_are_the_same_at_any_page_size(t: &Subject) {
    for dir in directories(t).await {
        let path = &dir.1;
        let names = |entries: Vec<DirEntry>| -> Vec<Name> {
            let has_zero = entries.iter().any(|entry| entry.cookie == Cookie::START);
            assert!(!has_zero, "a cookie in {path:?} is zero");
            entries.into_iter().map(|entry| entry.name).collect()
        };
        let all = names(list(t, &dir, MAX_ENTRIES, true).await);
        assert_eq!(
            BTreeSet::from_iter(&all).len(),
            all.len(),
            "{path:?} has a name twice: {all:?}"
        );
        for limit in [1, 7] {
            assert_eq!(
                names(list(t, &dir, limit, false).await),
                all,
                "{path:?}, {limit} at a time"
            );
        }
    }
}

/// With entries or with an error: only a panic is wrong.
async fn any_cookie_is_answered(t: &Subject) {
    for cookie in [1, 12_345, 1 << 31, 1 << 63, u64::MAX] {
        let listing = Listing::new(Cookie(cookie), 5, true);
        if let Ok(page) = t.store.read_dir(&t.caller, t.root, listing).await {
            assert!(page.is_last || !page.entries.is_empty(), "an empty page is not the last");
        }
    }
}

/// The server reads no further than the size.
async fn files_are_as_long_as_they_say(t: &Subject) {
    for Found { path, file, .. } in some_of_kind(t, FileKind::Regular).await {
        let start = file.size.saturating_sub(MAX_BYTES as u64);
        let length = t.read(file.id, start, MAX_BYTES + 1).await.len();
        assert_eq!(start + length as u64, file.size, "the length of {path:?}");
        assert_eq!(t.read(file.id, file.size + 1, 1).await, b"", "past the end of {path:?}");
    }
}

async fn a_read_at_an_offset_gives_that_part(t: &Subject) {
    for Found { path, file, .. } in some_of_kind(t, FileKind::Regular).await {
        let whole = t.read(file.id, 0, MAX_BYTES).await;
        let (start, end) = (whole.len().div_ceil(3), whole.len() - whole.len() / 3);
        let part = t.read(file.id, start as u64, end - start).await;
        assert!(part == whole[start..end], "bytes {start} to {end} of {path:?}");
    }
}

async fn symbolic_links_have_targets(t: &Subject) {
    for Found { path, file, .. } in some_of_kind(t, FileKind::Symlink).await {
        let target = t.store.read_link(&t.caller, file.id).await;
        let target = target.unwrap_or_else(|error| panic!("reading the link {path:?}: {error}"));
        assert!(!target.is_empty() && !target.contains(&0), "the target of {path:?}");
    }
}

async fn space_adds_up(t: &Subject) {
    let space = t.store.space(&t.caller, t.root).await.unwrap();
    assert!(space.available_bytes <= space.free_bytes && space.free_bytes <= space.total_bytes);
    assert!(space.available_files <= space.free_files && space.free_files <= space.total_files);
    let takes_files = !t.lacks.contains(&FileKind::Regular);
    assert!(space.available_bytes > 0 || !takes_files, "programs that look first find it full");
}

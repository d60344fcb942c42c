//! Listing directories.

use super::{Subject, checks, name};
use crate::{Cookie, DirEntry, DirPage, Listing, Name};

checks!(
    an_empty_directory_is_one_last_page,
    every_name_comes_once_at_any_page_size,
    entries_describe_their_files,
    a_listing_resumes_after_any_entry,
    names_that_stay_come_once_while_others_come_and_go,
    a_made_up_cookie_does_no_harm,
);

const FILES: usize = 150;

async fn fill(t: &Subject) -> Vec<Name> {
    let texts: Vec<_> = (0..FILES).map(|index| format!("file {index:03}")).collect();
    for text in &texts {
        t.file(text).await;
    }
    texts.iter().map(name).collect()
}

async fn page(t: &Subject, after: Cookie, limit: usize) -> DirPage {
    let page = t.store.read_dir(&t.caller, t.root, Listing::new(after, limit, true)).await.unwrap();
    assert!(page.is_last || !page.entries.is_empty(), "an empty page is not the last");
    assert!(page.entries.iter().all(|entry| entry.cookie != Cookie::START));
    page
}

/// Lists from `after` to the end. If the directory `churns`, each page's last name is removed and a
/// new one added before the next.
async fn list(t: &Subject, mut after: Cookie, limit: usize, churns: bool) -> Vec<DirEntry> {
    let mut entries = Vec::new();
    loop {
        let page = page(t, after, limit).await;
        let kept = &page.entries[..page.entries.len().min(limit)];
        entries.extend_from_slice(kept);
        assert!(entries.len() <= 10 * FILES, "the listing does not end");
        if page.is_last && kept.len() == page.entries.len() {
            return entries;
        }
        let last = &kept[kept.len() - 1];
        after = last.cookie;
        if churns {
            t.store.remove(&t.caller, t.root, &last.name).await.unwrap();
            t.file(&format!("added {}", entries.len())).await;
        }
    }
}

fn sorted_names(entries: &[DirEntry]) -> Vec<Name> {
    let mut names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    names.sort();
    names
}

async fn an_empty_directory_is_one_last_page(t: &Subject) {
    assert_eq!(page(t, Cookie::START, 10).await, DirPage { entries: Vec::new(), is_last: true });
}

async fn every_name_comes_once_at_any_page_size(t: &Subject) {
    let names = fill(t).await;
    for limit in [1, 7, FILES, 10_000] {
        assert_eq!(sorted_names(&list(t, Cookie::START, limit, false).await), names);
    }
}

async fn entries_describe_their_files(t: &Subject) {
    t.write(t.file("f").await, 0, b"abc").await.unwrap();
    t.dir(t.root, "d").await;
    let entries = list(t, Cookie::START, 10, false).await;
    assert_eq!(sorted_names(&entries), [name("d"), name("f")]);
    for entry in entries {
        let file = t.store.lookup(&t.caller, t.root, &entry.name).await.unwrap();
        assert_eq!(entry.inode, file.id.inode);
        assert_eq!(entry.attributes.unwrap_or(file), file);
    }
}

async fn a_listing_resumes_after_any_entry(t: &Subject) {
    fill(t).await;
    let all = list(t, Cookie::START, 40, false).await;
    for index in [FILES - 1, 0, 77, 39] {
        let rest = list(t, all[index].cookie, 25, false).await;
        assert_eq!(sorted_names(&rest), sorted_names(&all[index + 1..]));
    }
}

async fn names_that_stay_come_once_while_others_come_and_go(t: &Subject) {
    let names = fill(t).await;
    let mut seen = sorted_names(&list(t, Cookie::START, 6, true).await);
    seen.retain(|name| name.as_bytes().starts_with(b"file"));
    assert_eq!(seen, names);
}

async fn a_made_up_cookie_does_no_harm(t: &Subject) {
    let names = fill(t).await;
    for cookie in [1, 12_345, 1 << 31, 1 << 63, u64::MAX] {
        let listing = Listing::new(Cookie(cookie), 5, false);
        if let Ok(page) = t.store.read_dir(&t.caller, t.root, listing).await {
            assert!(page.entries.iter().all(|entry| names.contains(&entry.name)));
        }
    }
    assert_eq!(sorted_names(&list(t, Cookie::START, 50, false).await), names);
}

//! What the memory store does beyond the contract of every store.

use std::sync::Arc;

use super::MemoryStore;
use crate::suite::{Subject, name};
use crate::{Bytes, Device, Error, NewFile, Stability};

const LIMIT: u64 = 1 << 20;

fn subject() -> Subject {
    Subject::new(Arc::new(MemoryStore::new(LIMIT)))
}

async fn free(t: &Subject) -> u64 {
    t.store.space(&t.caller, t.root).await.unwrap().free_bytes
}

#[tokio::test]
async fn a_full_store_writes_short_then_refuses_and_still_overwrites() {
    let t = subject();
    let id = t.file("f").await;
    let pieces = vec![Bytes::from(vec![1; 300_000]); 4];
    let written = t.store.write(&t.caller, id, 0, &pieces, Stability::Unstable).await;
    assert_eq!(written.unwrap().count, 900_000);
    assert_eq!(t.write(id, 900_000, &pieces[0]).await, Err(Error::NoSpace));
    assert_eq!(t.stat(id).await.size, 900_000);
    assert_eq!(t.write(id, 100, &pieces[0]).await, Ok(300_000));
}

#[tokio::test]
async fn files_names_and_scattered_bytes_all_count_against_the_limit() {
    for filler in ["files", "names", "bytes"] {
        let t = subject();
        let id = t.file("f").await;
        let mut last = Ok(());
        for index in 0..LIMIT / 100 {
            let text = index.to_string();
            last = match filler {
                "files" => t.make(t.root, &text, NewFile::Regular).await.map(drop),
                "names" => t.store.link(&t.caller, id, t.root, &name(text)).await,
                _ => t.write(id, index << 20, b"x").await.map(drop),
            };
        }
        assert_eq!(last, Err(Error::NoSpace), "{filler}");
    }
}

#[tokio::test]
async fn removing_everything_frees_everything() {
    let t = subject();
    let (id, _) = (t.file("f").await, t.file("replaced").await);
    t.make(t.root, "link", NewFile::Symlink(b"target")).await.unwrap();
    t.write(id, 0, &[1; 200_000]).await.unwrap();
    let held = t.store.read(&t.caller, id, 0, 10).await;
    t.write(id, 5, b"splits the extent that is held").await.unwrap();
    drop(held);
    t.resize(id, 70_001).await;
    t.write(id, 70_001, b"tail").await.unwrap();
    t.rename((t.root, "f"), (t.root, "a longer name")).await.unwrap();
    t.rename((t.root, "a longer name"), (t.root, "replaced")).await.unwrap();
    assert!((LIMIT - 80_000..LIMIT - 70_000).contains(&free(&t).await));
    t.remove(t.root, "replaced").await.unwrap();
    t.remove(t.root, "link").await.unwrap();
    assert_eq!(free(&t).await, LIMIT);
}

#[tokio::test]
async fn a_write_does_not_keep_its_buffer_and_a_read_does_not_copy() {
    let t = subject();
    let (id, buffer) = (t.file("f").await, Bytes::from(vec![1; 1 << 20]));
    t.store.write(&t.caller, id, 0, &[buffer.slice(..8192)], Stability::Unstable).await.unwrap();
    assert!(buffer.is_unique());
    let read = async || t.store.read(&t.caller, id, 100, 4096).await.unwrap();
    let (first, second) = (read().await, read().await);
    assert_eq!(first.as_ptr(), second.as_ptr());
}

#[tokio::test]
async fn the_change_time_moves_however_fast_changes_come() {
    let t = subject();
    let id = t.file("f").await;
    let later = crate::Timestamp { seconds: 1 << 40, nanoseconds: 999_999_999 };
    let mut node = super::node::Node::new(id, NewFile::Regular, &t.caller, t.root);
    node.attributes.changed = later;
    node.attributes.mark_changed();
    assert_eq!(node.attributes.changed.seconds, later.seconds + 1);
}

#[tokio::test]
async fn sizes_stop_at_the_largest_signed_number() {
    let t = subject();
    let (id, largest) = (t.file("f").await, i64::MAX as u64);
    assert_eq!(t.write(id, largest - 1, b"x").await, Ok(1));
    assert_eq!(t.write(id, largest, b"x").await, Err(Error::TooLarge));
    assert_eq!(t.write(id, u64::MAX, b"xx").await, Err(Error::TooLarge));
    assert_eq!(t.read(id, largest - 2, 9).await, b"\0x");
}

#[tokio::test]
async fn a_directory_counts_its_subdirectories_as_links() {
    let t = subject();
    let a = t.make(t.root, "a", NewFile::Directory).await.unwrap();
    t.make(t.root, "b", NewFile::Directory).await.unwrap();
    t.make(t.root, "c", NewFile::Directory).await.unwrap();
    t.rename((t.root, "b"), (a, "d")).await.unwrap();
    t.rename((t.root, "c"), (a, "d")).await.unwrap();
    assert_eq!((t.stat(t.root).await.links, t.stat(a).await.links), (3, 3));
}

#[tokio::test]
async fn a_device_keeps_its_numbers() {
    let (t, device) = (subject(), Device { major: 8, minor: 1 });
    let id = t.make(t.root, "disk", NewFile::BlockDevice(device)).await.unwrap();
    assert_eq!(t.stat(id).await.device, device);
}

#[tokio::test]
async fn each_store_has_its_own_handle_key_and_a_root_open_to_all() {
    let (t, other) = (subject(), subject());
    assert_ne!(t.store.capabilities().handle_key, other.store.capabilities().handle_key);
    let root = t.stat(t.root).await;
    assert_eq!((root.mode, root.uid), (0o1777, t.caller.uid));
}

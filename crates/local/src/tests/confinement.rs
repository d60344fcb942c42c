//! Nothing outside the export is read, changed or revealed, whatever happens on the disk.

use std::os::unix::fs::symlink;

use pacenfs_store::{ByteRange, Error, NewFile, SetTime, Timestamp};

use super::*;

#[tokio::test]
async fn what_is_moved_out_is_stale_a_second_later_however_much_it_is_used() {
    let it = Fixture::new(usual());
    let (file, dir) = (it.planted("d/f").await, it.id("d").await);
    it.move_on_disk("d", "../outside/d");
    let moved = Instant::now();
    while moved.elapsed() < Duration::from_secs(1) {
        let _ = it.local.lookup(&it.caller, dir, &name("f")).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(it.try_stat(file).await, Err(Error::Stale));
    assert_eq!(it.write(file, 0, b"x").await, Err(Error::Stale));
    assert_eq!(it.make(dir, "new", NewFile::Regular).await, Err(Error::Stale));
}

#[tokio::test]
async fn a_symlink_left_in_a_directorys_place_is_not_followed() {
    for tuning in [distrustful(), without_features()] {
        for is_absolute in [false, true] {
            let it = Fixture::new(tuning);
            let file = it.planted("d/f").await;
            it.move_on_disk("d", "../outside/d");
            let target = if is_absolute { it.path("../outside/d") } else { "../outside/d".into() };
            symlink(target, it.path("d")).unwrap();
            assert_eq!(it.try_stat(file).await, Err(Error::Stale));
            let link = it.id("d").await;
            let found = it.local.lookup(&it.caller, link, &name("f")).await;
            assert_eq!(found, Err(Error::NotDirectory));
        }
    }
}

#[tokio::test]
async fn a_call_stays_with_its_file_when_a_symlink_takes_the_name() {
    let it = Fixture::new(retentive());
    it.plant("../outside/secret");
    let before = it.mode_on_disk("../outside/secret");
    let file = it.planted("f").await;
    it.move_on_disk("f", "g");
    symlink("../outside/secret", it.path("f")).unwrap();
    assert_eq!(it.text(file).await, "f");
    it.write(file, 0, b"x").await.unwrap();
    it.local.set_attributes(&it.caller, file, &with_mode(0o707)).await.unwrap();
    assert_eq!(it.mode_on_disk("g"), 0o707);
    assert_eq!(it.mode_on_disk("../outside/secret"), before);
    assert_eq!(fs::read(it.path("../outside/secret")).unwrap(), b"../outside/secret");
}

#[tokio::test]
async fn changing_or_linking_a_symlink_leaves_its_target_alone() {
    let it = Fixture::new(usual());
    it.plant("../outside/secret");
    let secret = || {
        let status = fs::metadata(it.path("../outside/secret")).unwrap();
        (status.mode(), status.nlink(), status.mtime(), status.ctime(), status.ctime_nsec())
    };
    let before = secret();
    let link = it.make(it.root, "l", NewFile::Symlink(b"../outside/secret")).await.unwrap();
    let modified = Timestamp { seconds: 1000, nanoseconds: 0 };
    let uid = Some(it.caller.uid);
    let change = with_mode(0).with_modified(SetTime::To(modified)).with_uid(uid);
    it.local.set_attributes(&it.caller, link, &change).await.unwrap();
    it.local.link(&it.caller, link, it.root, &name("m")).await.unwrap();
    let cut = SetAttributes::default().with_size(0);
    assert_eq!(it.local.set_attributes(&it.caller, link, &cut).await, Err(Error::Invalid));
    assert_eq!((it.stat(link).await.modified, it.id("m").await), (modified, link));
    assert_eq!(secret(), before);
}

#[tokio::test]
async fn a_fifo_is_never_opened() {
    let it = Fixture::new(retentive());
    let fifo = it.make(it.root, "p", NewFile::Fifo).await.unwrap();
    assert_eq!(it.local.read(&it.caller, fifo, 0, 1).await, Err(Error::Invalid));
    assert_eq!(it.write(fifo, 0, b"x").await, Err(Error::Invalid));
    it.local.read_ahead(fifo, ByteRange::ALL);
    it.local.commit(&it.caller, fifo, ByteRange::ALL).await.unwrap();
    let flags = rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NONBLOCK;
    let no_reader = rustix::fs::open(it.path("p"), flags, rustix::fs::Mode::empty()).unwrap_err();
    assert_eq!(no_reader, rustix::io::Errno::NXIO);
}

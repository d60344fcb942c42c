//! A server that may open files by the kernel's handles needs no walk, and still stays inside.

use pacenfs_store::Error;

use super::*;

fn privileged() -> Fixture {
    Fixture::new(Tuning { use_open_by_handle: true, ..distrustful() })
}

#[tokio::test]
#[ignore = "needs root"]
async fn what_has_moved_or_gone_since_a_restart_costs_no_walk() {
    let it = privileged();
    let (file, dir) = (it.planted("a/b/f").await, it.id("a/b").await);
    let (removed, held) = (it.planted("removed").await, it.planted("held").await);
    // These keep the name in the kernel's cache, and the removed file alive.
    let _open = ["a/b/f", "held"].map(|path| fs::File::open(it.path(path)).unwrap());
    let it = it.restart(|export| {
        fs::rename(export.join("a/b/f"), export.join("g")).unwrap();
        fs::rename(export.join("a"), export.join("z")).unwrap();
        ["removed", "held"].iter().for_each(|name| fs::remove_file(export.join(name)).unwrap());
        fs::write(export.join("removed"), "new").unwrap();
    });
    assert_eq!(it.text(file).await, "a/b/f");
    assert_eq!(it.local.parent(&it.caller, dir).await, Ok(it.id("z").await));
    for gone in [removed, held, FileId { generation: !file.generation, inode: dir.inode, ..file }] {
        assert_eq!(it.try_stat(gone).await, Err(Error::Stale));
    }
    assert_eq!(it.walks(), 0);
}

#[tokio::test]
#[ignore = "needs root"]
async fn what_has_moved_out_is_stale_although_the_kernel_opens_it() {
    let it = privileged();
    let ids = [it.planted("f").await, it.planted("d/f").await, it.id("d").await];
    let it = it.restart(|export| {
        // Its path begins as the export's does.
        fs::rename(export.join("d"), export.with_file_name("export2")).unwrap();
        fs::rename(export.join("f"), export.join("../outside/f")).unwrap();
        fs::write(export.join("f"), "new").unwrap();
    });
    for id in ids {
        assert_eq!(it.try_stat(id).await, Err(Error::Stale));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_file_is_found_although_the_kernel_shows_its_link_outside() {
    let it = privileged();
    let file = it.planted("f").await;
    let it = it.restart(|export| {
        fs::hard_link(export.join("f"), export.join("../outside/f")).unwrap();
    });
    assert_eq!(it.text(file).await, "f");
}

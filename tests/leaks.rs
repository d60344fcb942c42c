//! Exports that come and go leave nothing behind. It counts for the whole process, so it is alone here.

// So that lints take the helpers for test code too.
#![cfg(test)]
#![cfg(target_os = "linux")]

use std::alloc::System;
use std::path::Path;
use std::time::{Duration, Instant};

use pacenfs::store::{Capabilities, LocalStore, MemoryStore, Store, Wrapper};
use pacenfs::testing::Client;
use pacenfs::{Clients, Export, Rule, Server, Squash};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::{DEADLINE, builder};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: usize = 1000;
/// Each new thread brings tables of counters that stay. An export takes far more than this.
const SLACK_BYTES_PER_ROUND: usize = 128;

/// Asks for idle notices.
struct Watched(MemoryStore);

impl Wrapper for Watched {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.0.capabilities();
        capabilities.idle_after = Some(Duration::from_secs(3600));
        capabilities
    }
}

async fn round(server: &Server, number: usize, folder: &Path) {
    let path = format!("/{number}");
    let rule = Rule::default().squash(Squash::None).sync(false);
    let export = match number % 10 {
        0 => Some(Export::new(&path, LocalStore::open(folder.join("files")).unwrap())),
        1..5 => Some(Export::new(&path, Watched(MemoryStore::new(1 << 20)))),
        // The hook adds it.
        _ => None,
    };
    let export = export
        .map(|it| if number.is_multiple_of(100) { it.state_dir(folder.join("state")) } else { it });
    if let Some(export) = export {
        server.exports().insert(export.id(&path).allow(Clients::local(), rule)).await.unwrap();
    }
    let mut client = Client::mount(server.local_addr(), &path).await.unwrap();
    let file = client.create("file").await.unwrap();
    client.write_at(&file, 0, "data").await.unwrap();
    client.unmount().await.unwrap();
    assert!(server.exports().remove_id(&path).await.unwrap());
}

/// Threads, descriptors and bytes of the heap.
fn footprint() -> [usize; 3] {
    let count = |kind| std::fs::read_dir(format!("/proc/self/{kind}")).unwrap().count();
    let heap = HEAP.stats();
    [count("task"), count("fd"), heap.bytes_allocated.saturating_sub(heap.bytes_deallocated)]
}

/// The server opens its one watch on state folders late, and anew after changes. This counts while
/// that is open: an inotify descriptor, and a mount table beside the process's own.
async fn descriptors_with_watch() -> usize {
    let start = Instant::now();
    loop {
        let open = std::fs::read_dir("/proc/self/fd").unwrap();
        let targets = Vec::from_iter(open.flat_map(|it| it.unwrap().path().read_link()));
        let count = |name| targets.iter().filter(|it| it.ends_with(name)).count();
        if count("anon_inode:inotify") == 1 && count("mountinfo") == 2 {
            return targets.len();
        }
        assert!(start.elapsed() < DEADLINE, "{targets:?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[test]
fn a_thousand_rounds_of_adding_mounting_unmounting_and_removing_leave_nothing() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().thread_keep_alive(Duration::from_millis(50)).build().unwrap().block_on(
        async {
            let folder = tempfile::tempdir().unwrap();
            std::fs::create_dir(folder.path().join("files")).unwrap();
            let server = builder().on_mount(Clients::local(), |request| async move {
                let id = request.path.to_string_lossy().into_owned();
                Some(Export::new(request.path, MemoryStore::new(1 << 20)).id(id))
            });
            let server = server.start().await.unwrap();
            // The first of each kind starts what the process shares.
            for number in 0..100 {
                round(&server, number, folder.path()).await;
            }
            let mut most = footprint();
            most[1] = descriptors_with_watch().await;
            most[2] += ROUNDS * SLACK_BYTES_PER_ROUND;
            for number in 100..100 + ROUNDS {
                round(&server, number, folder.path()).await;
            }
            let start = Instant::now();
            while footprint().into_iter().zip(most).any(|(now, most)| now > most) {
                assert!(start.elapsed() < DEADLINE, "{:?} is left, over {most:?}", footprint());
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            println!("{:?} is left, within {most:?}", footprint());
            assert_eq!(server.stats().exports, []);
        },
    );
}

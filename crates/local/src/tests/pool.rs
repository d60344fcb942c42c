//! A job that blocks holds up no other.

use std::sync::mpsc;

use futures_util::future::join_all;
use pacenfs_store::Error;

use super::*;
use crate::acting::Acting;
use crate::pool::Pool;

fn pool(max_threads: usize, hand_off_after: Duration) -> Pool {
    Pool::new("test", max_threads, hand_off_after, &Arc::new(Acting::detect().unwrap()))
}

#[tokio::test]
async fn work_queued_behind_blocked_jobs_still_runs() {
    for hand_off_after in [Duration::ZERO, Duration::from_micros(200), Duration::from_millis(20)] {
        let pool = pool(4, hand_off_after);
        let (releases, blocked): (Vec<_>, Vec<_>) = (0..3)
            .map(|_| {
                let (release, gate) = mpsc::channel::<()>();
                (release, pool.run(None, move || Ok(gate.recv())))
            })
            .unzip();
        let quick = tokio::time::timeout(Duration::from_secs(60), pool.run(None, || Ok(7))).await;
        drop(releases);
        assert_eq!(quick, Ok(Ok(7)));
        assert!(join_all(blocked).await.iter().all(Result::is_ok));
        pool.close();
    }
}

#[tokio::test]
async fn a_result_does_not_wait_for_the_jobs_behind_it() {
    // So patient that nothing but the watching thread can hand the result over.
    let pool = pool(2, Duration::from_secs(3600));
    let blocked_job = || {
        let (release, gate) = mpsc::channel::<()>();
        (release, pool.run(None, move || Ok(gate.recv())))
    };
    let (release_first, first) = blocked_job();
    let behind = [(); 4].map(|()| blocked_job());
    drop(release_first);
    let first = tokio::time::timeout(Duration::from_secs(60), first).await;
    drop(behind);
    assert!(first.is_ok());
    pool.close();
}

#[tokio::test]
async fn every_job_runs_on_no_more_threads_than_allowed() {
    let pool = pool(3, Duration::from_micros(200));
    let mut threads = std::collections::HashSet::new();
    for burst in 0..200 {
        let jobs = (0..burst % 17).map(|_| pool.run(None, || Ok(std::thread::current().id())));
        threads.extend(join_all(jobs).await.into_iter().map(Result::unwrap));
    }
    assert!(threads.len() <= 3);
    pool.close();
}

#[tokio::test]
async fn a_panic_fails_only_its_own_job() {
    let pool = pool(1, Duration::ZERO);
    assert_eq!(pool.run::<(), _>(None, || panic!("on purpose")).await, Err(Error::Io));
    assert_eq!(pool.run(None, || Ok(1)).await, Ok(1));
    pool.close();
}

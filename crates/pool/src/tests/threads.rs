//! Real threads, in a pool that no other test shares.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::Length::{Brief, Long};
use crate::threads::Pool;
use crate::{Budget, Executor, Restore, restore_later};

fn pool() -> &'static Pool {
    Box::leak(Box::new(Pool::new().unwrap()))
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it is held up")
}

#[tokio::test]
async fn work_queued_behind_blocked_jobs_still_runs() {
    for length in [Brief, Long] {
        let budget = Budget::within(pool(), 4);
        let blocked_job = |_| {
            let (release, gate) = mpsc::channel::<()>();
            (release, budget.run(length, move || gate.recv()).unwrap())
        };
        let (releases, blocked): (Vec<_>, Vec<_>) = (0..3).map(blocked_job).unzip();
        assert_eq!(in_time(budget.run(length, || 7).unwrap()).await, Ok(7));
        drop(releases);
        assert!(in_time(join_all(blocked)).await.iter().all(Result::is_ok));
    }
}

#[tokio::test]
async fn a_panic_fails_only_its_own_job_or_task() {
    let pool = pool();
    let (budget, executor) = (Budget::within(pool, 1), Executor::within(pool, Handle::current()));
    assert!(budget.run::<()>(Long, || panic!("on purpose")).unwrap().await.is_err());
    assert_eq!(in_time(budget.run(Long, || 1).unwrap()).await, Ok(1));
    let executor = executor.unwrap();
    assert_eq!(in_time(executor.spawn::<()>(async { panic!("on purpose") })).await, None);
    assert_eq!(in_time(executor.spawn(async { 1 })).await, Some(1));
}

#[tokio::test]
async fn closing_drops_what_waits_and_leaves_what_runs() {
    let budget = Budget::within(pool(), 1);
    let ((release, gate), (begin, has_begun)) = (mpsc::channel::<()>(), oneshot::channel());
    let running = budget.run(Long, move || begin.send(()).map(|()| gate.recv())).unwrap();
    let waiting = budget.run(Long, || ()).unwrap();
    has_begun.await.unwrap();
    assert!(!budget.start(Long, 1, || ()));
    budget.close();
    assert!(budget.run(Long, || ()).is_none() && in_time(waiting).await.is_err());
    drop(budget);
    release.send(()).unwrap();
    assert_eq!(in_time(running).await, Ok(Ok(Ok(()))));
}

#[tokio::test]
async fn no_task_runs_with_the_identity_that_a_job_has_left() {
    thread_local!(static IS_CALLER: Cell<bool> = const { Cell::new(false) });
    struct Way;
    impl Restore for Way {
        fn restore(&self) -> bool {
            IS_CALLER.set(false);
            true
        }
    }
    let pool = pool();
    let (budget, executor) = (Budget::within(pool, 4), Executor::within(pool, Handle::current()));
    let task = executor.unwrap().spawn(async move {
        for _ in 0..200 {
            let switch = || {
                IS_CALLER.set(true);
                restore_later(Arc::new(Way));
            };
            budget.run(Brief, switch).unwrap().await.unwrap();
            assert!(!IS_CALLER.get());
        }
    });
    assert_eq!(in_time(task).await, Some(()));
}

#[tokio::test]
async fn a_task_has_its_runtime_even_while_it_is_dropped() {
    struct Reports(Option<oneshot::Sender<bool>>);
    impl Drop for Reports {
        fn drop(&mut self) {
            self.0.take().unwrap().send(Handle::try_current().is_ok()).unwrap();
        }
    }
    let executor = Executor::within(pool(), Handle::current()).unwrap();
    let ((slept, has_slept), (report, reported)) = (oneshot::channel(), oneshot::channel());
    let task = executor.spawn(async move {
        let _reports = Reports(Some(report));
        tokio::time::sleep(Duration::from_millis(1)).await;
        slept.send(()).unwrap();
        std::future::pending::<()>().await;
    });
    in_time(has_slept).await.unwrap();
    drop(task);
    assert_eq!(in_time(reported).await, Ok(true));
}

#[test]
fn a_runtime_that_ends_lets_a_poll_finish_and_then_drops_the_task() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let executor = Executor::within(pool(), runtime.handle().clone()).unwrap();
    let (report, reports) = mpsc::channel();
    let task = async move {
        report.send("polling").unwrap();
        std::thread::sleep(Duration::from_millis(50));
        assert!(tokio::time::sleep(Duration::from_secs(60)).now_or_never().is_none());
        report.send("used a timer").unwrap();
        std::future::pending::<()>().await;
    };
    executor.spawn(task).detach();
    assert_eq!(reports.recv(), Ok("polling"));
    drop(runtime);
    let last = [(); 2].map(|()| reports.recv_timeout(Duration::from_secs(60)));
    assert_eq!(last, [Ok("used a timer"), Err(mpsc::RecvTimeoutError::Disconnected)]);
}

#[tokio::test]
async fn a_socket_carries_more_than_its_buffers_hold_and_shows_an_end_that_came_with_data() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(b"last words").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    let stream = listener.accept().unwrap().0;
    stream.set_nonblocking(true).unwrap();
    let executor = Executor::within(pool(), Handle::current()).unwrap();
    let socket = executor.watch(stream);
    assert_eq!(socket.is_ok(), Executor::WATCHES_SOCKETS);
    let Ok(mut socket) = socket else { return };
    let task = executor.spawn(async move {
        let mut heard = Vec::with_capacity(64);
        socket.read_to_end(&mut heard).await.unwrap();
        socket.write_all(&heard.repeat(2 << 20)).await.unwrap();
    });
    let mut echo = Vec::new();
    client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    client.read_to_end(&mut echo).unwrap();
    assert!(echo == b"last words".repeat(2 << 20));
    assert_eq!(task.await, Some(()));
}

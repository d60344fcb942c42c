//! Tells the SIGHUP of a terminal that has gone from the one that asks for a reload.
//!
//! It takes both events, close together and in either order. A server that was left in the
//! background gets no signal when its terminal goes, and must still reload when it is told to later.

use std::fs::File;
use std::io::IsTerminal;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::watchdog::Watchdog;

const TOGETHER: Duration = Duration::from_secs(5);
/// For macOS, which cannot poll `/dev/tty`.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// It must be found out before SIGHUP is caught.
pub(crate) static IS_UNDER_NOHUP: LazyLock<bool> =
    LazyLock::new(pacenfs_os::signals::is_hangup_ignored);

/// The controlling terminal.
pub(super) struct Terminal(File);

impl Terminal {
    /// `None` without one, or under `nohup`.
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().filter(|_| !*IS_UNDER_NOHUP).map(Self)
    }

    /// Has `watchdog` stop the server when it hangs up.
    pub fn watch(self, watchdog: Arc<Watchdog>) {
        let Ok(hangup) = signal(SignalKind::hangup()) else { return };
        tokio::spawn(async move {
            if self.hangs_up(hangup).await {
                watchdog.begin_stopping();
            }
        });
    }

    /// Waits until it goes, and says whether `hangup` came with that.
    async fn hangs_up(self, mut hangup: Signal) -> bool {
        let (tell, mut gone) = oneshot::channel();
        let watch = move || {
            self.wait_until_gone();
            tell.send(())
        };
        drop(thread::Builder::new().name("pacenfs-terminal".into()).spawn(watch));
        let mut signalled = None;
        let is_gone = loop {
            tokio::select! {
                Some(()) = hangup.recv() => signalled = Some(Instant::now()),
                told = &mut gone => break told.is_ok(),
            }
        };
        let came_before = signalled.is_some_and(|at| at.elapsed() < TOGETHER);
        is_gone && (came_before || timeout(TOGETHER, hangup.recv()).await.is_ok())
    }

    fn wait_until_gone(&self) {
        loop {
            let mut polled = [PollFd::new(&self.0, PollFlags::empty())];
            let _ = poll(&mut polled, None);
            if polled[0].revents().contains(PollFlags::HUP) || !self.0.is_terminal() {
                return;
            }
            thread::sleep(CHECK_PERIOD);
        }
    }
}

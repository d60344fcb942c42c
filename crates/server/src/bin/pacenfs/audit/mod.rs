//! `--audit-log`. Calls only queue their events, so that the log's disk holds up none of them. One
//! thread has `sums` add up writes, makes `lines` of the rest, and appends those to the `file`.

mod file;
mod lines;
mod sums;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use pacenfs::AuditEvent;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use self::file::LogFile;
use self::lines::Note;
use self::sums::Sums;
use crate::failure::Failure;

/// The memory for events that wait for the disk. Further ones are only counted.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// Under load the thread wakes this often, and not for each event.
const BATCH_TIME: Duration = Duration::from_millis(20);
/// A write that takes longer counts as failing.
const HUNG_AFTER: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct AuditLog {
    pub path: PathBuf,
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    events: Vec<AuditEvent>,
    bytes: usize,
    /// Events that found the queue full, and that the log does not tell of yet.
    untold: u64,
    lost: u64,
    writing_since: Option<Instant>,
    write_failure: Option<String>,
    reopen_failure: Option<String>,
    /// Those who wait for the file to be opened again.
    reopen: Vec<oneshot::Sender<Result<(), String>>>,
    is_closing: bool,
    /// The thread waits for the next event.
    is_idle: bool,
}

/// Dropping it writes what is left.
pub(crate) struct Writer {
    pub log: Arc<AuditLog>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(path: &Path) -> Result<Self, Failure> {
        let cannot = |error| {
            Failure::new(format!(
                "cannot open the audit log {path:?}: {error}; give --audit-log a file that you can write"
            ))
        };
        let file = LogFile::start(path).map_err(cannot)?;
        let (state, wake) = Default::default();
        let log = Arc::new(AuditLog { path: path.into(), state, wake });
        let shared = Arc::clone(&log);
        let thread = thread::Builder::new().name("pacenfs-audit".into());
        Ok(Self { log, thread: Some(thread.spawn(move || shared.write(file)).map_err(cannot)?) })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.log.state.lock().is_closing = true;
        self.log.wake.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

impl AuditLog {
    pub fn record(&self, event: AuditEvent) {
        let paths = [&event.export, &event.path, &event.target].into_iter().flatten();
        let bytes = size_of::<AuditEvent>() + paths.map(|path| path.capacity()).sum::<usize>();
        let mut state = self.state.lock();
        if state.bytes + bytes > MAX_QUEUED_BYTES {
            (state.untold, state.lost) = (state.untold + 1, state.lost + 1);
            if state.untold == 1 {
                drop(state);
                tracing::error!("the audit log is too far behind; further calls are only counted");
            }
            return;
        }
        state.bytes += bytes;
        state.events.push(event);
        if std::mem::take(&mut state.is_idle) {
            self.wake.notify_one();
        }
    }

    /// Opens the file by its path again. The result need not be awaited.
    pub fn reopen(&self) -> oneshot::Receiver<Result<(), String>> {
        let (done, result) = oneshot::channel();
        let mut state = self.state.lock();
        state.reopen.retain(|waiter| !waiter.is_closed());
        state.reopen.push(done);
        self.wake.notify_one();
        result
    }

    /// How many events were never written.
    pub fn lost(&self) -> u64 {
        self.state.lock().lost
    }

    /// Whether lines do not reach the file at present.
    pub fn is_failing(&self) -> bool {
        let state = self.state.lock();
        let hangs = state.writing_since.is_some_and(|since| since.elapsed() > HUNG_AFTER);
        hangs || state.untold > 0 || state.write_failure.is_some() || state.reopen_failure.is_some()
    }

    fn write(&self, mut file: LogFile) {
        let mut sums = Sums::default();
        loop {
            let mut state = self.state.lock();
            let (reopen, is_closing) = (std::mem::take(&mut state.reopen), state.is_closing);
            // While the disk refuses lines, events stay where their memory is bounded.
            let (mut events, mut untold) = (Vec::new(), 0);
            if !file.is_behind() || is_closing {
                (events, untold) =
                    (std::mem::take(&mut state.events), std::mem::take(&mut state.untold));
                state.bytes = 0;
            }
            state.writing_since = Some(Instant::now());
            drop(state);

            // First, so that nothing more goes to a file that is about to be compressed.
            if !reopen.is_empty() {
                let result = self.note("open", file.reopen(), |state| &mut state.reopen_failure);
                reopen.into_iter().for_each(|waiter| drop(waiter.send(result.clone())));
            }
            let (now, was_busy) = (Instant::now(), !events.is_empty());
            events.into_iter().for_each(|event| sums.add(event, now, &mut file.unwritten));
            sums.end_due((!is_closing).then_some(now), &mut file.unwritten);
            if untold > 0 {
                tracing::error!("{untold} calls are missing from the audit log");
                lines::note(Note::Lost { calls: untold }, &mut file.unwritten);
            }
            if is_closing {
                if let Err((error, lines)) = file.close() {
                    tracing::error!("lost {lines} lines of the audit log {:?}: {error}", self.path);
                }
                return;
            }
            self.note("write", file.flush(), |state| &mut state.write_failure).ok();
            let pause = was_busy.then_some(BATCH_TIME);
            self.wait(if file.is_behind() { Some(RETRY_AFTER) } else { pause }, sums.next_due());
        }
    }

    /// Waits out `pause`, or else until there is work.
    fn wait(&self, pause: Option<Duration>, due: Option<Instant>) {
        let mut state = self.state.lock();
        state.writing_since = None;
        let has_events = !state.events.is_empty() || state.untold > 0;
        if state.is_closing || !state.reopen.is_empty() || pause.is_none() && has_events {
            return;
        }
        state.is_idle = pause.is_none();
        match pause.map(|pause| Instant::now() + pause).or(due) {
            Some(time) => _ = self.wake.wait_until(&mut state, time),
            None => self.wake.wait(&mut state),
        }
        state.is_idle = false;
    }

    /// Keeps how an attempt to `verb` the file went, and logs it if that is news.
    fn note(
        &self,
        verb: &str,
        result: std::io::Result<()>,
        failure: fn(&mut State) -> &mut Option<String>,
    ) -> Result<(), String> {
        let path = &self.path;
        let result =
            result.map_err(|error| format!("cannot {verb} the audit log {path:?}: {error}"));
        let before = std::mem::replace(failure(&mut self.state.lock()), result.clone().err());
        match (&result, before) {
            (Err(cause), before) if before.as_ref() != Some(cause) => tracing::error!("{cause}"),
            (Ok(()), Some(_)) => tracing::info!("can {verb} the audit log again"),
            _ => {}
        }
        result
    }
}

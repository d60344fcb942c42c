//! One call's way through the journal.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use pacenfs_store::{FileId, Witness};
use parking_lot::Mutex;

use super::Journal;
use super::names::Held;
use super::record::{CallKey, Event, NameKeys};
use super::recovery::Past;

/// What leaves a change as it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lasting {
    /// A crash of the process, from the moment that the store has made it.
    pub outlives_process: bool,
    /// Anything, by the time of its reply.
    pub is_synced: bool,
}

impl Lasting {
    /// Whether anything is recorded. It is not if any crash may undo the change.
    pub(super) fn is_recorded(self) -> bool {
        self.outlives_process || self.is_synced
    }
}

/// A call that changes something. No other may change its names until that has lasted.
pub(crate) struct Change {
    journal: Arc<Journal>,
    call: CallKey,
    names: NameKeys,
    lasting: Lasting,
    progress: Mutex<Progress>,
}

struct Progress {
    held: Held,
    /// The journal has an intent, and nothing after it.
    is_in_doubt: bool,
    /// An intent that holds only if the store finds its name free.
    deferred: Option<Vec<u8>>,
    is_witnessed: bool,
    /// An earlier server made it, and no port has been told.
    is_untold: bool,
    made: Option<FileId>,
}

impl Change {
    pub(super) fn new(
        journal: &Arc<Journal>,
        call: CallKey,
        names: NameKeys,
        lasting: Lasting,
        held: Held,
    ) -> Self {
        journal.open_changes.fetch_add(1, SeqCst);
        let (is_in_doubt, deferred, is_witnessed, is_untold, made) = Default::default();
        let progress =
            Progress { held, is_in_doubt, deferred, is_witnessed, is_untold, made }.into();
        Self { journal: Arc::clone(journal), call, names, lasting, progress }
    }

    pub fn is_recorded(&self) -> bool {
        self.lasting.is_recorded()
    }

    /// What an earlier server did with this call. It `may_have_moved` to another port.
    pub fn recall(&self, may_have_moved: bool) -> Option<Past> {
        let now = self.journal.log.now();
        let (past, from, is_untold) =
            self.journal.recalled.lock().claim(self.call, may_have_moved, now)?;
        let mut progress = self.progress.lock();
        (progress.made, progress.is_untold) = (past.made, is_untold);
        if from != self.call {
            self.journal.log.append(from, None, Event::Withdrawn);
            self.append(Event::Applied { made: past.made });
        }
        Some(past)
    }

    /// Comes before the store is called.
    pub async fn intend(&self, intent: &[u8]) {
        self.progress.lock().is_in_doubt = true;
        self.secure(Event::Intended { names: self.names, intent }).await;
    }

    /// Leaves `intent` for the store to record, as a [`Witness`], if it finds the name free. It is
    /// given back if recording it would mean a wait.
    pub fn defer(&self, intent: Vec<u8>) -> Result<(), Vec<u8>> {
        if !self.journal.log.has_ring() {
            return Err(intent);
        }
        self.progress.lock().deferred = Some(intent);
        Ok(())
    }

    /// Comes as soon as the store has made the change.
    pub fn note_applied(&self, made: Option<FileId>) {
        let mut progress = self.progress.lock();
        progress.made = made;
        // Otherwise it stays in doubt, and the next call must not build on it, until it is synced.
        if self.lasting.outlives_process {
            if !progress.is_witnessed {
                self.append(Event::Applied { made });
            }
            (progress.is_in_doubt, progress.held) = (false, Held::new());
        }
    }

    /// Comes before the reply is sent. `results` is `None` if a resend has to run.
    pub async fn finish(&self, results: Option<&[u8]>) {
        let (made, is_untold, was_in_doubt) = {
            let mut progress = self.progress.lock();
            (progress.made, progress.is_untold, std::mem::take(&mut progress.is_in_doubt))
        };
        match results {
            Some(results) => self.secure(Event::Replied { made, results }).await,
            None if was_in_doubt => self.secure(Event::Withdrawn).await,
            // So that the next resend may still come from a new port.
            None if is_untold => {
                let now = self.journal.log.now();
                self.journal.recalled.lock().insert_unanswered(self.call, made, now);
            }
            None => {}
        }
    }

    async fn secure(&self, event: Event<'_>) {
        if let Some(sequence) = self.append(event) {
            Box::pin(self.journal.log.await_file(sequence)).await;
        }
    }

    fn append(&self, event: Event<'_>) -> Option<u64> {
        self.journal.append(self.call, self.lasting, event)
    }
}

impl Witness for Change {
    fn name_is_free(&self) {
        let mut progress = self.progress.lock();
        if let Some(intent) = progress.deferred.take() {
            let event = Event::Intended { names: self.names, intent: &intent };
            self.journal.log.push(self.call, Some(self.journal.boot), event);
            progress.is_in_doubt = true;
        }
    }

    fn applied(&self, made: Option<FileId>) {
        let mut progress = self.progress.lock();
        self.journal.log.push(self.call, Some(self.journal.boot), Event::Applied { made });
        (progress.is_in_doubt, progress.is_witnessed) = (false, true);
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        // Its names are about to be free. A call that is dropped with its server stays in doubt.
        if self.progress.get_mut().is_in_doubt && std::thread::panicking() {
            self.append(Event::Withdrawn);
        }
        self.journal.open_changes.fetch_sub(1, SeqCst);
    }
}

//! A server on one store, which can be restarted.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use pacenfs::store::{Caller, LocalStore, MemoryStore, Store};
use pacenfs::{Clients, Export, Rule, Squash};
use support::{Client, EXPORT, TestServer, Transport, builder};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Memory,
    Local,
}

/// Whom a local store acts as for every caller, unless it can act as each.
pub fn only_user() -> Option<Caller> {
    let dir = tempfile::tempdir().unwrap();
    LocalStore::open(&dir).unwrap().capabilities().acts_as
}

/// What outlasts the server.
enum Files {
    Memory(Arc<MemoryStore>),
    Local { share: TempDir, state: TempDir },
}

pub struct Site {
    running: Option<(TestServer, Client)>,
    files: Files,
    only_user: Option<Caller>,
    transport: Transport,
}

impl Site {
    pub fn start(kind: Kind, only_user: Option<Caller>, transport: Transport) -> Self {
        let files = match kind {
            Kind::Memory => Files::Memory(Arc::new(MemoryStore::new(64 << 20))),
            Kind::Local => {
                let [share, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
                fs::set_permissions(&share, Permissions::from_mode(0o1777)).unwrap();
                Files::Local { share, state }
            }
        };
        let mut site = Self { running: None, files, only_user, transport };
        site.restart(false);
        site
    }

    /// A local store starts again with nothing but its directory and the handle key.
    pub fn restart(&mut self, is_orderly: bool) {
        if let Some((server, _)) = self.running.take().filter(|_| is_orderly) {
            server.shutdown();
        }
        let export = match &self.files {
            Files::Memory(store) => {
                let export = Export::shared(EXPORT, store.clone());
                self.only_user.clone().into_iter().fold(export, Export::act_as)
            }
            Files::Local { share, state } => {
                Export::new(EXPORT, LocalStore::open(share).unwrap()).state_dir(state.path())
            }
        };
        let export = export.allow(Clients::local(), Rule::default().squash(Squash::None));
        let server = TestServer::start(builder().export(export));
        let client = server.client(self.transport);
        self.running = Some((server, client));
    }

    /// It has one socket until the next restart, and calls as root.
    pub fn client(&self) -> &Client {
        &self.running.as_ref().unwrap().1
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.running = None;
        if let Files::Local { share, .. } = &self.files {
            open_up(share.path());
        }
    }
}

/// An ordinary user cannot remove directories that are closed to their owner.
fn open_up(dir: &Path) {
    let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        open_up(&entry.path());
    }
}

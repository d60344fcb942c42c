//! A server run from a configuration file in a folder of its own.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use pacenfs_xdr::nfs::GetAttrArgs;
use rustix::process::Signal;
use support::*;
use tempfile::TempDir;

/// Holds the file, and the directories `a` and `b`, which anyone may write to.
pub struct Site {
    account: Account,
    dir: TempDir,
}

impl Site {
    /// In `text`, `$D` stands for the folder.
    pub fn new(account: Account, text: &str) -> Self {
        let site = Self { account, dir: account.temp_dir() };
        site.add_directory("a");
        site.add_directory("b");
        site.write(text);
        site
    }

    pub fn add_directory(&self, name: &str) {
        let path = self.path(name);
        fs::create_dir(&path).expect("make a directory");
        chown(&path, Some(self.account.uid), Some(self.account.gid)).expect("chown");
        fs::set_permissions(&path, PermissionsExt::from_mode(0o777)).expect("chmod");
    }

    pub fn path(&self, name: &str) -> String {
        let dir = self.dir.path().canonicalize().expect("the folder's true path");
        dir.join(name).to_str().expect("a path in UTF-8").into()
    }

    /// The folder of the one export whose state directory is `state`.
    pub fn state_folder(&self) -> PathBuf {
        let mut folders = fs::read_dir(self.path("state")).expect("list the state").flatten();
        folders.find(|folder| folder.file_name() != "admin").expect("an export's folder").path()
    }

    pub fn file(&self) -> PathBuf {
        self.path("file").into()
    }

    pub fn write(&self, text: &str) {
        fs::write(self.file(), text.replace("$D/", &self.path(""))).expect("write the file");
        chown(self.file(), Some(self.account.uid), None).expect("chown");
    }

    pub fn serve(&self, flags: &[&str]) -> Process {
        Process::serve(self.account, [&["--config", &self.path("file")], flags].concat())
    }

    /// Has `server` read `text`, and returns what it logged meanwhile.
    pub fn reload(&self, server: &mut Process, text: &str) -> String {
        self.write(text);
        let before = server.stderr().len();
        server.signal(Signal::HUP);
        wait_until("the server says how the reload went", || {
            let log = server.stderr().split_off(before);
            log.ends_with('\n') && (log.contains("reloaded") || log.contains("did not reload"))
        });
        server.stderr().split_off(before)
    }
}

/// Serves `text` as the current account.
pub fn serve(text: &str) -> (Site, Process) {
    let site = Site::new(Account::current(), text);
    let server = site.serve(&[]);
    (site, server)
}

/// A client at 127.0.0.`host`.
pub fn client_at(host: u8, server: &Process, transport: Transport) -> Client {
    Client::connect_from(SocketAddr::from(([127, 0, 0, host], 0)), server.addr(), transport)
}

/// Whether a call on `handle` succeeds. A refusal may come from RPC or from NFS.
pub fn can_use(client: &Client, handle: Fh) -> bool {
    let reply = client.call(&GetAttrArgs { object: handle.arg() });
    reply.header().is_success() && reply.status().is_ok()
}

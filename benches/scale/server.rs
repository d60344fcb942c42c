//! `pacenfs serve` as a process, with a limit on its descriptors.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use support::{Client, Fh, Process, Transport, binary, wait_until};

pub struct Server {
    process: Process,
    pub root: Fh,
    /// From before the process existed to the reply to its first MOUNT.
    pub start_time: Duration,
}

impl Server {
    pub fn start(dir: &Path, descriptors: u32) -> Self {
        let state = PathBuf::from(format!("{}-state", dir.display()));
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit -n {descriptors} && exec \"$0\" \"$@\"")]);
        command.arg(binary()).args(["serve", "--no-root-squash", "--listen", "127.0.0.1:0"]);
        command.arg(dir).arg("--state-dir").arg(state);
        let started = Instant::now();
        let process = Process::spawn(command);
        wait_until("the server listens", || process.stdout().contains('\n'));
        let path = dir.canonicalize().expect("the export");
        let root = process.client(Transport::Tcp).mount(path.as_os_str().as_encoded_bytes());
        Self { process, root: root.expect("MOUNT"), start_time: started.elapsed() }
    }

    pub fn client(&self) -> Client {
        self.process.client(Transport::Tcp)
    }

    pub fn resident_kib(&self) -> f64 {
        self.status("VmRSS:")
    }

    pub fn peak_kib(&self) -> f64 {
        self.status("VmHWM:")
    }

    fn status(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.pid()));
        let status = status.expect("the server's status");
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).expect(field)
    }
}

//! The guest that runs the server.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use support::{Client, Transport};

/// A running guest.
///
/// Its command gets a free TCP port as one more argument. Once the server answers there, it prints
/// one line, QEMU's process id. It ends when the disk is ready for the next boot.
pub struct Machine {
    command: Child,
    qemu: Pid,
    server: SocketAddr,
    is_off: AtomicBool,
}

impl Machine {
    pub fn boot(command: &[String]) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr());
        let server = server.expect("a free port");
        let mut command = Command::new(&command[0])
            .args(&command[1..])
            .arg(server.port().to_string())
            .stdout(Stdio::piped())
            .spawn()
            .expect("start the guest's command");

        let output = BufReader::new(command.stdout.take().expect("its output is a pipe"));
        let id = output.lines().next().and_then(|line| line.ok()?.parse().ok());
        let Some(qemu) = id.and_then(Pid::from_raw) else {
            panic!("the guest did not come up: {:?}", command.wait());
        };
        Self { command, qemu, server, is_off: AtomicBool::new(false) }
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.server, Transport::Tcp)
    }

    pub fn cut_power(&self) {
        if !self.is_off.swap(true, Ordering::SeqCst) {
            kill_process(self.qemu, Signal::KILL).expect("QEMU is still running");
        }
    }

    pub fn is_off(&self) -> bool {
        self.is_off.load(Ordering::SeqCst)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.cut_power();
        let status = self.command.wait().expect("wait for the guest's command");
        assert!(status.success() || std::thread::panicking(), "the guest's command: {status}");
    }
}

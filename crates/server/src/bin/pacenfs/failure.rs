//! How a command fails: one line, with the cause and the remedy.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::process::ExitCode;

use pacenfs::Error;

use super::config::Report;
use super::systemd;

#[derive(Debug)]
pub(crate) struct Failure {
    message: String,
    exit_code: u8,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), exit_code: 1 }
    }

    /// The command line cannot work as it stands.
    pub fn usage(message: impl Display) -> Self {
        Self { exit_code: 2, ..Self::new(message) }
    }

    pub fn cannot_listen(address: SocketAddr, error: &io::Error) -> Self {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => {
                "stop the program that has this port, or choose another with --listen"
            }
            ErrorKind::PermissionDenied => {
                "ports below 1024 need root; choose another with --listen"
            }
            _ => "give --listen an address of this machine",
        };
        Self::new(format!("cannot listen on {address}: {error}; {remedy}"))
    }

    pub fn into_usage(self) -> Self {
        Self::usage(self.message)
    }

    pub fn report(self) -> ExitCode {
        let mut text = format!("pacenfs: {}\n", self.message);
        if systemd::is_journal(io::stderr()) {
            text = systemd::with_priority(tracing::Level::ERROR, &text);
        }
        // With standard error closed, the exit code is all that can be said.
        let _ = io::stderr().write_all(text.as_bytes());
        ExitCode::from(self.exit_code)
    }
}

impl From<&Report> for Failure {
    /// A line for each mistake.
    fn from(report: &Report) -> Self {
        Self::new(report.mistakes().join("\npacenfs: "))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let remedy = match &error {
            Error::Listen { address, source, .. } => return Self::cannot_listen(*address, source),
            Error::Portmapper { source, .. } if source.kind() == ErrorKind::AddrInUse => {
                "if rpcbind has this port, use --portmap rpcbind"
            }
            Error::Portmapper { source, .. } if source.kind() == ErrorKind::PermissionDenied => {
                "port 111 needs root or CAP_NET_BIND_SERVICE"
            }
            Error::Rpcbind(source) if source.kind() == ErrorKind::NotFound => {
                "start it, or use --portmap built-in"
            }
            Error::Rpcbind(_) => "with --portmap off, clients mount by naming the port",
            Error::StateDir { source, .. } if source.kind() == ErrorKind::ResourceBusy => {
                "stop that process, or choose another directory with --state-dir"
            }
            Error::StateDir { .. } => "choose a directory that you can write with --state-dir",
            Error::DamagedKey { .. } => {
                "restore it from a backup, or remove it and mount every client again"
            }
            _ => return Self::new(error),
        };
        Self::new(format!("{error}; {remedy}"))
    }
}

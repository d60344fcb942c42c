//! How each server is started. All listen on loopback only, and none talks to rpcbind.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Result, bail};

use crate::process::Process;

const START_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pacenfs,
    PacenfsAsync,
    PacenfsMemory,
    Unfs3,
    Rclone,
    Nfs3Server,
    Nfsserve,
    Ceiling,
    /// No server, but `dd` on the same disk.
    Dd,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Pacenfs,
        Self::PacenfsAsync,
        Self::PacenfsMemory,
        Self::Unfs3,
        Self::Rclone,
        Self::Nfs3Server,
        Self::Nfsserve,
        Self::Ceiling,
        Self::Dd,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pacenfs => "pacenfs",
            Self::PacenfsAsync => "pacenfs --async",
            Self::PacenfsMemory => "pacenfs --memory",
            Self::Unfs3 => "unfs3",
            Self::Rclone => "rclone",
            Self::Nfs3Server => "nfs3_server",
            Self::Nfsserve => "nfsserve",
            Self::Ceiling => "ceiling",
            Self::Dd => "dd conv=fsync",
        }
    }

    pub fn is_ours(self) -> bool {
        matches!(self, Self::Pacenfs | Self::PacenfsAsync | Self::PacenfsMemory)
    }

    pub fn is_peer(self) -> bool {
        !self.is_ours() && self != Self::Ceiling
    }

    /// Whether data is on the disk when it says so.
    pub fn syncs(self) -> bool {
        matches!(self, Self::Pacenfs | Self::Unfs3 | Self::Dd)
    }
}

pub fn export_in(scratch: &Path) -> PathBuf {
    scratch.join("export")
}

pub struct Running {
    pub kind: Kind,
    pub url: String,
    pub process: Process,
}

impl Running {
    /// `None` if a peer's program is not installed.
    pub fn start(kind: Kind, pacenfs: &Path, scratch: &Path) -> Result<Option<Self>> {
        let port = free_port()?;
        let (mut command, path) = command(kind, pacenfs, scratch, port)?;
        let log = scratch.join(format!("{kind:?}.log"));
        let spawned =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).spawn();
        let mut process = match spawned {
            Err(error) if error.kind() == io::ErrorKind::NotFound && kind.is_peer() => {
                return Ok(None);
            }
            spawned => Process::new(spawned?),
        };
        let deadline = Instant::now() + START_TIMEOUT;
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if process.has_ended()? || Instant::now() > deadline {
                bail!("{} did not start: {}", kind.name(), fs::read_to_string(log)?.trim());
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(Some(Self { kind, url: format!("nfs://127.0.0.1:{port}{path}"), process }))
    }
}

fn free_port() -> io::Result<u16> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    UdpSocket::bind(address).map(|_| address.port())
}

/// The command, and the path to mount.
fn command(kind: Kind, pacenfs: &Path, scratch: &Path, port: u16) -> io::Result<(Command, String)> {
    let (export, address, port) =
        (export_in(scratch), format!("127.0.0.1:{port}"), port.to_string());
    let own = scratch.join(format!("{kind:?}"));
    let mut command = Command::new(match kind {
        Kind::Pacenfs | Kind::PacenfsAsync | Kind::PacenfsMemory => pacenfs.into(),
        Kind::Unfs3 => "unfsd".into(),
        Kind::Rclone => "rclone".into(),
        Kind::Nfs3Server => "cargo-nfs3-server".into(),
        Kind::Nfsserve | Kind::Ceiling => env::current_exe()?,
        Kind::Dd => return Err(io::Error::other("dd is no server")),
    });
    if kind.is_ours() {
        command.args(["serve", "--no-root-squash", "--listen", &address]);
    }
    match kind {
        Kind::Pacenfs => command.arg(&export).arg("--state-dir").arg(own),
        Kind::PacenfsAsync => command.arg(&export).arg("--async").arg("--state-dir").arg(own),
        Kind::PacenfsMemory => command.arg("--memory"),
        Kind::Unfs3 => {
            fs::write(
                &own,
                format!("{} 127.0.0.0/8(rw,insecure,no_root_squash)\n", export.display()),
            )?;
            command.args(["-d", "-p", "-l", "127.0.0.1", "-n", &port, "-m", &port, "-e"]).arg(own)
        }
        Kind::Rclone => {
            // It cannot take writes without its cache.
            command.args([
                "serve",
                "nfs",
                "--addr",
                &address,
                "--vfs-cache-mode",
                "writes",
                "--config",
                "",
            ]);
            command.arg(&export).arg("--cache-dir").arg(own)
        }
        Kind::Nfs3Server => {
            command.args(["--bind-ip", "127.0.0.1", "--bind-port", &port, "--log-level", "error"]);
            command.arg("--path").arg(&export)
        }
        Kind::Nfsserve => command.args(["nfsserve", &port]),
        Kind::Ceiling => command.args(["ceiling", &port]),
        Kind::Dd => &mut command,
    };
    let path = match kind {
        Kind::Pacenfs | Kind::PacenfsAsync | Kind::Unfs3 => export.display().to_string(),
        Kind::PacenfsMemory => "/memory".into(),
        _ => "/".into(),
    };
    Ok((command, path))
}

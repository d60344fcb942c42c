//! What `mount` is told.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

/// The system that is to mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClientSystem {
    /// With or without nfs-utils.
    Linux,
    /// Its options come from the manual, and have never been tried on a Mac.
    MacOs,
}

impl ClientSystem {
    pub(super) const THIS: Self = if pacenfs_os::IS_PORTABLE { Self::MacOs } else { Self::Linux };
}

/// How to mount an export without a portmapper. It is shown as the text for `mount -o`, and
/// [`mount`](Self::mount) runs that command.
///
/// The mount is hard, over TCP, with locks that are local to the client, and without set-user-id
/// programs or devices.
///
/// ```
/// use pacenfs::MountOptions;
///
/// let options = MountOptions::new("127.0.0.1:7000".parse()?, "/export");
/// println!("mount -t nfs -o {options} {} /mnt", options.source());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MountOptions {
    pub(super) server: SocketAddr,
    export: PathBuf,
    pub(super) read_only: bool,
    system: ClientSystem,
    may_use_sudo: bool,
}

impl MountOptions {
    /// `server` is the address that the client reaches it at. An unspecified one means loopback.
    pub fn new(mut server: SocketAddr, export: impl Into<PathBuf>) -> Self {
        server.set_ip(match server.ip().to_canonical() {
            any if any == Ipv4Addr::UNSPECIFIED => Ipv4Addr::LOCALHOST.into(),
            any if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        });
        let (export, system) = (export.into(), ClientSystem::THIS);
        Self { server, export, read_only: false, system, may_use_sudo: true }
    }

    /// Has the client itself refuse changes.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// For a client that runs another system than this machine, such as a virtual machine.
    pub fn system(self, system: ClientSystem) -> Self {
        Self { system, ..self }
    }

    /// With `false`, [`mount`](Self::mount) never runs `sudo`. Default: `true`.
    pub fn sudo(self, may_use_sudo: bool) -> Self {
        Self { may_use_sudo, ..self }
    }

    /// Whether [`mount`](Self::mount) will run `sudo`, which may ask on the terminal for a password.
    /// Linux needs root to mount, while macOS lets a user mount on a folder of their own.
    pub fn uses_sudo(&self) -> bool {
        let is_root = rustix::process::geteuid().is_root();
        self.may_use_sudo && !is_root && ClientSystem::THIS == ClientSystem::Linux
    }

    /// What to mount, such as `127.0.0.1:/export`.
    pub fn source(&self) -> String {
        match self.server {
            SocketAddr::V4(server) => format!("{}:{}", server.ip(), self.export.display()),
            SocketAddr::V6(server) => format!("[{}]:{}", server.ip(), self.export.display()),
        }
    }
}

impl fmt::Display for MountOptions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ip, port) = (self.server.ip(), self.server.port());
        let tcp = if ip.is_ipv6() { "tcp6" } else { "tcp" };
        write!(out, "vers=3,proto={tcp},port={port},mountport={port},")?;
        match self.system {
            // The kernel needs `addr` where there is no mount.nfs to add it.
            ClientSystem::Linux => write!(out, "mountproto={tcp},addr={ip},nolock")?,
            // `nfc` spells accented names as other systems do.
            ClientSystem::MacOs => out.write_str("locallocks,nfc")?,
        }
        // Once the server has gone, any user can take its port.
        out.write_str(if self.read_only { ",hard,nosuid,nodev,ro" } else { ",hard,nosuid,nodev" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_gets_its_own_words_and_a_wildcard_address_becomes_loopback() {
        let linux =
            MountOptions::new("0.0.0.0:7".parse().unwrap(), "/a").system(ClientSystem::Linux);
        let expected = "vers=3,proto=tcp,port=7,mountport=7,mountproto=tcp,addr=127.0.0.1,nolock,hard,nosuid,nodev";
        assert_eq!((linux.to_string(), linux.source()), (expected.into(), "127.0.0.1:/a".into()));
        let macos = MountOptions::new("[::]:7".parse().unwrap(), "/a").system(ClientSystem::MacOs);
        let expected = "vers=3,proto=tcp6,port=7,mountport=7,locallocks,nfc,hard,nosuid,nodev,ro";
        assert_eq!(macos.source(), "[::1]:/a");
        assert_eq!(macos.read_only(true).to_string(), expected);
    }
}

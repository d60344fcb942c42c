//! What `serve` prints once it is listening.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

pub(super) fn print(path: &Path, address: SocketAddr, squashes_root: bool) {
    let mut text = format!("Serving {} on {address} (TCP and UDP)\n\n", path.display());
    text += &mount_commands(path, address);
    if squashes_root {
        text += "\nA client's root acts as nobody; --no-root-squash lets it act as root.\n";
    }
    // Serving does not depend on anyone reading this.
    let _ = io::stdout().write_all(text.as_bytes());
}

fn mount_commands(path: &Path, address: SocketAddr) -> String {
    let (host, tcp) = match address.ip().to_canonical() {
        any if any.is_unspecified() => {
            (rustix::system::uname().nodename().to_string_lossy().into(), "tcp")
        }
        IpAddr::V4(host) => (host.to_string(), "tcp"),
        IpAddr::V6(host) => (format!("[{host}]"), "tcp6"),
    };
    let source = quote(&format!("{host}:{}", path.display()));
    let ports = format!("port={0},mountport={0}", address.port());
    format!(
        "Mount it on Linux:\n  sudo mount -t nfs -o vers=3,proto={tcp},mountproto={tcp},{ports},nolock {source} /mnt\n\
         or on macOS:\n  mkdir -p ~/nfs && sudo mount -t nfs -o vers=3,proto={tcp},{ports},locallocks {source} ~/nfs\n"
    )
}

fn quote(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/:._-".contains(letter);
    if word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_can_be_pasted_whatever_the_path() {
        let plain = mount_commands(Path::new("/srv/a"), "127.0.0.1:2049".parse().unwrap());
        assert!(plain.contains(
            "proto=tcp,mountproto=tcp,port=2049,mountport=2049,nolock 127.0.0.1:/srv/a /mnt"
        ));
        let odd = mount_commands(Path::new("/Bob's $files"), "[::1]:7".parse().unwrap());
        assert!(
            odd.contains(
                r"mountproto=tcp6,port=7,mountport=7,nolock '[::1]:/Bob'\''s $files' /mnt"
            )
        );
    }
}

//! Running under a service manager, which these tests stand in for.

use std::fs;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Child, Command};

use pacenfs_xdr::nfs::NullArgs;
use rustix::process::Signal;
use support::Transport::{Tcp, Udp};
use support::{Account, Client, DEADLINE, Process, User, binary, mode, wait_until};

const SERVICE: &str = include_str!("../../config/pacenfs.service");
const SOCKET: &str = include_str!("../../config/pacenfs.socket");

/// Killed on drop.
struct Activated(Child);

impl Activated {
    /// Serves `/memory` with these as descriptors 3 and 4, and its standard error in `log`.
    fn start(third: impl Into<OwnedFd>, fourth: impl Into<OwnedFd>, log: &Path) -> Self {
        let script = r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$0" serve --memory --listen 127.0.0.1:0 \
            3<&0 4<&1 </dev/null >/dev/null"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(binary()).stdin(third.into()).stdout(fourth.into());
        Self(shell.stderr(fs::File::create(log).unwrap()).spawn().unwrap())
    }
}

impl Drop for Activated {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn bound_pair() -> (TcpListener, UdpSocket, SocketAddr) {
    let try_pair = |_| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = tcp.local_addr().unwrap();
        Some((tcp, UdpSocket::bind(address).ok()?, address))
    };
    (0..100).find_map(try_pair).unwrap()
}

#[test]
fn calls_that_came_before_the_server_started_are_answered_on_the_sockets_it_is_given() {
    let ((tcp, udp, address), log) = (bound_pair(), tempfile::NamedTempFile::new().unwrap());
    let clients = [Tcp, Udp].map(|transport| Client::connect(address, transport));
    let early = clients.each_ref().map(|client| client.start(&NullArgs {}));
    let _server = Activated::start(udp, tcp, log.path());
    for (client, call) in clients.iter().zip(&early) {
        assert!(client.reply_to(call).header().is_success());
        client.getattr(client.mount("/memory").unwrap()).unwrap();
    }
}

#[test]
fn sockets_that_do_not_make_a_pair_are_refused_with_the_reason() {
    let ((tcp, _, _), (other_tcp, other_udp, _)) = (bound_pair(), bound_pair());
    let cases: [(OwnedFd, OwnedFd, _); 2] = [
        (tcp.try_clone().unwrap().into(), other_tcp.into(), "ListenDatagram="),
        (tcp.into(), other_udp.into(), "they need one port"),
    ];
    for (third, fourth, reason) in cases {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut server = Activated::start(third, fourth, log.path());
        wait_until("it exits", || server.0.try_wait().unwrap().is_some());
        assert_eq!(server.0.wait().unwrap().code(), Some(1));
        assert!(fs::read_to_string(&log).unwrap().contains(reason), "{reason}");
    }
}

#[test]
fn the_manager_hears_of_readiness_reloads_and_the_stop() {
    let home = tempfile::tempdir().unwrap();
    let (socket, file) = (home.path().join("notify"), home.path().join("pacenfs.toml"));
    let manager = UnixDatagram::bind(&socket).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let hear = || {
        let mut message = [0; 256];
        let len = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    fs::create_dir(home.path().join("share")).unwrap();
    fs::write(&file, format!("[[export]]\npath = {:?}\n", home.path().join("share"))).unwrap();
    let mut command = Account::current().pacenfs();
    command.args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(&file);
    command.env("NOTIFY_SOCKET", socket).env("XDG_STATE_HOME", home.path());
    let mut server = Process::spawn(command);

    assert!(hear().starts_with("READY=1\n"));
    server.client(Tcp).null();
    fs::write(&file, "nonsense").unwrap();
    server.signal(Signal::HUP);
    assert!(hear().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    let ready = hear();
    assert!(ready.starts_with("READY=1\n") && ready.contains("reload failed"), "{ready}");
    server.signal(Signal::TERM);
    assert!(hear().starts_with("STOPPING=1\n"));
    assert!(server.wait().success());
}

#[test]
#[ignore = "needs root and setpriv"]
fn with_only_the_units_capabilities_root_still_acts_as_its_callers() {
    let kept = SERVICE.lines().filter_map(|line| line.strip_prefix("CapabilityBoundingSet="));
    let kept: String =
        kept.flat_map(|line| line.split(' ')).map(|name| name.replace("CAP_", ",+")).collect();
    let (share, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut command = Command::new("setpriv");
    command.args(["--no-new-privs", &format!("--bounding-set=-all{}", kept.to_lowercase())]);
    command.arg(binary()).args(["serve", "--listen", "127.0.0.1:0", "--no-root-squash"]);
    command.arg(share.path()).arg("--state-dir").arg(state.path());
    let server = Process::spawn(command);
    wait_until("it listens", || server.stdout().contains('\n'));

    let root = server.client(Tcp).acting_as(User::root());
    let top = root.mount(share.path().to_str().unwrap()).unwrap();
    root.setattr(top, mode(0o777)).unwrap();
    let file = server.client(Tcp).acting_as(User::new(1234, 99)).put(top, "file", "secret");
    assert_eq!(root.getattr(file).map(|attr| (attr.uid, attr.gid)), Ok((1234, 99)));
    root.setattr(file, pacenfs_xdr::nfs::SetAttr { uid: Some(7), ..mode(0o2710) }).unwrap();
    assert_eq!(root.getattr(file).map(|attr| (attr.uid, attr.mode)), Ok((7, 0o2710)));
    root.write(file, 0, "S").unwrap();
    assert_eq!(root.contents(file).unwrap(), b"Secret");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_the_units() {
    let dir = tempfile::tempdir().unwrap();
    let service = SERVICE.replace("/usr/local/bin/pacenfs", binary().to_str().unwrap());
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no"]);
    for (name, text) in [("pacenfs.service", service.as_str()), ("pacenfs.socket", SOCKET)] {
        fs::write(dir.path().join(name), text).unwrap();
        verify.arg(dir.path().join(name));
    }
    let mut verify = Process::spawn(verify);
    // A misspelt key is only a warning.
    assert!(verify.wait().success() && !verify.stderr().contains("pacenfs"));
}

/// `pacenfs ARGS`, whose `$JOURNAL_STREAM` names its standard output and error, or else another file.
fn under_journal(is_own: bool, args: &[&str], home: &Path) -> Activated {
    let log = fs::File::create(home.join("log")).unwrap();
    let id = if is_own { log.metadata() } else { home.metadata() }.unwrap();
    let mut command = Account::current().pacenfs();
    command.args(args).env("JOURNAL_STREAM", format!("{}:{}", id.dev(), id.ino()));
    command.env("XDG_STATE_HOME", home).stdout(log.try_clone().unwrap()).stderr(log);
    Activated(command.spawn().unwrap())
}

#[test]
fn the_journal_gets_priorities_and_neither_timestamps_nor_advice() {
    for is_own in [true, false] {
        let home = tempfile::tempdir().unwrap();
        let log = || fs::read_to_string(home.path().join("log")).unwrap();
        let args = ["serve", "--memory", "--listen", "127.0.0.1:0"];
        let _server = under_journal(is_own, &args, home.path());
        wait_until("it listens", || log().contains("(TCP and UDP)"));
        let address = log().split(' ').find_map(|word| word.parse().ok()).unwrap();
        Client::connect(address, Tcp).mount("/elsewhere").unwrap_err();
        assert_eq!(log().contains("\n<4>refused a mount"), is_own, "{}", log());
        assert_eq!(log().contains("Z  WARN refused a mount"), !is_own, "{}", log());
        assert_eq!(log().contains("mount -t nfs"), !is_own, "{}", log());

        let mut failed = under_journal(is_own, &["serve", "--config", "/nowhere"], home.path());
        assert!(!failed.0.wait().unwrap().success());
        assert_eq!(log().starts_with("<3>pacenfs: /nowhere"), is_own, "{}", log());
    }
}

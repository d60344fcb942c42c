//! The ways to start `serve` that people guess, and what it says when it ends.

use std::net::Ipv4Addr;

use pacenfs_xdr::mount::{Path, UnmountArgs};
use rustix::process::Signal;
use support::Transport::Tcp;
use support::{Account, Client, Process};

#[test]
fn a_port_alone_and_host_names_are_understood() {
    let serve = |args: &[&str]| Process::serve(Account::current(), [&["--memory"], args].concat());
    for args in [&["--listen", "0"][..], &["--listen", "localhost:2049", "--port", "0"]] {
        let address = serve(args).addr();
        assert!(address.ip() == Ipv4Addr::LOCALHOST && ![0, 2049].contains(&address.port()));
    }
    let server = serve(&["--allow", "localhost"]);
    server.client(Tcp).mount("/memory").unwrap();
    let other = Client::connect_from("127.0.0.2:0".parse().unwrap(), server.addr(), Tcp);
    other.mount("/memory").unwrap_err();
}

#[test]
fn a_configuration_is_recognised_without_its_flag() {
    let dir = tempfile::tempdir().unwrap();
    let shared = dir.path().canonicalize().unwrap().join("shared");
    std::fs::create_dir(&shared).unwrap();
    let exports = format!("# mine\n{} 127.0.0.1(ro,insecure)\n", shared.display());
    for (name, text) in [("server.conf", "[[export]]\npath = 'shared'\n"), ("list", &exports)] {
        std::fs::write(dir.path().join(name), text).unwrap();
        let server = Process::serve(Account::current(), [dir.path().join(name)]);
        server.client(Tcp).mount(shared.to_str().unwrap()).unwrap();
    }
}

#[test]
fn a_stop_names_the_clients_that_have_not_unmounted() {
    let mut server = Process::serve(Account::current(), ["--memory", "--allow", "127.0.0.0/24"]);
    let from = |host: &str| Client::connect_from(host.parse().unwrap(), server.addr(), Tcp);
    let clients = ["127.0.0.2:0", "127.0.0.3:0"].map(from);
    clients.iter().for_each(|client| _ = client.mount("/memory").unwrap());
    clients[0].call(&UnmountArgs { path: Path::new(b"/memory") });
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    assert!(server.stderr().contains("stopping with clients still mounted: 127.0.0.3;"));
}

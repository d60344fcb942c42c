//! Resends from a new port, as through NAT, and other clients that send the same bytes.

use std::net::Shutdown;

use pacenfs::PacingConfig;
use pacenfs::store::MemoryStore;
use pacenfs_xdr::nfs::*;
use support::Transport::Tcp;
use support::*;

use crate::changes::{Change, Files};
use crate::resends::spied_on_tcp;
use crate::site::MEMORY_LIMIT;

fn mkdir(root: Fh, name: &str) -> Call {
    Call::new(&User::root(), &MkDirArgs { at: root.at(name), attr: mode(0o755) })
}

/// Sends a call that has to wait for its original, and checks that the next does not wait too.
pub fn park(server: &TestServer, nfs: &Client, call: &Call) {
    let screened = || server.stats().drc.changes.misses + server.stats().drc.writes.misses;
    let before = screened();
    nfs.send(call);
    nfs.null();
    // There the first connection's own task has to notice that its client has gone.
    wait_until("it is screened again", || !IS_PORTABLE || screened() > before + 2);
}

/// How a client leaves its connection.
#[derive(Clone, Copy, Debug)]
enum Leaving {
    Reset,
    Close,
}

impl Leaving {
    fn leave(self, nfs: Client) {
        match self {
            Self::Reset => _ = nfs.abort(),
            Self::Close => nfs.wire().socket().shutdown(Shutdown::Both).unwrap(),
        }
    }
}

#[test]
fn a_call_whose_reply_had_nowhere_to_go_is_known_from_one_new_port() {
    // Elsewhere the kernel does not say that a reply was refused.
    let ways = if IS_PORTABLE { &[][..] } else { &[Leaving::Close] };
    for &leaving in [Leaving::Reset].iter().chain(ways) {
        let (server, spy) = spied_on_tcp();
        let root = server.mounted(Tcp).1;
        for change in Change::ALL {
            let what = format!("{change:?} after a {leaving:?}");
            let [nfs, moved, third] = [(); 3].map(|()| server.client(Tcp));
            let call = change.call(&nfs, &Files::new(&nfs, root, change));
            // The original need not have come before the new connection's first change.
            moved.remove(root, "nothing").unwrap_err();
            spy.take_events();
            let gate = spy.hold(change.op());
            nfs.send(&call);
            gate.wait_for(1);
            leaving.leave(nfs);
            park(&server, &moved, &call);
            gate.release();
            let first = moved.reply_to(&call);
            assert_eq!((first.status(), spy.count(change.op())), (Ok(()), 1), "{what}");
            assert_eq!(moved.exchange(&call), first, "{what}");
            assert_ne!(third.exchange(&call), first, "{what}");
        }
    }
}

#[test]
fn a_call_is_known_from_a_new_port_if_its_connection_was_the_only_one_from_its_address() {
    let (server, spy) = spied_on_tcp();
    let root = server.mounted(Tcp).1;
    let connect = || Client::connect_from(([127, 0, 19, 3], 0).into(), server.addr(), Tcp);
    let (nfs, call, gate) = (connect(), mkdir(root, "dir"), spy.hold(Op::Create));
    nfs.send(&call);
    gate.wait_for(1);
    nfs.abort();
    let moved = connect();
    park(&server, &moved, &call);
    gate.release();
    assert_eq!((moved.reply_to(&call).status(), spy.count(Op::Create)), (Ok(()), 1));
}

#[test]
fn clients_at_one_address_that_send_the_same_bytes_get_one_success() {
    let (server, spy) = spied_on_tcp();
    let root = server.mounted(Tcp).1;
    for leaving in [None, Some(Leaving::Reset), Some(Leaving::Close)] {
        let (nfs, call) = (server.client(Tcp), mkdir(root, &format!("{leaving:?}")));
        // By now it acknowledges replies late.
        (0..20).for_each(|_| nfs.null());
        assert_eq!(nfs.exchange(&call).status(), Ok(()));
        // Before the port is free, or it might get that one.
        let other = server.client(Tcp);
        let _stays = match leaving {
            Some(leaving) => {
                leaving.leave(nfs);
                None
            }
            None => Some(nfs),
        };
        assert_eq!(other.exchange(&call).status(), Err(Status::Exist), "{leaving:?}");
    }

    let (gate, call) = (spy.hold(Op::Create), mkdir(root, "together"));
    let [one, other] = [(); 2].map(|()| server.client(Tcp));
    one.send(&call);
    gate.wait_for(1);
    one.wire().socket().shutdown(Shutdown::Write).unwrap();
    other.send(&call);
    gate.release();
    assert_eq!([one, other].map(|nfs| nfs.reply_to(&call).status()), [Ok(()), Err(Status::Exist)]);
}

#[test]
fn a_lost_reply_goes_to_its_own_port_or_to_a_new_one_but_not_to_both() {
    let (server, spy) = spied_on_tcp();
    // At an address of its own, so that no other test takes the port while it is free.
    let connect = || Client::connect_from(([127, 0, 19, 5], 0).into(), server.addr(), Tcp);
    for is_own_first in [true, false] {
        let (nfs, root) = (connect(), server.mounted(Tcp).1);
        let args = MkDirArgs { at: root.at(["a", "b"][usize::from(is_own_first)]), attr: size(0) };
        let (gate, moved) = (spy.hold(Op::Create), connect());
        let call = nfs.start(&args);
        gate.wait_for(1);
        let source = nfs.abort();
        let own = is_own_first.then(|| Client::connect_from(source, server.addr(), Tcp));
        own.iter().for_each(Client::null);
        match &own {
            Some(own) => own.send(&call),
            None => park(&server, &moved, &call),
        }
        gate.release();
        assert_eq!(own.as_ref().unwrap_or(&moved).reply_to(&call).status(), Ok(()));
        let second =
            if is_own_first { moved } else { Client::connect_from(source, server.addr(), Tcp) };
        assert_eq!(second.exchange(&call).status(), Err(Status::Exist));
    }
}

#[test]
fn a_client_on_an_older_connection_may_send_the_same_bytes_too() {
    let (server, _) = spied_on_tcp();
    let ((older, root), newer) = (server.mounted(Tcp), server.client(Tcp));
    let call = mkdir(root, "dir");
    assert_eq!(
        [newer, older].each_ref().map(|nfs| nfs.exchange(&call).status()),
        [Ok(()), Err(Status::Exist)]
    );
}

#[test]
fn a_reply_that_had_not_left_when_the_server_closed_its_connection_is_lost() {
    if IS_PORTABLE {
        return;
    }
    let (server, spy) = spied_on_tcp();
    let (nfs, root) = server.mounted(Tcp);
    let (file, call) = (nfs.put(root, "file", pattern(1 << 20)), mkdir(root, "dir"));
    spy.take_events();
    // It reads nothing, so these close its window.
    (0..2).for_each(|_| drop(nfs.start(&ReadArgs { file: file.arg(), offset: 0, count: 1 << 20 })));
    nfs.send(&call);
    wait_until("the call has run", || spy.count(Op::Create) == 1);
    nfs.wire().send(b"not a call").unwrap();
    assert_eq!((server.client(Tcp).exchange(&call).status(), spy.count(Op::Create)), (Ok(()), 1));
}

#[test]
fn an_original_that_is_read_after_its_resend_does_not_run() {
    if IS_PORTABLE {
        return;
    }
    let (spy, mut pacing) = (Spy::new(MemoryStore::new(MEMORY_LIMIT)), PacingConfig::default());
    (pacing.tcp_connection_calls, pacing.stuck_timeout) = (1, DEADLINE);
    let server = TestServer::start(builder().export(export(spy.clone())).pacing(pacing));
    let ((nfs, root), moved) = (server.mounted(Tcp), server.client(Tcp));
    let (file, call) = (nfs.put(root, "file", "data"), mkdir(root, "mutex"));
    let gate = spy.hold(Op::Read);
    nfs.start(&ReadArgs { file: file.arg(), offset: 0, count: 4 });
    nfs.send(&call);
    gate.wait_for(1);
    nfs.wire().socket().shutdown(Shutdown::Write).unwrap();

    assert_eq!(moved.exchange(&call).status(), Ok(()));
    moved.rmdir(root, "mutex").unwrap();
    // Enough for the server to have pruned this connection's list.
    (0..300).for_each(|_| _ = moved.write(file, 0, "more").unwrap());
    gate.release();
    while nfs.wire().receive(DEADLINE).is_ok() {}
    assert_eq!(moved.lookup(root, "mutex"), Err(Status::NoEnt));
}

/// The server hears nothing more from `nfs`, as if NAT had forgotten it.
#[cfg(target_os = "linux")]
fn fall_silent(nfs: &Client) {
    use socket2::SockFilter;
    // Load TCP's flags, and accept the segment only if it is a reset.
    let program = [(0x30, 0, 0, 13), (0x45, 0, 1, 4), (0x06, 0, 0, u32::MAX), (0x06, 0, 0, 0)];
    let program = program.map(|(code, yes, no, value)| SockFilter::new(code, yes, no, value));
    nfs.wire().socket().attach_filter(&program).unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn a_silent_client_loses_a_reply_that_has_not_left_but_not_one_that_has() {
    if IS_PORTABLE {
        return;
    }
    let (server, spy) = spied_on_tcp();
    let root = server.mounted(Tcp).1;
    for (name, has_left) in [("running", false), ("answered", true)] {
        let ([nfs, other], call) = ([(); 2].map(|()| server.client(Tcp)), mkdir(root, name));
        let gate = spy.hold(Op::Create);
        nfs.send(&call);
        gate.wait_for(1);
        // This also has the call acknowledged, so that the client's kernel has nothing to say.
        nfs.null();
        fall_silent(&nfs);
        other.send(&call);
        assert!(has_left || nfs.wire().is_closed());
        gate.release();
        let expected = if has_left { Err(Status::Exist) } else { Ok(()) };
        assert_eq!(other.reply_to(&call).status(), expected, "{name}");
    }
}

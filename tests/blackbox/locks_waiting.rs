//! Locks that wait, and the asynchronous forms: all that makes the server call a client.

use pacenfs_xdr::Opaque;
use pacenfs_xdr::nlm::*;
use support::Transport::{Tcp, Udp};
use support::{Transport, wait_until};

use crate::locks_support::Kind::{Read, Write};
use crate::locks_support::*;

#[test]
fn a_waiter_is_called_at_its_own_address_from_the_one_that_it_called() {
    for transport in Transport::BOTH {
        let Pair { a, b, machines, server } = &Pair::new(transport);
        a.take(Write, ALL);
        let mut b = b.sibling(7);
        b.name = "127.0.0.2";
        b.wait(Write, 5..END);
        b.wait(Write, 5..END);
        assert_eq!(server.stats().locks.waiting, 1);
        a.unlock(ALL);
        assert_eq!(a.lock(Read, 5..6), Status::Denied, "the waiter comes first");

        let call = machines[1].next_call();
        assert_eq!((call.from, call.transport), (server.addr().ip(), transport));
        assert_eq!(call.args::<GrantedArgs<'_>>().lock, b.describe(5..END));
        call.answer(&Res { cookie: Opaque(b""), status: Status::Granted });
        wait_until("the offer is a lock", || server.stats().locks.held == 1);
        assert_eq!(a.sees(ALL), Some((Write, 5..END)));
        assert!(!machines[0].has_new_call());
    }
}

#[test]
fn waiters_are_granted_in_order_and_readers_together() {
    let Pair { a, b, machines, .. } = &Pair::new(Tcp);
    let [writer, reader, other_reader] = [1, 2, 3].map(|svid| b.sibling(svid));
    a.take(Write, ALL);
    writer.wait(Write, ALL);
    reader.wait(Read, ALL);
    other_reader.wait(Read, ALL);
    a.unlock(ALL);
    answer_grant(&machines[1], writer.lock_args(Write, ALL), Status::Granted);
    writer.take(Read, ALL);
    answer_grant(&machines[1], reader.lock_args(Read, ALL), Status::Granted);
    answer_grant(&machines[1], other_reader.lock_args(Read, ALL), Status::Granted);
}

#[test]
fn a_cancelled_wait_is_not_granted_even_if_its_call_is_resent() {
    let Pair { a, b, server, .. } = &Pair::new(Udp);
    a.take(Write, ALL);
    let wait = b.rpc.prepare(&b.wait_args(Write, ALL));
    b.rpc.exchange(&wait);
    assert_eq!(b.status(&b.cancel_args(Read, ALL)), Status::Denied);
    assert_eq!(b.status(&b.cancel_args(Write, ALL)), Status::Granted);
    b.rpc.exchange(&wait);
    a.unlock(ALL);
    assert_eq!((a.sees(ALL), server.stats().locks.clients), (None, 0));
}

#[test]
fn a_refused_grant_leaves_the_owner_what_it_had() {
    let Pair { a, b, machines, .. } = &Pair::new(Tcp);
    a.take(Read, ALL);
    b.take(Read, 0..10);
    b.wait(Write, ALL);
    a.unlock(ALL);
    a.wait(Read, ALL);
    answer_grant(&machines[1], b.lock_args(Write, ALL), Status::Denied);
    answer_grant(&machines[0], a.lock_args(Read, ALL), Status::Granted);
    assert_eq!(a.sees(ALL), Some((Read, 0..10)));
}

#[test]
fn a_waiter_that_cannot_be_called_is_passed_over_and_can_ask_again() {
    let Pair { a, b, machines, server } = &Pair::new(Udp);
    machines[1].set_registered(false);
    a.take(Write, ALL);
    b.wait(Write, ALL);
    a.unlock(ALL);
    wait_until("the offer is withdrawn", || a.sees(ALL).is_none());
    assert_eq!(server.stats().locks.failed_callbacks, 1);
    assert_eq!(b.status(&b.wait_args(Write, ALL)), Status::Granted);
}

/// Each ends with another grant to the same machine, which shows that the refusal has been read.
#[test]
fn a_refusal_does_not_take_a_lock_that_the_client_may_be_using() {
    for (transport, has_asked_again) in [(Tcp, true), (Udp, false)] {
        let Pair { a, b, machines, server } = &Pair::new(transport);
        let next = b.sibling(2);
        a.take(Write, ALL);
        b.wait(Write, 0..1);
        next.wait(Write, 1..2);
        a.unlock(ALL);
        let mut call = machines[1].next_call();
        if has_asked_again {
            assert_eq!(b.status(&b.wait_args(Write, 0..1)), Status::Granted);
        } else {
            // As if the reply that accepted the first copy were lost.
            call = machines[1].next_copy();
        }
        call.answer(&Res { cookie: Opaque(b""), status: Status::Denied });
        answer_grant(&machines[1], next.lock_args(Write, 1..2), Status::Granted);
        wait_until("the second grant is settled", || {
            server.stats().locks.held == 1 + usize::from(has_asked_again)
        });
        assert_eq!(a.sees(0..1), Some((Write, 0..1)));
        b.unlock(ALL);
        assert_eq!(a.sees(0..1), None);
    }
}

#[test]
fn a_deadlock_is_refused() {
    let Pair { a, b, .. } = &Pair::new(Tcp);
    a.take(Write, 0..1);
    b.take(Write, 1..2);
    a.wait(Write, 1..2);
    assert_eq!(b.status(&b.wait_args(Write, 0..1)), Status::Deadlock);
}

#[test]
fn asynchronous_calls_are_answered_by_calls() {
    for transport in Transport::BOTH {
        let Pair { a, b, machines: [_, machine], server } = &Pair::new(transport);
        let res = |status| Res { cookie: Opaque(&b.cookie), status };
        a.take(Write, ALL);

        b.rpc.ask(&TestMsgArgs { args: b.test_args(Read, ALL) }, |()| ());
        let call = machine.next_call();
        assert!(matches!(call.args::<TestResArgs<'_>>().results.status, TestStatus::Denied { .. }));
        call.answer(&());
        for range in [0..1, 1..2, 2..3] {
            b.rpc.ask(&LockMsgArgs { args: b.wait_args(Write, range) }, |()| ());
            assert_eq!(machine.next_call().args::<LockResArgs<'_>>().results, res(Status::Blocked));
        }
        b.rpc.ask(&CancelMsgArgs { args: b.cancel_args(Write, 0..1) }, |()| ());
        assert_eq!(machine.next_call().args::<CancelResArgs<'_>>().results, res(Status::Granted));

        a.unlock(ALL);
        for (range, status) in [(1..2, Status::Denied), (2..3, Status::Granted)] {
            let call = machine.next_call();
            let GrantedArgs { cookie, lock, .. } = call.args::<GrantedMsgArgs<'_>>().args;
            assert_eq!(lock, b.describe(range));
            a.rpc.ask(&GrantedResArgs { results: Res { cookie, status: Status::Denied } }, |()| ());
            b.rpc.ask(&GrantedResArgs { results: Res { cookie, status } }, |()| ());
        }
        assert_eq!((a.sees(ALL), server.stats().locks.waiting), (Some((Write, 2..3)), 0));

        b.rpc.ask(&UnlockMsgArgs { args: b.unlock_args(ALL) }, |()| ());
        assert_eq!(machine.next_call().args::<UnlockResArgs<'_>>().results, res(Status::Granted));
        assert_eq!(a.sees(ALL), None);
    }
}

#[test]
fn a_message_sent_again_under_a_new_xid_is_answered_but_not_run() {
    let Pair { a, b, machines: [_, machine], server } = &Pair::new(Udp);
    let send_lock = |args| {
        b.rpc.ask(&LockMsgArgs { args }, |()| ());
        machine.next_call().args::<LockResArgs<'_>>().results.status
    };
    let send_unlock = || {
        b.rpc.ask(&UnlockMsgArgs { args: b.unlock_args(ALL) }, |()| ());
        machine.next_call().args::<UnlockResArgs<'_>>().results.status
    };
    let first = b.lock_args(Write, ALL);
    assert_eq!([send_lock(first), send_unlock(), send_lock(first)], [Status::Granted; 3]);
    assert_eq!(a.sees(ALL), None);
    let second = LockArgs { cookie: Opaque(b"next"), ..first };
    assert_eq!([send_lock(second), send_unlock()], [Status::Granted; 2]);
    assert_eq!(a.sees(ALL), Some((Write, ALL)));

    b.unlock(ALL);
    a.take(Write, ALL);
    assert_eq!(send_lock(b.wait_args(Read, ALL)), Status::Blocked);
    assert_eq!(b.status(&b.cancel_args(Read, ALL)), Status::Granted);
    assert_eq!(send_lock(b.wait_args(Read, ALL)), Status::Denied);
    assert_eq!(server.stats().locks.waiting, 0);
}

#[test]
fn an_unanswered_grant_is_sent_again_and_only_an_acceptance_then_counts() {
    let Pair { a, b, machines: [_, machine], server } = &Pair::new(Udp);
    a.take(Write, ALL);
    b.rpc.ask(&LockMsgArgs { args: b.wait_args(Write, ALL) }, |()| ());
    machine.next_call().args::<LockResArgs<'_>>();
    a.unlock(ALL);
    machine.next_call().args::<GrantedMsgArgs<'_>>();
    let again = machine.next_copy();
    let cookie = again.args::<GrantedMsgArgs<'_>>().args.cookie;
    for (status, held) in [(Status::Denied, 0), (Status::Granted, 1)] {
        b.rpc.ask(&GrantedResArgs { results: Res { cookie, status } }, |()| ());
        assert_eq!((a.sees(ALL), server.stats().locks.held), (Some((Write, ALL)), held));
    }
}

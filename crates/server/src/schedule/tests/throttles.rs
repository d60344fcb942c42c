//! An export's rate limits, and how its clients share them.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use super::{Agenda, KIB, SECOND, address};
use crate::schedule::{Rates, Throttle, Usage};

fn rates(bytes: u64, calls: u32) -> Rates {
    Rates { bytes: NonZeroU64::new(bytes), calls: NonZeroU32::new(calls) }
}

fn usage(host: usize, bytes: usize, export_rates: Rates) -> Usage {
    let (flow, weight) = (address(host, 1).into(), NonZeroU32::MIN);
    Usage { flow, weight, bytes: bytes as u64, client_rates: Rates::default(), export_rates }
}

/// Checks how many calls each client makes in a second, with the given number in flight.
#[track_caller]
fn assert_rates<const N: usize>(clients: [(Usage, usize); N], expected: [usize; N]) {
    let (mut throttle, mut agenda, mut calls) = (Throttle::default(), Agenda::new(), [0; N]);
    for (client, (_, depth)) in clients.iter().enumerate() {
        (0..*depth).for_each(|_| agenda.after(Duration::ZERO, Some(client)));
    }
    while let Some(event) = agenda.next_before(100 * SECOND) {
        if let Some(client) = event {
            throttle.push(clients[client].0, client, agenda.now);
        }
        let (ready, alarm) = throttle.release(agenda.now);
        alarm.into_iter().for_each(|time| agenda.at(time, None));
        for client in ready {
            calls[client] += 1;
            agenda.after(SECOND / 100, Some(client));
        }
    }
    assert_eq!(calls.map(|calls: usize| (calls + 50) / 100), expected);
}

#[test]
fn clients_share_an_exports_limit_by_weight_and_not_by_their_calls_in_flight() {
    for limit in [rates(60 * 64 * KIB as u64, 0), rates(0, 60)] {
        let client = |host| usage(host, 64 * KIB, limit);
        assert_rates([(client(1), 64), (client(2), 4)], [30, 30]);
        let heavy = Usage { weight: NonZeroU32::new(2).unwrap(), ..client(2) };
        assert_rates([(client(1), 64), (heavy, 8)], [20, 40]);
    }
}

#[test]
fn what_a_clients_own_limit_leaves_goes_to_the_others() {
    let limited = Usage { client_rates: rates(0, 10), ..usage(1, 0, rates(0, 60)) };
    assert_rates([(limited, 16), (usage(2, 0, rates(0, 60)), 16)], [10, 50]);
}

#[test]
fn a_call_without_data_does_not_wait_for_the_limit_on_bytes() {
    let limit = rates(KIB as u64, 0);
    assert_rates([(usage(1, KIB, limit), 16), (usage(1, 0, limit), 1)], [1, 100]);
}

#[test]
fn a_client_does_not_pay_for_calls_that_were_withdrawn() {
    let limited = Usage { client_rates: rates(0, 1), ..usage(1, 0, rates(0, 1)) };
    let mut throttle = Throttle::default();
    (0..50).for_each(|call| throttle.push(limited, call, Duration::ZERO));
    assert_eq!(throttle.release(Duration::ZERO).0, [0]);
    assert_eq!(throttle.withdraw(|_| true).len(), 49);
    throttle.push(limited, 50, SECOND);
    assert_eq!(throttle.release(SECOND), (vec![50], None));
}

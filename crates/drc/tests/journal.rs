//! Entries in memory that outlives its process.

#![cfg(all(test, not(loom)))]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_drc::journal::{Key, Ring};

const KEY: [u8; 16] = *b"0123456789abcdef";

fn body(sequence: u64) -> Vec<u8> {
    vec![sequence as u8; sequence as usize * 7 % 60]
}

fn sealed(sequences: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut out = Vec::new();
    sequences.into_iter().for_each(|it| Key::new(KEY).seal(it, &body(it), &mut out));
    out
}

/// The numbers of the entries in `bytes`, whose bodies must be right.
fn found(bytes: &[u8]) -> Vec<u64> {
    let key = Key::new(KEY);
    let checked = key.entries(bytes).inspect(|it| assert_eq!(it.body, body(it.sequence)));
    let mut sequences: Vec<_> = checked.map(|entry| entry.sequence).collect();
    sequences.sort();
    sequences
}

#[test]
fn any_flipped_bit_loses_its_entry_and_no_other() {
    let (bytes, middle) = (sealed(1..=3), sealed([1]).len()..sealed(1..=2).len());
    for bit in middle.start * 8..middle.end * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(found(&damaged), [1, 3], "bit {bit}");
    }
}

#[test]
fn a_cut_entry_or_one_under_another_key_is_not_found() {
    let bytes = sealed(1..=2);
    (sealed([1]).len()..bytes.len()).for_each(|len| assert_eq!(found(&bytes[..len]), [1]));
    assert_eq!(Key::new([0; 16]).entries(&bytes).count(), 0);
}

#[test]
fn a_ring_keeps_its_newest_entries_wherever_its_writer_dies() {
    let (key, memory) = (Key::new(KEY), [const { AtomicU64::new(0) }; 100]);
    let snapshot = || memory.each_ref().map(|word| word.load(Relaxed));
    for sequence in 1..200 {
        let before = snapshot();
        Ring::open(&memory[..], &key).0.push(&sealed([sequence]));
        let after = snapshot();
        for cut in 0..=memory.len() {
            let torn = after[..cut].iter().chain(&before[cut..]);
            let torn: Vec<_> = torn.map(|&word| AtomicU64::new(word)).collect();
            let found = found(&Ring::open(&torn[..], &key).1);
            let newest = sequence - u64::from(cut < memory.len());
            assert!((sequence.max(7) - 6..=newest).all(|it| found.contains(&it)), "{found:?}");
        }
    }
}

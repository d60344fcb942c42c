//! Everything about a call, and the key, enters its fingerprint.

#![cfg(not(loom))]

use std::collections::HashSet;

use pacenfs_drc::Fingerprinter;

const KEY: [u8; 16] = *b"0123456789abcdef";

/// `bytes` itself, then with one bit flipped in each byte in turn.
fn variants(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let flipped = (0..bytes.len()).map(|index| {
        let mut variant = bytes.to_vec();
        variant[index] ^= 1 << (index % 8);
        variant
    });
    flipped.chain([bytes.to_vec()])
}

#[test]
fn the_same_call_under_the_same_key_has_the_same_fingerprint() {
    let [a, b] = [(); 2].map(|()| Fingerprinter::new(KEY).fingerprint(&[b"call"], &[9; 500]));
    assert_eq!(a, b);
}

#[test]
fn every_byte_of_the_key_counts() {
    let fingerprinter = |key: Vec<u8>| Fingerprinter::new(key.try_into().unwrap());
    let all = variants(&KEY).map(|key| fingerprinter(key).fingerprint(&[b"call"], &[]));
    assert_eq!(all.collect::<HashSet<_>>().len(), KEY.len() + 1);
}

#[test]
fn every_byte_of_every_part_counts() {
    let fingerprinter = Fingerprinter::new(KEY);
    let all = variants(&[0; 600])
        .map(|it| fingerprinter.fingerprint(&[&it[..19], &it[19..131], &it[131..]], &[]));
    assert_eq!(all.collect::<HashSet<_>>().len(), 601);
}

#[test]
fn every_byte_and_the_length_of_a_payload_count() {
    let fingerprinter = Fingerprinter::new(KEY);
    let lens = [0, 1, 7, 8, 63, 64, 65, 4095, 4096, 4107];
    let payloads = lens.iter().flat_map(|&len| variants(&[0; 4107][..len]));
    let all: HashSet<_> = payloads.map(|it| fingerprinter.fingerprint(&[b"call"], &it)).collect();
    assert_eq!(all.len(), lens.iter().map(|len| len + 1).sum());
}

#[test]
fn the_order_of_a_payloads_blocks_counts() {
    let fingerprinter = Fingerprinter::new(KEY);
    let with_block_at = |block: usize| {
        let mut payload = [0; 8192];
        payload[block * 8..][..8].copy_from_slice(b"contents");
        fingerprinter.fingerprint(&[b"call"], &payload)
    };
    assert_eq!((0..1024).map(with_block_at).collect::<HashSet<_>>().len(), 1024);
}

#[test]
fn moving_a_boundary_makes_another_call() {
    let calls: [(&[&[u8]], &[u8]); 7] = [
        (&[b"ab"], b""),
        (&[b"ab\0"], b""),
        (&[b"a", b"b"], b""),
        (&[b"ab", b""], b""),
        (&[b"", b"ab"], b""),
        (&[b"a"], b"b"),
        (&[], b"ab"),
    ];
    let fingerprinter = Fingerprinter::new(KEY);
    let all = calls.map(|(parts, payload)| fingerprinter.fingerprint(parts, payload));
    assert_eq!(HashSet::from(all).len(), calls.len());
}

//! Every parser that has no target of its own. The first byte chooses one.

#![no_main]

mod acl;
mod bucket_errors;
mod bucket_layout;
mod callbacks;
mod credentials;
mod lock_holders;
mod mount_table;
#[cfg(target_os = "linux")]
mod sockets;
mod urls;

use pacenfs_fuzz::sow;

struct Format {
    check: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

/// A corpus names them by their places, so a new one goes last.
const FORMATS: &[Format] = &[
    callbacks::GRANT_REPLY,
    callbacks::PORTMAPPER_REPLY,
    callbacks::UNIVERSAL_ADDRESS,
    lock_holders::LIST,
    bucket_layout::MARKER,
    bucket_layout::OBJECT_NAME,
    bucket_layout::INDEX_VALUE,
    bucket_layout::EXTENT_LIST,
    bucket_errors::ERROR,
    credentials::FILE,
    urls::BUCKET,
    urls::NFS,
    acl::LIST,
    mount_table::TABLE,
    #[cfg(target_os = "linux")]
    sockets::PROC_TABLE,
    #[cfg(target_os = "linux")]
    sockets::DIAG_REPLY,
    #[cfg(target_os = "linux")]
    sockets::PCB_LIST,
    bucket_layout::LEASE,
];

libfuzzer_sys::fuzz_target!(init: sow("formats", seeds()), |input| {
    let Some((choice, bytes)) = input.split_first() else { return };
    (FORMATS[usize::from(*choice) % FORMATS.len()].check)(bytes);
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    FORMATS.iter().zip(0..).flat_map(|(format, choice)| {
        (format.seeds)().into_iter().map(move |seed| [vec![choice], seed].concat())
    })
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

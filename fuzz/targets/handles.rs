//! What names a file from outside: handles, the file with the key that signs them, and mount
//! paths. The first byte chooses one.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use pacenfs::fuzzing::{
    MountPath, handle_claims_export, parse_key_file, sign_handle, verify_handle,
};
use pacenfs::store::FileId;
use pacenfs_fuzz::{sow, within_memory};

const KEY: [u8; 16] = *b"0123456789abcdef";
const HEADING: &str = "pacenfs handle key, format 1";

libfuzzer_sys::fuzz_target!(init: sow("handles", seeds()), |input| {
    let Some((choice, bytes)) = input.split_first() else { return };
    match choice % 4 {
        0 => within_memory(0, || check_handle(bytes)),
        1 => drop(check_damaged_handle(bytes)),
        2 => check_key_file(bytes),
        _ => check_mount_path(bytes),
    }
});

/// Only the one handle of a file is accepted for it.
fn check_handle(handle: &[u8]) {
    if let Some(id) = verify_handle(&KEY, handle) {
        assert_eq!(sign_handle(&KEY, id), handle);
        assert!(handle_claims_export(&KEY, handle));
    }
}

/// The input is a key, a file, and the bits to flip in its handle; any past its end are added.
fn check_damaged_handle(input: &[u8]) -> Option<()> {
    let (key, input) = input.split_first_chunk()?;
    let (volume, input) = input.split_first_chunk()?;
    let (inode, input) = input.split_first_chunk()?;
    let (generation, flips) = input.split_first_chunk()?;
    let id = FileId {
        volume: u32::from_be_bytes(*volume),
        inode: u64::from_be_bytes(*inode),
        generation: u32::from_be_bytes(*generation),
    };
    let signed = sign_handle(key, id);
    assert_eq!(verify_handle(key, &signed), Some(id));
    assert!(handle_claims_export(key, &signed));

    let mut damaged = signed.to_vec();
    damaged.resize(flips.len().max(signed.len()), 0);
    damaged.iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
    assert_eq!(verify_handle(key, &damaged).is_some(), damaged == signed);
    assert_eq!(verify_handle(key, &signed[..flips.len() % signed.len()]), None);
    Some(())
}

/// A damaged file must not pass for another key: but for case and spaces, it is what was written.
fn check_key_file(contents: &[u8]) {
    let Some(key) = parse_key_file(contents) else { return };
    let written = key_file(key);
    let read = String::from_utf8_lossy(contents).to_lowercase();
    assert!(read.split_whitespace().eq(written.split_whitespace()), "{read:?} is not {written:?}");
}

fn key_file(key: [u8; 16]) -> String {
    format!("{HEADING}\n{:032x}\n", u128::from_be_bytes(key))
}

fn check_mount_path(bytes: &[u8]) {
    let mut expected = PathBuf::from("/");
    for component in Path::new(OsStr::from_bytes(bytes)).components() {
        match component {
            Component::Normal(name) => expected.push(name),
            Component::ParentDir => drop(expected.pop()),
            _ => {}
        }
    }
    let (path, logged) = within_memory(1024 + 64 * bytes.len(), || {
        let path = MountPath::new(bytes);
        (path.to_bytes(), path.to_string())
    });
    assert_eq!(path, expected.as_os_str().as_bytes());
    assert!(logged.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{logged:?} can forge a log");
}

fn seeds() -> Vec<Vec<u8>> {
    let (handle, key_file) = (sign_handle(&KEY, FileId::new(7)), key_file(KEY));
    let inputs: [&[u8]; 4] = [&handle, &[0; 64], key_file.as_bytes(), b"//srv/./a/../b\n/"];
    inputs.iter().zip(0..).map(|(input, choice)| [&[choice], *input].concat()).collect()
}

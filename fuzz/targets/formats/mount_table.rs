//! `/proc/self/mountinfo`, in which anyone who may mount chooses some of the names.

use std::os::unix::ffi::OsStrExt;

use pacenfs_fuzz::within_memory;
use pacenfs_os::mounts;

use crate::{Format, texts};

const SEED: &str = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
                    31 20 8:17 / /mnt/my\\040disk rw shared:1 - xfs /dev/sdb1 rw\n";

pub const TABLE: Format = Format { check, seeds: || texts(&[SEED]) };

/// The input is read as a table, and then as a mount point, which must come back as it is.
fn check(input: &[u8]) {
    let mounts = within_memory(1024 + 32 * input.len(), || mounts::parse(input));
    assert!(mounts.len() <= input.split(|&byte| byte == b'\n').count());

    let name = escaped(input);
    let line = [&b"31 20 8:17 "[..], &name, b" ", &name, b" rw - xfs /dev/sdb1 rw\n"].concat();
    let mounts = mounts::parse(&line);
    assert!(matches!(&mounts[..], [it] if it.id == 31 && it.point.as_os_str().as_bytes() == input));
}

fn escaped(name: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::new();
    for &byte in name {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' => escaped.extend(format!("\\{byte:03o}").bytes()),
            _ => escaped.push(byte),
        }
    }
    escaped
}

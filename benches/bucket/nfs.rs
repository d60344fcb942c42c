//! One file, written and committed or read and checked, in calls of 1 MiB on one connection.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use pacenfs_xdr::nfs::{ReadArgs, Stable, WriteArgs};
use support::{Client, Transport};

use crate::common::{DEPTH, MIB, Result, failed, noise};

/// A slow reader is measured on what it has by then.
const READ_LIMIT: Duration = Duration::from_secs(20);

/// Returns how many MiB it moved.
pub fn stream(is_write: bool, size: usize, server: SocketAddr, path: &str) -> Result<usize> {
    let client = Client::connect(server, Transport::Tcp);
    let root = client.mount(path).map_err(failed)?;
    let file = if is_write { client.create(root, "stream") } else { client.lookup(root, "stream") };
    let (file, noise, started) = (file.map_err(failed)?, noise(MIB + size), Instant::now());
    let block = |index: usize| &noise[index..index + MIB];

    let (mut sent, mut waiting, mut verifiers) = (0, HashMap::new(), Vec::new());
    loop {
        while waiting.len() < DEPTH && sent < size && (is_write || started.elapsed() < READ_LIMIT) {
            let offset = (sent * MIB) as u64;
            let call = if is_write {
                client.start(&file.write(offset, block(sent), Stable::Unstable))
            } else {
                client.start(&ReadArgs { file: file.arg(), offset, count: MIB as u32 })
            };
            waiting.insert(call.xid, sent);
            sent += 1;
        }
        if waiting.is_empty() {
            break;
        }
        let reply = client.receive();
        let index = waiting.remove(&reply.xid()).ok_or("a reply to no call")?;
        if is_write {
            let written = reply.results::<WriteArgs<'_>>().map_err(failed)?;
            assert_eq!(written.count as usize, MIB);
            verifiers.push(written.verifier);
        } else {
            let read = reply.results::<ReadArgs<'_>>().map_err(failed)?;
            assert!(read.data.0 == block(index), "MiB {index} is wrong");
        }
    }
    if is_write {
        let committed = client.commit(file, 0, 0).map_err(failed)?;
        assert!(verifiers.iter().all(|verifier| *verifier == committed.verifier));
    }
    Ok(sent)
}

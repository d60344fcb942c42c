//! Clients that each unpack small files, one call at a time, as `tar` does through Linux's client.

use std::net::SocketAddr;
use std::thread;

use pacenfs_xdr::nfs::Stable;
use support::{Client, Transport, mode};

use crate::common::{Result, failed, noise};

const FILE_LEN: usize = 5000;

pub fn run(clients: usize, files_each: usize, server: SocketAddr) -> Result<()> {
    let threads = (0..clients).map(|number| {
        thread::spawn(move || unpack(&format!("{number}-of-{clients}"), files_each, server))
    });
    Vec::from_iter(threads).into_iter().try_for_each(|it| it.join().map_err(failed)?)
}

fn unpack(folder: &str, files: usize, server: SocketAddr) -> Result<()> {
    let (client, data) = (Client::connect(server, Transport::Tcp), noise(FILE_LEN));
    let dir = client.mkdir(client.mount("/export").map_err(failed)?, folder).map_err(failed)?;
    for number in 0..files {
        let file = client.create(dir, number.to_string()).map_err(failed)?;
        client.write_as(file, 0, &data, Stable::FileSync).map_err(failed)?;
        for bits in [0o600, 0o644] {
            client.setattr(file, mode(bits)).map_err(failed)?;
        }
    }
    Ok(())
}

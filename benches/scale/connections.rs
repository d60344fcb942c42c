//! The memory that a connection keeps once it has been used and has fallen idle.

use std::path::Path;
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::pattern;

use crate::server::Server;

const COUNTS: [u32; 2] = [500, 5000];
const TRANSFER: u32 = 128 << 10;

pub fn run(dir: &Path) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    fs::create_dir_all(dir)?;
    let data = pattern(TRANSFER as usize);
    fs::write(dir.join("file"), &data)?;
    for count in COUNTS {
        // Connections get half of the server's descriptors.
        let server = Server::start(dir, 2 * count + 1024);
        let file = server.client().lookup(server.root, "file").expect("LOOKUP");
        let connect = |_| {
            let client = server.client();
            client.write(file, 0, &data).expect("WRITE");
            assert!(client.read(file, 0, TRANSFER).expect("READ").0 == data);
            client
        };
        let before = server.resident_kib();
        let clients: Vec<_> = (0..count).map(connect).collect();
        let each = (server.resident_kib() - before) / f64::from(count);
        clients.iter().for_each(|client| client.null());
        println!("{count} idle connections: {each:.1} KiB each");
    }
    Ok(())
}

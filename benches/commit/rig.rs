//! A server on a scratch directory, and a client that keeps it busy at little cost of its own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pacenfs::WriteBackConfig;
use pacenfs::store::{ByteRange, LocalStore};
use pacenfs_xdr::nfs::{Stable, WriteArgs};
use rustix::fs::sendfile;
use rustix::net::{SendFlags, send};
use support::{Client, Fh, Reply, TestServer, Transport, builder, export, fragment, pattern};
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;
const IN_FLIGHT: u64 = 8;
const SERVED: &str = "served";
const LOCAL: &str = "local";
/// From a WRITE's offset to its data: the offset, the count, the stability and the data's length.
const OFFSET_TO_DATA: usize = 20;

pub struct Rig {
    client: Client,
    root: Fh,
    /// Carries the writes, with one head that is patched for each.
    stream: TcpStream,
    last_xid: u32,
    data: Vec<u8>,
    /// A file that holds `data`.
    cached: File,
    _server: TestServer,
    scratch: TempDir,
}

impl Rig {
    pub fn start(config: WriteBackConfig) -> Self {
        let parent = std::env::var_os("PACENFS_BENCH_DIR");
        let parent = parent.map_or(PathBuf::from(env!("CARGO_TARGET_TMPDIR")), PathBuf::from);
        let scratch = tempfile::tempdir_in(parent).expect("a scratch directory");
        let files = scratch.path().join("files");
        fs::create_dir(&files).expect("the export's directory");
        let export = export(LocalStore::open(files).expect("the store"));
        let export = export.state_dir(scratch.path().join("state"));
        let server = TestServer::start(builder().export(export).write_back(config));
        let (client, root) = server.mounted(Transport::Tcp);
        let stream = TcpStream::connect(server.addr()).expect("connect");
        stream.set_nodelay(true).expect("TCP_NODELAY");
        // As `pacenfs bench` does: BBR would space the segments with timers, even on loopback.
        socket2::SockRef::from(&stream).set_tcp_congestion(b"reno").ok();
        let data = pattern(MIB as usize);
        let mut cached = tempfile::tempfile_in(&scratch).expect("a file for the data");
        cached.write_all(&data).expect("write");
        Self { client, root, stream, last_xid: 0, data, cached, _server: server, scratch }
    }

    /// An empty file, with nothing left for the disk to do about earlier ones.
    pub fn new_file(&mut self) -> Fh {
        self.clear();
        self.client.create(self.root, SERVED).expect("CREATE")
    }

    /// Writes from the start of the file, in unstable calls of 1 MiB.
    pub fn write(&mut self, file: Fh, bytes: u64) {
        let call = self.client.prepare(&file.write(0, &self.data, Stable::Unstable));
        let mut head = fragment(&call.bytes, true);
        head.truncate(head.len() - self.data.len());
        let offset_at = head.len() - OFFSET_TO_DATA;
        let calls = bytes / MIB;
        for index in 0..calls + IN_FLIGHT {
            if index >= IN_FLIGHT {
                self.receive_write_reply();
            }
            if index < calls {
                self.last_xid += 1;
                head[4..8].copy_from_slice(&self.last_xid.to_be_bytes());
                head[offset_at..][..8].copy_from_slice(&(index * MIB).to_be_bytes());
                self.send_write(&head);
            }
        }
        assert_eq!(self.client.getattr(file).expect("GETATTR").size, bytes);
    }

    pub fn commit(&self, file: Fh, range: ByteRange) {
        let count = range.len().try_into().unwrap_or(0);
        self.client.commit(file, range.start, count).expect("COMMIT");
    }

    /// The same writes and an `fsync`, straight to the same directory.
    pub fn time_local_write(&mut self, bytes: u64) -> Duration {
        let path = self.scratch.path().join("files").join(LOCAL);
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let (mut file, start) = (file.expect("open"), Instant::now());
        (0..bytes / MIB).for_each(|_| file.write_all(&self.data).expect("write"));
        file.sync_all().expect("fsync");
        start.elapsed()
    }

    /// Like the kernel's client, it hands the socket pages of the cache and copies none.
    fn send_write(&self, head: &[u8]) {
        assert_eq!(send(&self.stream, head, SendFlags::MORE), Ok(head.len()));
        let mut sent = 0;
        while let rest @ 1.. = MIB - sent {
            sendfile(&self.stream, &self.cached, Some(&mut sent), rest as usize).expect("sendfile");
        }
    }

    pub fn clear(&self) {
        for name in self.client.names(self.root).expect("READDIR") {
            self.client.remove(self.root, name).expect("REMOVE");
        }
        rustix::fs::syncfs(File::open(self.scratch.path()).expect("open")).expect("syncfs");
    }

    fn receive_write_reply(&mut self) {
        let mut mark = [0; 4];
        self.stream.read_exact(&mut mark).expect("a record mark");
        let mut reply = vec![0; (u32::from_be_bytes(mark) << 1 >> 1) as usize];
        self.stream.read_exact(&mut reply).expect("a reply");
        let written = Reply(reply).results::<WriteArgs<'_>>().expect("WRITE");
        assert_eq!(u64::from(written.count), MIB);
    }
}

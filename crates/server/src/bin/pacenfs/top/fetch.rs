//! Getting a snapshot from a server's metrics port.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::Failure;
use crate::metrics::SNAPSHOT_PATH;
use crate::metrics::snapshot::Snapshot;

const PATIENCE: Duration = Duration::from_secs(5);
/// Many times the largest snapshot.
const MAX_RESPONSE_LEN: usize = 1 << 20;

pub(super) struct Source {
    name: String,
    addresses: Vec<SocketAddr>,
}

impl Source {
    /// Takes a host and a port, or the URL of the metrics.
    pub fn new(given: &str) -> Result<Self, Failure> {
        let name = given.trim_start_matches("http://").split('/').next().unwrap_or_default();
        let addresses = name.to_socket_addrs().map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => Failure::usage(format!(
                "{given:?} is not an address and a port, such as 127.0.0.1:9049"
            )),
            _ => Failure::new(format!("cannot find {given:?}: {error}")),
        })?;
        Ok(Self { name: name.into(), addresses: addresses.collect() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The error is a line for the user.
    pub fn fetch(&self) -> Result<Snapshot, String> {
        let name = &self.name;
        let stream = self.connect().map_err(|error| {
            format!(
                "nothing answers at {name}: {error}; start the server with --metrics {name}, or \
                 give top the address that its --metrics has"
            )
        })?;
        let snapshot = self.ask(stream).and_then(|response| parse(&response));
        snapshot.map_err(|error| {
            format!(
                "{name} does not answer like the metrics port of pacenfs {}: {error}; give top \
                 the address of --metrics, not that of --listen",
                env!("CARGO_PKG_VERSION")
            )
        })
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut stream = Err(ErrorKind::NotFound.into());
        for address in &self.addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(address, PATIENCE));
        }
        stream
    }

    fn ask(&self, mut stream: TcpStream) -> io::Result<Vec<u8>> {
        let request = format!("GET {SNAPSHOT_PATH} HTTP/1.0\r\nHost: {}\r\n\r\n", self.name);
        stream.write_all(request.as_bytes())?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let (start, mut response, mut piece) = (Instant::now(), Vec::new(), [0; 16 << 10]);
        while response.len() < MAX_RESPONSE_LEN && start.elapsed() < PATIENCE {
            match stream.read(&mut piece) {
                Ok(0) => return Ok(response),
                Ok(len) => response.extend(&piece[..len]),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other("its answer did not end"))
    }
}

pub(super) fn parse(bytes: &[u8]) -> io::Result<Snapshot> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(bytes), response.code) {
        (Ok(httparse::Status::Complete(body_at)), Some(200)) => {
            serde_json::from_slice(&bytes[body_at..])
                .map_err(|_| io::Error::other("its figures are in another format"))
        }
        (Ok(_), Some(code)) => Err(io::Error::other(format!("HTTP status {code}"))),
        _ => Err(io::Error::other("it does not speak HTTP")),
    }
}

//! Getting a snapshot from a server's admin socket or metrics port.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use hyper::header::HOST;
use hyper::{Method, Request, StatusCode};

use crate::admin::Choice;
use crate::failure::Failure;
use crate::http;
use crate::metrics::SNAPSHOT_PATH;
use crate::metrics::snapshot::Snapshot;

const DEFAULT_PORT: &str = "127.0.0.1:9049";
const TIMEOUT: Duration = Duration::from_secs(5);
/// Room for 50,000 exports.
const MAX_RESPONSE_LEN: usize = 16 << 20;

pub(super) enum Source {
    /// It is looked for each time, so that a server that restarts is found again.
    Socket(Choice),
    Port(Port),
}

pub(super) struct Port {
    name: String,
    addresses: Vec<SocketAddr>,
}

impl Source {
    /// With its first snapshot. Given nothing, it tries the admin socket and then the usual port.
    pub fn open(address: Option<&str>, choice: &Choice) -> Result<(Self, Snapshot), Failure> {
        let first = |source: Self| source.fetch().map(|snapshot| (source, snapshot));
        let opened = match address {
            Some(address) => first(Self::Port(Port::new(address)?)),
            None => match first(Self::Socket(choice.clone())) {
                Err(cause) if !choice.is_given() => {
                    first(Self::Port(Port::new(DEFAULT_PORT)?)).map_err(|_| cause)
                }
                opened => opened,
            },
        };
        opened.map_err(Failure::new)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Socket(_) => "this machine",
            Self::Port(port) => &port.name,
        }
    }

    /// The error is a line for the user.
    pub fn fetch(&self) -> Result<Snapshot, String> {
        match self {
            Self::Socket(choice) => choice.ask(Method::GET, SNAPSHOT_PATH),
            Self::Port(port) => port.fetch(),
        }
    }
}

impl Port {
    /// Takes a host and a port, or the URL of the metrics.
    fn new(given: &str) -> Result<Self, Failure> {
        let name = given.trim_start_matches("http://").split('/').next().unwrap_or_default();
        let addresses = name.to_socket_addrs().map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => Failure::usage(format!(
                "{given:?} is not an address and a port, such as 127.0.0.1:9049"
            )),
            _ => Failure::new(format!("cannot find {given:?}: {error}")),
        })?;
        Ok(Self { name: name.into(), addresses: addresses.collect() })
    }

    fn fetch(&self) -> Result<Snapshot, String> {
        let name = &self.name;
        let stream = self.connect().map_err(|error| {
            format!(
                "nothing answers at {name}: {error}; start the server with --metrics {name}, or \
                 give top the address that its --metrics has"
            )
        })?;
        self.ask(stream).map_err(|error| {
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
            stream = stream.or_else(|_| TcpStream::connect_timeout(address, TIMEOUT));
        }
        stream
    }

    fn ask(&self, stream: TcpStream) -> Result<Snapshot, Box<dyn Error + Send + Sync>> {
        stream.set_nonblocking(true)?;
        let adopt = || tokio::net::TcpStream::from_std(stream);
        let request = Request::get(SNAPSHOT_PATH).header(HOST, &self.name);
        let (status, body) = http::ask(adopt, request, TIMEOUT, MAX_RESPONSE_LEN)?;
        if status != StatusCode::OK {
            return Err(format!("HTTP status {}", status.as_u16()).into());
        }
        serde_json::from_slice(&body).map_err(|_| "its figures are in another format".into())
    }
}

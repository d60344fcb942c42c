//! Getting a snapshot from a server's metrics port.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;

use crate::failure::Failure;
use crate::metrics::SNAPSHOT_PATH;
use crate::metrics::snapshot::Snapshot;

const TIMEOUT: Duration = Duration::from_secs(5);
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

    #[tokio::main(flavor = "current_thread")]
    async fn ask(&self, stream: TcpStream) -> Result<Snapshot, Box<dyn Error + Send + Sync>> {
        stream.set_nonblocking(true)?;
        let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream)?);
        let request = Request::get(SNAPSHOT_PATH).header(HOST, &self.name).body(String::new())?;
        let (mut sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        let exchange = async {
            let response =
                sender.send_request(request).await.map_err(|_| "it does not speak HTTP")?;
            if response.status() != StatusCode::OK {
                return Err(format!("HTTP status {}", response.status().as_u16()).into());
            }
            Limited::new(response.into_body(), MAX_RESPONSE_LEN).collect().await
        };
        let body = tokio::time::timeout(TIMEOUT, exchange).await;
        let body = body.map_err(|_| "its answer did not end")??.to_bytes();
        serde_json::from_slice(&body).map_err(|_| "its figures are in another format".into())
    }
}

//! `--metrics`: Prometheus text, a health check, and the figures that `top` shows.

mod figures;
mod http;
mod prometheus;
pub(super) mod snapshot;

use std::convert::Infallible;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::time::Duration;

use hyper::StatusCode;
use pacenfs::Server;
use tokio::net::TcpListener;

pub(super) use self::figures::{Figures, Setup};
use self::http::Response;
use self::snapshot::Snapshot;
use crate::failure::Failure;

/// Where `top` finds a [`Snapshot`]. The format is private to the two.
pub(super) const SNAPSHOT_PATH: &str = "/top.json";
/// How long the health check waits for a worker.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// The HTTP port, if one was asked for.
pub(super) struct Endpoint(Option<TcpListener>);

impl Endpoint {
    pub async fn bind(address: Option<SocketAddr>) -> Result<Self, Failure> {
        let Some(address) = address else { return Ok(Self(None)) };
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::AddrInUse => {
                    "stop the program that has this port, or choose another with"
                }
                ErrorKind::PermissionDenied => "ports below 1024 need root; choose another with",
                _ => "choose an address of this machine with",
            };
            Failure::new(format!("cannot serve metrics on {address}: {error}; {remedy} --metrics"))
        })?;
        Ok(Self(Some(listener)))
    }

    pub fn announce(&self) {
        if let Some(Ok(address)) = self.0.as_ref().map(TcpListener::local_addr) {
            // Serving does not depend on anyone reading this.
            let _ = writeln!(
                io::stdout(),
                "\nMetrics are at http://{address}/metrics. Watch them with:\n  pacenfs top {address}"
            );
        }
    }

    /// A standby has no `server`. `trouble` says what keeps an export from being served.
    pub async fn serve(
        &self,
        server: Option<&Server>,
        setup: &Setup,
        trouble: impl Fn() -> Option<String>,
    ) -> Infallible {
        let Some(listener) = &self.0 else { return std::future::pending().await };
        let snapshot = |server: &Server| Snapshot::of(&server.stats(), setup);
        let ok = |content_type, body| Response { status: StatusCode::OK, content_type, body };
        let unavailable = |cause: &str| Response::text(StatusCode::SERVICE_UNAVAILABLE, cause);
        let respond = async |path: &str| match (path, server) {
            ("/health", _) if let Some(trouble) = trouble() => unavailable(&trouble),
            ("/health", Some(_)) => health().await,
            ("/metrics", Some(server)) => {
                ok(prometheus::CONTENT_TYPE, prometheus::Text(&snapshot(server)).to_string())
            }
            ("/metrics", None) => ok(prometheus::CONTENT_TYPE, String::new()),
            (SNAPSHOT_PATH, Some(server)) => {
                ok("application/json", serde_json::json!(snapshot(server)).to_string())
            }
            ("/health" | SNAPSHOT_PATH, None) => unavailable("standby"),
            _ => Response::text(StatusCode::NOT_FOUND, "pacenfs serves /metrics and /health"),
        };
        http::serve(listener, respond).await
    }
}

/// Healthy while the threads that serve calls still take on work.
async fn health() -> Response {
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async {}));
    match tokio::time::timeout(HEALTH_TIMEOUT, task).await {
        Ok(Ok(())) => Response::text(StatusCode::OK, "ok"),
        _ => Response::text(StatusCode::SERVICE_UNAVAILABLE, "every worker thread is stuck"),
    }
}

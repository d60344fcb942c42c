//! `--metrics`: Prometheus text, a health check, and the figures that `top` shows.

mod exports;
mod figures;
mod prometheus;
pub(super) mod snapshot;
pub(super) mod troubles;

use std::convert::Infallible;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::time::Duration;

use hyper::{Method, StatusCode};
use tokio::net::TcpListener;

pub(super) use self::exports::{ExportRow, Watched, rows as export_rows};
pub(super) use self::figures::{Figures, Setup};
use self::snapshot::Snapshot;
use crate::escape::shown;
use crate::failure::Failure;
use crate::http::{self, Response};
use crate::serve::board::Board;
use crate::systemd;

/// Where `top` finds a [`Snapshot`]. The format is private to the two.
pub(super) const SNAPSHOT_PATH: &str = "/top.json";
/// How long the health check waits for a worker.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);
/// For a whole exchange.
const TIMEOUT: Duration = Duration::from_secs(10);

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
            let mut text = format!("\nMetrics are at http://{address}/metrics");
            if !systemd::is_service() {
                text += &format!(". Watch them with:\n  pacenfs top {address}");
            }
            // Serving does not depend on anyone reading this.
            let _ = writeln!(io::stdout(), "{text}");
        }
    }

    pub async fn serve(&self, board: &Board) -> Infallible {
        let Some(listener) = &self.0 else { return std::future::pending().await };
        let respond = async |method: &Method, path: &str| match *method {
            Method::GET | Method::HEAD => respond(board, path).await,
            _ => Response::text(StatusCode::METHOD_NOT_ALLOWED, "405 Method Not Allowed"),
        };
        let accept = async || Ok(listener.accept().await?.0);
        http::serve(accept, async |stream| http::exchange(stream, TIMEOUT, &respond).await).await
    }
}

async fn respond(board: &Board, path: &str) -> Response {
    let unavailable = |cause: &str| Response::text(StatusCode::SERVICE_UNAVAILABLE, cause);
    let verdict = |trouble: Option<String>| {
        trouble.map_or_else(|| Response::text(StatusCode::OK, "ok"), |cause| unavailable(&cause))
    };
    match path {
        "/ready" => verdict(why_not_ready(board).await),
        "/health" => verdict(why_not_healthy(board).await),
        "/metrics" => {
            let body = prometheus::Text(&Snapshot::take_any(board).await).to_string();
            Response { status: StatusCode::OK, content_type: prometheus::CONTENT_TYPE, body }
        }
        SNAPSHOT_PATH => Snapshot::take(board)
            .await
            .map_or_else(|| unavailable("standby"), |it| Response::json(&it)),
        _ => Response::text(StatusCode::NOT_FOUND, "pacenfs serves /metrics, /health and /ready"),
    }
}

/// Ready while it is the one to serve its buckets, and its threads still take on work.
async fn why_not_ready(board: &Board) -> Option<String> {
    let standby = || board.server().is_none().then(|| "standby".into());
    if let Some(trouble) = board.bucket_trouble().or_else(standby) {
        return Some(trouble);
    }
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async {}));
    let is_alive = matches!(tokio::time::timeout(HEALTH_TIMEOUT, task).await, Ok(Ok(())));
    (!is_alive).then(|| "every worker thread is stuck".into())
}

/// A line for each trouble.
async fn why_not_healthy(board: &Board) -> Option<String> {
    if let Some(cause) = why_not_ready(board).await {
        return Some(cause);
    }
    let troubles = troubles::present(&Snapshot::take(board).await?).into_iter();
    let lines = Vec::from_iter(troubles.map(|(kind, text)| format!("{kind}: {}", shown(&text))));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

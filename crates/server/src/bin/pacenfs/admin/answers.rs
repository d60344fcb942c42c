//! What the server does for each request on the admin socket.

use std::net::IpAddr;
use std::time::Duration;

use hyper::{Method, StatusCode};
use pacenfs::ServerHandle;
use tokio::time::timeout;

use super::reports::{ClientRow, Export, FileRow, Finding, Freed, LastReload, Status};
use crate::escape::path_text;
use crate::http::Response;
use crate::metrics::snapshot::Snapshot;
use crate::metrics::{self, ExportRow, SNAPSHOT_PATH, Watched, troubles};
use crate::serve::board::{Board, Phase};

/// How long a request waits for an action, which goes on after that.
pub(super) const ACTION_TIMEOUT: Duration = Duration::from_secs(60);

struct Refusal(StatusCode, String);

impl From<pacenfs::Error> for Refusal {
    fn from(error: pacenfs::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

pub(super) async fn respond(board: &Board, method: &Method, path: &str) -> Response {
    let answer = route(board, method, path).await;
    answer.unwrap_or_else(|Refusal(status, cause)| Response::text(status, &cause))
}

async fn route(board: &Board, method: &Method, path: &str) -> Result<Response, Refusal> {
    let server = || board.server().ok_or_else(|| not_serving(board));
    let words = Vec::from_iter(path.split('/').skip(1));
    Ok(match (method, &words[..]) {
        (&Method::GET, ["status"]) => Response::json(&status(board).await),
        (&Method::GET, ["exports"]) => Response::json(&exports(board).await),
        (&Method::GET, ["clients"]) => {
            Response::json(&Vec::from_iter(server()?.clients()?.into_iter().map(ClientRow::from)))
        }
        (&Method::GET, ["locks"]) => {
            Response::json(&Vec::from_iter(server()?.locks().await?.into_iter().map(FileRow::from)))
        }
        (&Method::GET, _) if path == SNAPSHOT_PATH => {
            Response::json(&Snapshot::take(board).await.ok_or_else(|| not_serving(board))?)
        }
        (&Method::POST, ["locks", "free", address]) => free(&server()?, parse(address)?).await?,
        (&Method::POST, ["kick", address]) => kick(&server()?, parse(address)?).await?,
        (&Method::POST, ["reload"]) if !board.can_reload() => {
            let cause = "the server was started without --config, so there is nothing to reload";
            return Err(Refusal(StatusCode::CONFLICT, cause.into()));
        }
        (&Method::POST, ["reload"]) => {
            Response::json(&in_time("the reload", board.reload()).await?)
        }
        _ => return Err(Refusal(StatusCode::NOT_FOUND, "the server knows no such request".into())),
    })
}

fn parse(address: &str) -> Result<IpAddr, Refusal> {
    let bad = |_| Refusal(StatusCode::BAD_REQUEST, "expected an IP address".into());
    address.parse().map(|address: IpAddr| address.to_canonical()).map_err(bad)
}

fn state(board: &Board) -> &'static str {
    match board.phase() {
        Phase::Starting => "starting",
        Phase::StandingBy => "standby",
        Phase::Serving(_) => "serving",
        Phase::Stopping => "stopping",
    }
}

fn not_serving(board: &Board) -> Refusal {
    let cause = format!("the server takes no calls at present; its state is `{}`", state(board));
    Refusal(StatusCode::SERVICE_UNAVAILABLE, cause)
}

async fn in_time<T>(what: &str, action: impl Future<Output = T>) -> Result<T, Refusal> {
    timeout(ACTION_TIMEOUT, action).await.map_err(|_| {
        let seconds = ACTION_TIMEOUT.as_secs();
        let cause = format!("{what} has not ended after {seconds} s, and goes on; a disk may hang");
        Refusal(StatusCode::SERVICE_UNAVAILABLE, cause)
    })
}

async fn free(server: &ServerHandle, address: IpAddr) -> Result<Response, Refusal> {
    match in_time("freeing the locks", server.free_locks(address)).await?? {
        0 => Err(Refusal(StatusCode::NOT_FOUND, format!("{address} has no locks"))),
        freed => {
            tracing::warn!(client = %address, freed, "freed a client's locks for an administrator");
            Ok(Response::json(&Freed { address, freed }))
        }
    }
}

async fn kick(server: &ServerHandle, address: IpAddr) -> Result<Response, Refusal> {
    let unknown = || Refusal(StatusCode::NOT_FOUND, format!("{address} is not a client"));
    let client = server.kick(address).await?.ok_or_else(unknown)?;
    tracing::warn!(client = %address, "kicked a client for an administrator");
    Ok(Response::json(&ClientRow::from(client)))
}

async fn exports(board: &Board) -> Vec<Export> {
    let stats = board.server().and_then(|server| server.stats().ok());
    let (watched, stats) = (board.exports(), stats.map(|stats| stats.exports).unwrap_or_default());
    let rows = metrics::export_rows(&watched, &stats, board.setup.stuck_after()).await;
    let export = |(row, watched): (ExportRow, &Watched)| Export {
        row,
        clients: watched.clients.clone(),
        withheld_because: watched.withheld.clone(),
    };
    rows.into_iter().zip(&*watched).map(export).collect()
}

async fn status(board: &Board) -> Status {
    let now = Snapshot::take_any(board).await;
    let failed_syncs = troubles::failed_syncs(now.figures.verifier_changes);
    let findings = (failed_syncs.map(|text| ("failed_sync", text)).into_iter())
        .chain(board.bucket_trouble().map(|text| ("bucket", text)))
        .chain(troubles::present(&now))
        .chain(troubles::failing_lookups(&now).map(|text| ("name_service", text)));
    let clients = board.server().and_then(|server| server.clients().ok());
    Status {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        state: state(board).into(),
        address: board.address(),
        uptime_seconds: board.setup.uptime().as_secs_f64(),
        config: board.file.as_deref().map(|file| path_text(file).into()),
        audit_log: board.audit.as_ref().map(|audit| path_text(&audit.path).into()),
        audit_lost_calls: board.audit.as_ref().map_or(0, |audit| audit.lost()),
        exports: board.exports().len(),
        clients: clients.map_or(0, |clients| clients.len()),
        connections: now.figures.tcp_connections as usize,
        locks: now.figures.locks as usize,
        lock_waiters: now.figures.lock_waiters as usize,
        dirty_bytes: now.figures.dirty_bytes as u64,
        last_reload: (board.last_reload()).map(|it| LastReload {
            age_seconds: it.at.elapsed().as_secs_f64(),
            outcome: it.outcome,
        }),
        findings: findings.map(|(kind, text)| Finding { kind: kind.into(), text }).collect(),
    }
}

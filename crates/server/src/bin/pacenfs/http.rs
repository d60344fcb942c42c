//! HTTP with one request for each connection, bounded in number, size and time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{sleep, timeout};

/// One more closes the oldest, so that idle connections cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_LEN: usize = 8 << 10;
/// The pause after `accept` fails, as it does while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Response {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn text(status: StatusCode, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }

    pub fn json(value: &impl serde::Serialize) -> Self {
        match serde_json::to_string(value) {
            Ok(body) => Self { status: StatusCode::OK, content_type: "application/json", body },
            Err(error) => Self::text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        }
    }
}

/// Has `exchange` serve each connection. It spawns nothing, so it answers even while every worker
/// is busy.
pub(crate) async fn serve<S>(
    accept: impl AsyncFn() -> io::Result<S>,
    exchange: impl AsyncFn(S) -> io::Result<()>,
) -> Infallible {
    let mut open = VecDeque::<LocalBoxFuture<'_, _>>::new();
    loop {
        let exchanges = poll_fn(|cx| {
            open.retain_mut(|exchange| exchange.as_mut().poll(cx).is_pending());
            Poll::Pending
        });
        let accept = async {
            loop {
                match accept().await {
                    Ok(stream) => break stream,
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                }
            }
        };
        let stream = tokio::select! {
            biased;
            never = exchanges => return never,
            stream = accept => stream,
        };
        if open.len() == MAX_CONNECTIONS {
            open.pop_front();
        }
        open.push_back(Box::pin(exchange(stream)));
    }
}

/// Answers with what `respond` makes of the method and path, all within `limit`.
pub(crate) async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    limit: Duration,
    respond: &impl AsyncFn(&Method, &str) -> Response,
) -> io::Result<()> {
    let service = service_fn(async |request: Request<Incoming>| {
        let Response { status, content_type, body } =
            respond(request.method(), request.uri().path()).await;
        let mut response = hyper::Response::builder().status(status);
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response = response.header(ALLOW, "GET, HEAD");
        }
        response
            .header(CONTENT_TYPE, content_type)
            .header(CONTENT_LENGTH, body.len())
            .header(CONNECTION, "close")
            .body(body)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_LEN);
    http.title_case_headers(true).auto_date_header(false);
    let exchange = async {
        // hyper has itself answered a request that it refuses.
        let _ = http.serve_connection(TokioIo::new(&mut stream), service).await;
        // Closing with bytes unread would reset the connection, and could lose the response.
        tokio::io::copy(&mut stream.take(MAX_REQUEST_LEN as u64), &mut tokio::io::sink()).await
    };
    timeout(limit, exchange).await?.map(drop)
}

/// Sends `request` over the stream that `connect` gives, and reads at most `max_len` bytes.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn ask<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    connect: impl FnOnce() -> io::Result<S>,
    request: hyper::http::request::Builder,
    limit: Duration,
    max_len: usize,
) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(connect()?)).await?;
    tokio::spawn(connection);
    let exchange = async {
        let response = sender.send_request(request.body(String::new())?).await;
        let response = response.map_err(|_| "it gave no answer in HTTP")?;
        let status = response.status();
        Ok((status, Limited::new(response.into_body(), max_len).collect().await?.to_bytes()))
    };
    let late = |_| format!("it did not answer within {} s", limit.as_secs());
    timeout(limit, exchange).await.map_err(late)?
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_trickles_in_is_cut_off() {
        let (mut client, server) = tokio::io::duplex(64);
        let trickle = async {
            client.write_all(b"GET /").await.unwrap();
            while client.write_all(b"a").await.is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
        };
        let respond = async |_: &Method, _: &str| Response::text(StatusCode::OK, "");
        let (ended, ()) =
            tokio::join!(exchange(server, Duration::from_secs(10), &respond), trickle);
        assert_eq!(ended.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}

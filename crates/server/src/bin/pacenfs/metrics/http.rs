//! An HTTP server that takes one GET for each connection, bounded in number, size and time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

/// One more closes the oldest, so that idle connections cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_LEN: usize = 8 << 10;
/// For the whole exchange.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after `accept` fails, as it does while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Response {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn text(status: StatusCode, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }
}

/// Answers with what `respond` makes of each path. It spawns nothing, so it answers even while every
/// worker is busy.
pub(super) async fn serve(
    listener: &TcpListener,
    respond: impl AsyncFn(&str) -> Response,
) -> Infallible {
    let mut open = VecDeque::<LocalBoxFuture<'_, _>>::new();
    loop {
        let exchanges = poll_fn(|cx| {
            open.retain_mut(|exchange| exchange.as_mut().poll(cx).is_pending());
            Poll::Pending
        });
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => break stream,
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
        open.push_back(Box::pin(exchange(stream, &respond)));
    }
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: &impl AsyncFn(&str) -> Response,
) -> io::Result<()> {
    let service = service_fn(async |request: Request<Incoming>| {
        let Response { status, content_type, body } = match *request.method() {
            Method::GET | Method::HEAD => respond(request.uri().path()).await,
            _ => Response::text(StatusCode::METHOD_NOT_ALLOWED, "405 Method Not Allowed"),
        };
        hyper::Response::builder()
            .status(status)
            .header(CONTENT_TYPE, content_type)
            .header(CONTENT_LENGTH, body.len())
            .header(ALLOW, "GET, HEAD")
            .header(CONNECTION, "close")
            .body(body)
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_LEN);
    http.title_case_headers(true).auto_date_header(false);
    let exchange = async {
        // hyper has itself answered a request that it refuses.
        let _ = http.serve_connection(TokioIo::new(&mut stream), service).await;
        // Closing with bytes unread would reset the connection, and could lose the response.
        tokio::io::copy(&mut stream.take(MAX_REQUEST_LEN as u64), &mut tokio::io::sink()).await
    };
    timeout(TIMEOUT, exchange).await?.map(drop)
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
        let respond = async |_: &str| Response::text(StatusCode::OK, "");
        let (ended, ()) = tokio::join!(exchange(server, &respond), trickle);
        assert_eq!(ended.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}

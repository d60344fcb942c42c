//! Just enough HTTP: one GET for each connection, bounded in number, size and time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

/// One more closes the oldest, so that idle connections cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_LEN: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// For the whole exchange.
const PATIENCE: Duration = Duration::from_secs(10);
/// The pause after `accept` fails, as it does while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub const OK: &str = "200 OK";

    pub fn text(status: &'static str, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }
}

/// Answers with what `respond` makes of each path. It spawns nothing, so it answers even while every
/// worker is busy.
pub(super) async fn serve(
    listener: TcpListener,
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
    let exchange = async {
        let request = read_request(&mut stream).await?;
        let Response { status, content_type, body } = match &request {
            Request::Get(path) | Request::Head(path) => respond(path).await,
            Request::Bad(status) => Response::text(status, status),
        };
        let length = body.len();
        let body = if matches!(request, Request::Head(_)) { "" } else { &body };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
        );
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with bytes unread would reset the connection, and could lose the response.
        tokio::io::copy(&mut stream.take(MAX_REQUEST_LEN as u64), &mut tokio::io::sink()).await
    };
    timeout(PATIENCE, exchange).await?.map(drop)
}

pub(super) enum Request {
    Get(String),
    Head(String),
    /// With the status that says why.
    Bad(&'static str),
}

pub(super) async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Request> {
    let (mut bytes, mut stream) = (Vec::with_capacity(1024), stream.take(MAX_REQUEST_LEN as u64));
    while stream.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Partial) => continue,
            Ok(httparse::Status::Complete(_)) => {}
            Err(_) => return Ok(Request::Bad("400 Bad Request")),
        }
        let path = request.path.and_then(|path| path.split('?').next()).unwrap_or_default().into();
        return Ok(match request.method {
            Some("GET") => Request::Get(path),
            Some("HEAD") => Request::Head(path),
            _ => Request::Bad("405 Method Not Allowed"),
        });
    }
    match stream.limit() {
        0 => Ok(Request::Bad("431 Request Header Fields Too Large")),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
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
        let respond = async |_: &str| Response::text(Response::OK, "");
        let (ended, ()) = tokio::join!(exchange(server, &respond), trickle);
        assert_eq!(ended.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}

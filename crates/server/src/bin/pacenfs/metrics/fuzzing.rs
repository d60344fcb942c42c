//! The reader of requests to the metrics port, for the fuzz targets.

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use super::http::{Request, read_request};

/// The path that a request in two pieces asks for, or the status that refuses it. `None` if it is
/// cut short.
pub fn read_metrics_request(first: &[u8], second: &[u8]) -> Option<Result<String, &'static str>> {
    match read_request(&mut first.chain(second)).now_or_never()?.ok()? {
        Request::Get(path) | Request::Head(path) => Some(Ok(path)),
        Request::Bad(status) => Some(Err(status)),
    }
}

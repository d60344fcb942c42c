//! The client's errors.

use std::io;
use std::time::Duration;

use pacenfs_xdr::rpc::{Denial, Outcome};

/// Why a call got no results. None of these holds text from the server.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error("the server sent no reply for {0:?}")]
    Silent(Duration),
    #[error("the server sent a record that is too large to be a reply")]
    Oversized,
    #[error("the server's reply is malformed: {0}")]
    Malformed(#[from] pacenfs_xdr::Error),
    #[error("the server sent a call where a reply was due")]
    NotAReply,
    #[error("the server did not run the call: {0:?}")]
    NotRun(Outcome),
    #[error("the server denied the call: {0:?}")]
    Denied(Denial),
}

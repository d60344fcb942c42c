//! A small RPC client that trusts nothing a server sends.
//!
//! A [`Link`] carries messages, [`Calls`] pairs replies with calls and decides on resends, and a
//! [`Connection`] joins the two for those who make one call at a time.

#![allow(missing_docs, reason = "only pacenfs uses it")]

mod calls;
mod connection;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod link;
mod local;
mod message;
mod records;
mod retry;
mod stream;

use std::io;
use std::time::Duration;

pub use calls::Calls;
pub use connection::Connection;
pub use link::{Link, Route, Transport};
pub use local::LocalConnection;
pub use message::{Credential, Reply};
use pacenfs_xdr::rpc::{Denial, Outcome};
pub use retry::{RetryPolicy, Timer};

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

//! A small RPC client that trusts nothing a server sends.
//!
//! A [`Link`] carries messages, [`Calls`] pairs replies with calls and decides on resends, and a
//! [`Connection`] joins the two for those who make one call at a time.

#![allow(missing_docs, reason = "only pacenfs uses it")]

mod calls;
mod connection;
mod error;
mod link;
mod message;
mod poller;
mod retry;
mod stream;
mod tls;

pub use calls::Calls;
pub use connection::Connection;
pub use error::Error;
pub use link::{Link, Route, Transport};
pub use message::{Credential, Reply};
pub use poller::{Interest, Poller};
pub use retry::{RetryPolicy, Timer};
pub use tls::Tls;

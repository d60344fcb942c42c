//! A load generator for any NFSv3 server.
//!
//! A [`Session`] makes a scratch folder on the server and runs each [`Plan`] in it. A plan is groups
//! of clients, each client with a [`script`]. The result is a [`Measurement`].

#![allow(missing_docs, reason = "only pacenfs uses it")]

mod block;
mod checker;
mod client;
mod engine;
mod error;
pub mod kernel;
mod pattern;
mod plan;
mod request;
pub mod script;
mod session;
mod tally;
pub mod timeline;
mod url;

pub use block::{Block, FileIndex};
pub use checker::Fault;
pub use engine::Event;
pub use error::{Doing, Error};
pub use pattern::MAX_TRANSFER;
pub use plan::{Group, Plan, Profile, Reading, Script, Step};
pub use request::{Page, Request};
pub use session::{Console, Limits, ProgressLine, Session, Target};
pub use tally::{Measurement, Series, Share, Tally};
pub use url::Url;

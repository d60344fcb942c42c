//! ONC RPC (RFC 5531): from a message to its reply.
//!
//! The [`Dispatcher`] reads a call's `header`, authenticates it, and looks for it in the duplicate
//! request `cache`. A new [`Call`] is then served by its [`Program`], which returns [`Results`].
//! Programs never see a credential's bytes and never write a header.

mod accounts;
mod cache;
mod call;
mod dispatcher;
mod gss;
mod header;
mod peer;
mod program;
mod registry;
mod reply;
mod request;
mod security;
mod stream_client;
mod tls;
mod topic;
mod trace;

pub(crate) use self::cache::Likeness;
pub(crate) use self::call::Call;
pub(crate) use self::dispatcher::{Admission, Dispatcher, Unsealing};
#[cfg(any(test, fuzzing))]
pub use self::gss::toy::Toy;
pub use self::gss::{Kerberos, KerberosError};
pub(crate) use self::peer::{Peer, Protocol, canonical};
pub(crate) use self::program::{
    Access, Class, Description, Plan, Procedure, Program, ProgramId, Subject,
};
pub(crate) use self::registry::Registry;
pub(crate) use self::reply::{Fault, Reply, Results};
pub(crate) use self::request::{Remembered, Request};
pub use self::security::SecurityStats;
pub(crate) use self::security::{Refusals, Security};
pub use self::stream_client::StreamClient;
pub use self::tls::{Expiry, Tls, TlsConfig, TlsError, TlsPart};
pub(crate) use self::tls::{Standing, probe};
pub(crate) use self::topic::Topic;
pub(crate) use crate::export::ExportKey;

//! What RPCSEC_GSS needs of the cryptography beneath it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

/// A user's uid and gid, if there is such a user.
pub(crate) type Ids = Option<(u32, u32)>;
/// It may block for as long as the user database takes.
pub(crate) type FindUser = fn(Arc<str>) -> io::Result<Ids>;

pub(crate) trait Mechanism: Send + Sync + 'static {
    /// Checks a client's ticket. It may block.
    fn accept(&self, ticket: &[u8]) -> Result<Accepted, Rejected>;

    fn users(&self) -> FindUser;
}

pub(crate) struct Accepted {
    pub keys: Box<dyn Keys>,
    /// The same again.
    pub bulk_keys: Box<dyn Keys>,
    /// Proves the server to the client.
    pub token: Vec<u8>,
    pub principal: String,
    /// `None` for a principal that is anonymous here.
    pub user_name: Option<String>,
    pub lifetime: Duration,
}

pub(crate) struct Rejected {
    /// The statuses of GSS-API, for the client.
    pub major: u32,
    pub minor: u32,
    /// For the log, with the remedy.
    pub cause: String,
}

/// What one client shares with the server.
pub(crate) trait Keys: Send {
    fn sign(&mut self, data: &[u8]) -> Option<Bytes>;

    fn verify(&mut self, data: &[u8], checksum: &[u8]) -> bool;

    fn encrypt(&mut self, data: &[u8]) -> Option<Bytes>;

    fn decrypt(&mut self, token: &[u8]) -> Option<Bytes>;
}

//! Why a benchmark could not be run, or cannot be believed.

use std::io;

use pacenfs_client as client;
use pacenfs_xdr::nfs::Procedure;

use crate::checker::Fault;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Call(#[from] client::Error),
    #[error("{} failed: {fault}", procedure.name())]
    Fault { procedure: Procedure, fault: Fault },
    #[error("cannot {action}: {cause}")]
    Cannot { action: String, cause: String },
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Call(error.into())
    }
}

impl From<(Procedure, Fault)> for Error {
    fn from((procedure, fault): (Procedure, Fault)) -> Self {
        Self::Fault { procedure, fault }
    }
}

/// Says what was being done when an error came.
pub trait Doing<T> {
    /// `action` follows the word "cannot".
    fn doing(self, action: impl ToString) -> Result<T, Error>;
}

impl<T, E: ToString> Doing<T> for Result<T, E> {
    fn doing(self, action: impl ToString) -> Result<T, Error> {
        self.map_err(|cause| Error::Cannot { action: action.to_string(), cause: cause.to_string() })
    }
}

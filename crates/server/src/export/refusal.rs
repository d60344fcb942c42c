//! Why a call is not served.

use super::protection::Shortfall;

const INSECURE: &str = "let any user claim any uid with --insecure (`insecure = true` in TOML, \
                        `insecure` in an exports file)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the handle was not made by this server")]
    Forged,
    #[error("it is not exported")]
    NotExported,
    #[error("no rule of the export allows this client")]
    NotAllowed,
    #[error(
        "the export's rule requires a source port below 1024; call as root (on macOS, mount with \
         resvport), or {INSECURE}"
    )]
    UnprivilegedPort,
    #[error("cannot tell which local account is calling; call 127.0.0.1 over TCP, or {INSECURE}")]
    UnknownAccount,
    #[error(
        "it is on a mount that the export hides; export that mount to this client, or show it \
         (`crossmnt` in an exports file)"
    )]
    Hidden,
    #[error(
        "the export waits for a file system to be mounted, or is withheld for an error in the log"
    )]
    Withheld,
    #[error("the caller's host name or groups cannot be looked up just now")]
    TryLater,
    #[error(transparent)]
    Unprotected(Shortfall),
}

/// Why a call did not get to a file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refused {
    #[error(transparent)]
    ByRule(#[from] Refusal),
    #[error(transparent)]
    ByStore(#[from] pacenfs_store::Error),
}

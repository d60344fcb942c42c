//! A checked name in a directory.

use super::{Error, Result};

/// One component of a path: 1 to 255 bytes in no particular encoding, with no `/` or NUL, and
/// neither `.` nor `..`. So it can never lead out of its directory.
///
/// It is shown with all but printable ASCII escaped, so that it cannot forge a line in a log.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Debug, derive_more::Display)]
#[display("{}", _0.escape_ascii())]
#[debug("\"{self}\"")]
pub struct Name(smallvec::SmallVec<[u8; 32]>);

impl Name {
    /// The most bytes in a name.
    pub const MAX_LEN: usize = 255;

    /// Checks `bytes`.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self> {
        match bytes.as_ref() {
            b"" | b"." | b".." => Err(Error::Invalid),
            bytes if bytes.len() > Self::MAX_LEN => Err(Error::NameTooLong),
            bytes if bytes.contains(&b'/') || bytes.contains(&0) => Err(Error::Invalid),
            bytes => Ok(Self(smallvec::SmallVec::from_slice(bytes))),
        }
    }

    /// The name as the client sent it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

//! How a procedure fails.

use pacenfs_xdr::Encode;
use pacenfs_xdr::nfs::Status;
use pacenfs_xdr::nfs::{Attr, Linked, Procedure, Renamed, Wcc};

use crate::export::{Refusal, Refused};
use crate::rpc::Results;
use crate::store;

macro_rules! errors {
    ($($variant:ident $name:literal,)*) => {
        /// The errors of RFC 1813, section 2.6. Unlike [`Status`], it belongs to this crate, so `?`
        /// can turn a store's error into one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Error {
            $($variant = Status::$variant as isize,)*
        }

        /// Each error's number, and its name in the RFC. Those of MOUNT are among them.
        pub(crate) const ERRORS: &[(u32, &str)] = &[$((Error::$variant as u32, $name),)*];
    };
}

errors! {
    Perm "PERM",
    NoEnt "NOENT",
    Io "IO",
    NxIo "NXIO",
    Access "ACCES",
    Exist "EXIST",
    XDev "XDEV",
    NoDev "NODEV",
    NotDir "NOTDIR",
    IsDir "ISDIR",
    Inval "INVAL",
    FBig "FBIG",
    NoSpc "NOSPC",
    RoFs "ROFS",
    MLink "MLINK",
    NameTooLong "NAMETOOLONG",
    NotEmpty "NOTEMPTY",
    DQuot "DQUOT",
    Stale "STALE",
    Remote "REMOTE",
    BadHandle "BADHANDLE",
    NotSync "NOT_SYNC",
    BadCookie "BAD_COOKIE",
    NotSupp "NOTSUPP",
    TooSmall "TOOSMALL",
    ServerFault "SERVERFAULT",
    BadType "BADTYPE",
    Jukebox "JUKEBOX",
}

/// A procedure's results, or its error with the attributes `F` that it sends on failure.
pub(super) type Outcome<F> = Result<Results, Failure<F>>;

pub(super) struct Failure<F> {
    pub error: Error,
    pub body: F,
}

impl<F: Default> From<Error> for Failure<F> {
    fn from(error: Error) -> Self {
        Self { error, body: F::default() }
    }
}

impl<F: Encode> From<Failure<F>> for Results {
    fn from(Failure { error, body }: Failure<F>) -> Self {
        let mut results = Self::error(error as u32, &body);
        results.asks_for_retry = error == Error::Jukebox;
        results
    }
}

/// The reply that `procedure` gives for `error`, with no attributes. NULL cannot fail.
pub(super) fn failure(procedure: Procedure, error: Error) -> Results {
    use Procedure as P;
    fn bare<F: Default + Encode>(error: Error) -> Results {
        Failure::<F>::from(error).into()
    }
    match procedure {
        P::Null => Results::new(&()),
        P::GetAttr => bare::<()>(error),
        P::Lookup | P::Access | P::ReadLink | P::Read => bare::<Option<Attr>>(error),
        P::ReadDir | P::ReadDirPlus => bare::<Option<Attr>>(error),
        P::FsStat | P::FsInfo | P::PathConf => bare::<Option<Attr>>(error),
        P::SetAttr | P::Write | P::Commit | P::Remove | P::RmDir => bare::<Wcc>(error),
        P::Create | P::MkDir | P::Symlink | P::MkNod => bare::<Wcc>(error),
        P::Rename => bare::<Renamed>(error),
        P::Link => bare::<Linked>(error),
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::NotPermitted => Self::Perm,
            store::Error::AccessDenied => Self::Access,
            store::Error::NotFound => Self::NoEnt,
            store::Error::Stale => Self::Stale,
            store::Error::Exists => Self::Exist,
            store::Error::NotDirectory => Self::NotDir,
            store::Error::IsDirectory => Self::IsDir,
            store::Error::NotEmpty => Self::NotEmpty,
            store::Error::CrossesVolumes => Self::XDev,
            store::Error::Invalid => Self::Inval,
            store::Error::NameTooLong => Self::NameTooLong,
            store::Error::TooManyLinks => Self::MLink,
            store::Error::TooLarge => Self::FBig,
            store::Error::NoSpace => Self::NoSpc,
            store::Error::QuotaExceeded => Self::DQuot,
            store::Error::ReadOnly => Self::RoFs,
            store::Error::Unsupported => Self::NotSupp,
            store::Error::TryLater => Self::Jukebox,
            _ => Self::Io,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forged => Self::BadHandle,
            Refusal::NotExported => Self::Stale,
            Refusal::TryLater => Self::Jukebox,
            Refusal::NotAllowed
            | Refusal::Hidden
            | Refusal::UnprivilegedPort
            | Refusal::UnknownAccount
            | Refusal::Unprotected(_)
            | Refusal::Withheld => Self::Access,
        }
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::ByRule(refusal) => refusal.into(),
            Refused::ByStore(error) => error.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use pacenfs_xdr::{mount, nfs};

    use super::*;

    #[test]
    fn every_error_on_the_wire_has_its_own_name() {
        let nfs = nfs::Status::ALL.iter().map(|&error| (error as u32, format!("{error:?}")));
        let mount = mount::Status::ALL.iter().map(|&error| (error as u32, format!("{error:?}")));
        for (word, variant) in nfs.chain(mount) {
            let expected = variant.to_uppercase().replace("ACCESS", "ACCES");
            let (_, name) = ERRORS.iter().find(|&&(number, _)| number == word).unwrap();
            assert_eq!(name.replace('_', ""), expected);
        }
    }
}

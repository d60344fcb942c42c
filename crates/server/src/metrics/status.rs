//! How a call ended.

/// The errors of NFS (RFC 1813, section 2.6). Those of MOUNT are among them.
const NUMBERED: [(u32, &str); 28] = [
    (1, "PERM"),
    (2, "NOENT"),
    (5, "IO"),
    (6, "NXIO"),
    (13, "ACCES"),
    (17, "EXIST"),
    (18, "XDEV"),
    (19, "NODEV"),
    (20, "NOTDIR"),
    (21, "ISDIR"),
    (22, "INVAL"),
    (27, "FBIG"),
    (28, "NOSPC"),
    (30, "ROFS"),
    (31, "MLINK"),
    (63, "NAMETOOLONG"),
    (66, "NOTEMPTY"),
    (69, "DQUOT"),
    (70, "STALE"),
    (71, "REMOTE"),
    (10001, "BADHANDLE"),
    (10002, "NOT_SYNC"),
    (10003, "BAD_COOKIE"),
    (10004, "NOTSUPP"),
    (10005, "TOOSMALL"),
    (10006, "SERVERFAULT"),
    (10007, "BADTYPE"),
    (10008, "JUKEBOX"),
];
const UNNUMBERED: [&str; 3] = ["GARBAGE_ARGS", "SYSTEM_ERR", "OK"];

/// Success, or one of a fixed set of errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(pub(super) usize);

impl Status {
    pub const GARBAGE_ARGUMENTS: Self = Self(NUMBERED.len());
    pub const SYSTEM_ERROR: Self = Self(NUMBERED.len() + 1);
    pub const OK: Self = Self(NUMBERED.len() + 2);
    /// Every error has a lower index than this.
    pub(super) const ERRORS: usize = Self::OK.0;

    /// From the word that begins a procedure's results.
    #[inline]
    pub fn from_wire(word: u32) -> Self {
        if word == 0 {
            return Self::OK;
        }
        NUMBERED.binary_search_by_key(&word, |&(number, _)| number).map_or(Self::SYSTEM_ERROR, Self)
    }

    pub fn name(self) -> &'static str {
        NUMBERED.get(self.0).map_or_else(|| UNNUMBERED[self.0 - NUMBERED.len()], |&(_, name)| name)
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
            assert_eq!(Status::from_wire(word).name().replace('_', ""), expected);
        }
        let others = [Status::from_wire(0), Status::GARBAGE_ARGUMENTS, Status::SYSTEM_ERROR];
        assert_eq!(others.map(Status::name), ["OK", "GARBAGE_ARGS", "SYSTEM_ERR"]);
    }
}

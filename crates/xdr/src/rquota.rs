//! RQUOTA, by which `quota` asks a server: Sun's version 1, and Linux's [version 2](extended).
//! The procedures that set quotas are left out.

use crate::mount::Path;

/// The program's number.
pub const PROGRAM: u32 = 100_011;
/// The version described here.
pub const VERSION: u32 = 1;

procedures! {
    0 Null "NULL": NullArgs => ();
    1 GetQuota "GETQUOTA": GetQuotaArgs<'_> => Answer;
    2 GetActiveQuota "GETACTIVEQUOTA": GetActiveQuotaArgs<'_> => Answer;
}

structs! {
    /// Does nothing.
    NullArgs {}
    /// Asks for a user's quota on the file system that holds `path`.
    GetQuotaArgs<'a> { path: Path<'a>, uid: u32 }
    /// The same, if quotas are on.
    GetActiveQuotaArgs<'a> { path: Path<'a>, uid: u32 }
    /// `rquota`. The seconds left are signed, and zero while no soft limit is passed.
    Figures {
        block_size: u32,
        is_active: bool,
        blocks: Usage,
        files: Usage,
        block_seconds_left: u32,
        file_seconds_left: u32,
    }
    /// A limit of zero is none.
    Usage { hard_limit: u32, soft_limit: u32, used: u32 }
}

unions! {
    /// `getquota_rslt`.
    Answer {
        1 => Quota { figures: Figures },
        2 => NoQuota,
        3 => NotPermitted,
    }
}

/// Version 2, which can ask about groups.
pub mod extended {
    use super::{Answer, PROGRAM, Path};

    /// The version described here.
    pub const VERSION: u32 = 2;
    /// The `kind` of a user's quota.
    pub const USER: u32 = 0;
    /// The `kind` of a group's quota.
    pub const GROUP: u32 = 1;

    procedures! {
        0 Null "NULL": NullArgs => ();
        1 GetQuota "GETQUOTA": GetQuotaArgs<'_> => Answer;
        2 GetActiveQuota "GETACTIVEQUOTA": GetActiveQuotaArgs<'_> => Answer;
    }

    structs! {
        /// Does nothing.
        NullArgs {}
        /// Asks for a quota on the file system that holds `path`.
        GetQuotaArgs<'a> { path: Path<'a>, kind: u32, id: u32 }
        /// The same, if quotas are on.
        GetActiveQuotaArgs<'a> { path: Path<'a>, kind: u32, id: u32 }
    }
}

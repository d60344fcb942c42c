//! `rquota.x`.

use pacenfs_xdr::rquota::*;

use crate::oracle::{Layout, Oracle};

fn getquota_rslt(o: &mut Oracle) -> Answer {
    fn usage(o: &mut Oracle) -> Usage {
        Usage { hard_limit: o.uint(), soft_limit: o.uint(), used: o.uint() }
    }
    let rquota: Layout<Answer> = |o| Answer::Quota {
        figures: Figures {
            block_size: o.uint(),
            is_active: o.bool(),
            blocks: usage(o),
            files: usage(o),
            block_seconds_left: o.uint(),
            file_seconds_left: o.uint(),
        },
    };
    o.switch(&[(1, rquota), (2, |_| Answer::NoQuota), (3, |_| Answer::NotPermitted)])
}

procedures! {
    100_011, 1,
    null 0 "NULL": |_| NullArgs {} => |_| ();
    getquota 1 "GETQUOTA": |o| GetQuotaArgs { path: o.opaque(1024), uid: o.uint() } => getquota_rslt;
    getactivequota 2 "GETACTIVEQUOTA":
        |o| GetActiveQuotaArgs { path: o.opaque(1024), uid: o.uint() } => getquota_rslt;
}

mod version_2 {
    use pacenfs_xdr::rquota::extended::*;

    use super::{Layout, getquota_rslt};

    procedures! {
        100_011, 2,
        null 0 "NULL": |_| NullArgs {} => |_| ();
        getquota 1 "GETQUOTA":
            |o| GetQuotaArgs { path: o.opaque(1024), kind: o.uint(), id: o.uint() } => getquota_rslt;
        getactivequota 2 "GETACTIVEQUOTA":
            |o| GetActiveQuotaArgs { path: o.opaque(1024), kind: o.uint(), id: o.uint() }
            => getquota_rslt;
    }
}

//! Which lookups of names a MOUNT call waits for, before it is queued.

use pacenfs_xdr::Decode;
use pacenfs_xdr::mount::{MountArgs, Procedure};

use crate::export::{Client, MountPath, Table, Undecided};
use crate::store::Caller;

/// Succeeds once the call can be answered. MOUNT has no status for "try again".
pub(crate) fn decide(
    procedure: Procedure,
    arguments: &[u8],
    exports: &Table,
    client: &Client,
    claimed: Option<&Caller>,
) -> Result<(), Undecided> {
    match procedure {
        Procedure::Null => Ok(()),
        Procedure::Mount => MountArgs::from_bytes(arguments).map_or(Ok(()), |args| {
            exports.decide_mount(&MountPath::new(args.path.0), client, claimed)
        }),
        Procedure::Unmount | Procedure::UnmountAll => exports.share_of(&[], client).map(drop),
        Procedure::Dump | Procedure::Export => exports.decide_all(client),
    }
}

//! The decoders of every procedure's arguments and results.

use pacenfs_xdr::rpc::{Arguments, Target};
use pacenfs_xdr::{Decode, Encode, Reader, acl, mount, nfs, nlm, nsm, portmap, rpcbind, rquota};

use crate::within_memory;

/// Decodes the start of some bytes as one type.
pub type Decoder = fn(&[u8]) -> Option<Decoded>;

/// A value that was decoded.
#[derive(Debug, PartialEq, Eq)]
pub struct Decoded {
    /// How many bytes it took.
    pub consumed: usize,
    /// The value, encoded again.
    pub encoding: Vec<u8>,
}

/// Decodes a `T`, which must allocate nothing.
pub fn decode<'a, T: Decode<'a> + Encode + PartialEq>(bytes: &'a [u8]) -> Option<Decoded> {
    let mut reader = Reader::new(bytes);
    // Comparing walks the lists, which decode their items only then.
    let is_repeatable = |value: &T| assert!(T::from_bytes(bytes).as_ref() == Ok(value));
    let value = within_memory(0, || reader.read::<T>().ok().inspect(is_repeatable))?;
    let encoding = value.to_bytes();
    assert_eq!(value.encoded_len(), encoding.len());
    Some(Decoded { consumed: bytes.len() - reader.rest().len(), encoding })
}

/// One procedure of a program.
pub struct Procedure {
    /// Its numbers, in the last version that has it in this form.
    pub target: Target,
    /// Decodes its arguments.
    pub arguments: Decoder,
    /// Decodes its results.
    pub results: Decoder,
}

macro_rules! procedures {
    ($($arguments:ty),* $(,)?) => {
        &[OLD_MOUNT, $(Procedure {
            target: Target::of::<$arguments>(),
            arguments: |bytes| decode::<$arguments>(bytes),
            results: |bytes| decode::<<$arguments as Arguments>::Results<'_>>(bytes),
        }),*]
    };
}

/// Before version 3, MNT gives a handle without its length.
const OLD_MOUNT: Procedure = Procedure {
    target: Target { version: 2, ..Target::of::<mount::MountArgs<'_>>() },
    arguments: |bytes| decode::<mount::MountArgs<'_>>(bytes),
    results: |bytes| decode::<Result<[u8; 32], mount::Status>>(bytes),
};

/// Older versions come first. The `calls` target fails if the server runs one that is not here.
#[rustfmt::skip]
pub const ALL: &[Procedure] = procedures![
    nfs::NullArgs, nfs::GetAttrArgs<'_>, nfs::SetAttrArgs<'_>, nfs::LookupArgs<'_>,
    nfs::AccessArgs<'_>, nfs::ReadLinkArgs<'_>, nfs::ReadArgs<'_>, nfs::WriteArgs<'_>,
    nfs::CreateArgs<'_>, nfs::MkDirArgs<'_>, nfs::SymlinkArgs<'_>, nfs::MkNodArgs<'_>,
    nfs::RemoveArgs<'_>, nfs::RmDirArgs<'_>, nfs::RenameArgs<'_>, nfs::LinkArgs<'_>,
    nfs::ReadDirArgs<'_>, nfs::ReadDirPlusArgs<'_>, nfs::FsStatArgs<'_>, nfs::FsInfoArgs<'_>,
    nfs::PathConfArgs<'_>, nfs::CommitArgs<'_>,

    acl::NullArgs, acl::GetAclArgs<'_>, acl::SetAclArgs<'_>,

    rquota::NullArgs, rquota::GetQuotaArgs<'_>, rquota::GetActiveQuotaArgs<'_>,
    rquota::extended::NullArgs, rquota::extended::GetQuotaArgs<'_>,
    rquota::extended::GetActiveQuotaArgs<'_>,

    mount::NullArgs, mount::MountArgs<'_>, mount::DumpArgs, mount::UnmountArgs<'_>,
    mount::UnmountAllArgs, mount::ExportArgs,

    portmap::NullArgs, portmap::SetArgs, portmap::UnsetArgs, portmap::GetPortArgs,
    portmap::DumpArgs, portmap::CallItArgs<'_>,

    rpcbind::NullArgs, rpcbind::SetArgs<'_>, rpcbind::UnsetArgs<'_>, rpcbind::GetAddrArgs<'_>,
    rpcbind::DumpArgs, rpcbind::GetTimeArgs, rpcbind::GetVersAddrArgs<'_>,
    rpcbind::GetAddrListArgs<'_>,

    nlm::NullArgs, nlm::TestArgs<'_>, nlm::LockArgs<'_>, nlm::CancelArgs<'_>, nlm::UnlockArgs<'_>,
    nlm::GrantedArgs<'_>, nlm::TestMsgArgs<'_>, nlm::LockMsgArgs<'_>, nlm::CancelMsgArgs<'_>,
    nlm::UnlockMsgArgs<'_>, nlm::GrantedMsgArgs<'_>, nlm::TestResArgs<'_>, nlm::LockResArgs<'_>,
    nlm::CancelResArgs<'_>, nlm::UnlockResArgs<'_>, nlm::GrantedResArgs<'_>, nlm::ShareArgs<'_>,
    nlm::UnshareArgs<'_>, nlm::NmLockArgs<'_>, nlm::FreeAllArgs<'_>,

    nsm::NullArgs, nsm::StatArgs<'_>, nsm::MonitorArgs<'_>, nsm::UnmonitorArgs<'_>,
    nsm::UnmonitorAllArgs<'_>, nsm::SimulateCrashArgs, nsm::NotifyArgs<'_>,
];

/// The place in [`ALL`] of the procedure that `target` names.
pub fn position(target: Target) -> Option<usize> {
    ALL.iter().map(|procedure| procedure.target).position(|known| {
        target.version <= known.version && known == Target { version: known.version, ..target }
    })
}

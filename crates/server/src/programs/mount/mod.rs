//! MOUNT version 3 (RFC 1813, appendix I), and versions 1 and 2 (RFC 1094, appendix A), which
//! differ only in the reply to MNT. Boot loaders call those, and some clients do to unmount.

mod admission;
mod list;
mod listing;

use pacenfs_xdr::Words;
use pacenfs_xdr::mount::{MountArgs, MountOk, Procedure, Status, UnmountArgs, VERSION};
use pacenfs_xdr::nfs::Handle;
use pacenfs_xdr::rpc::{AUTH_NONE, AUTH_SYS};

pub(crate) use self::admission::decide;
pub(crate) use self::list::MountList;
use crate::export::{Exports, Found, HandleBytes, MountPath, Refusal, Refused, Table, Visitor};
use crate::program::{Garbage, Reply, Request};
use crate::store;

const AUTH_FLAVORS: [[u8; 4]; 2] = [AUTH_SYS.to_be_bytes(), AUTH_NONE.to_be_bytes()];

pub(crate) async fn serve(
    procedure: Procedure,
    request: &Request<'_>,
    exports: &Exports,
    mounts: &MountList,
) -> Result<Reply, Garbage> {
    let host = request.client.address.ip();
    // Someone whom no export serves may share an address with one that is served.
    let is_served = || !request.exports.open_to(request.client).is_empty();
    Ok(match procedure {
        Procedure::Null => request.reply(&()),
        Procedure::Mount => mount(request, request.decode()?, exports, mounts).await,
        Procedure::Dump => listing::dump(request, mounts),
        Procedure::Unmount => {
            let path = MountPath::new(request.decode::<UnmountArgs<'_>>()?.path.0).to_bytes();
            if is_served() {
                mounts.remove(|entry| entry.host == host && entry.path == path);
            }
            request.reply(&())
        }
        Procedure::UnmountAll => {
            if is_served() {
                mounts.remove(|entry| entry.host == host);
            }
            request.reply(&())
        }
        Procedure::Export => listing::export(request),
    })
}

impl Refused {
    fn mount_status(&self) -> Status {
        match self {
            Self::ByRule(Refusal::TryLater) => Status::Io,
            // One answer for both, so that strangers learn nothing of what exists.
            Self::ByRule(_) | Self::ByStore(store::Error::AccessDenied) => Status::Access,
            Self::ByStore(store::Error::NotFound | store::Error::Stale) => Status::NoEnt,
            Self::ByStore(store::Error::NotDirectory) => Status::NotDir,
            Self::ByStore(store::Error::NameTooLong) => Status::NameTooLong,
            Self::ByStore(store::Error::Invalid) => Status::Inval,
            Self::ByStore(_) => Status::Io,
        }
    }
}

async fn mount(
    request: &Request<'_>,
    args: MountArgs<'_>,
    exports: &Exports,
    mounts: &MountList,
) -> Reply {
    let (path, client) = (MountPath::new(args.path.0), request.client.address);
    let Some(table) = exports.table_to_mount(&path, request.client).await else {
        tracing::warn!(%client, %path, "refused a mount: the export's directory has gone");
        return request.reply(&Status::NoEnt);
    };
    let chosen = table.ask_hook(&path, request.client, request.claimed).await;
    match find(request, chosen.as_ref().unwrap_or(&table), &path).await {
        Ok(handle) => {
            tracing::debug!(%client, %path, "mounted");
            // The hook's exports are in no list: their paths may be secrets.
            if chosen.is_none() {
                mounts.add(client.ip(), path.to_bytes());
            }
            if request.version < VERSION {
                // `fhstatus`: a handle of exactly 32 bytes, as ours are, without a length.
                return request.ok(handle);
            }
            request.ok(MountOk { handle: Handle::new(&handle), auth_flavors: Words(&AUTH_FLAVORS) })
        }
        Err(reason) => {
            let hint = match reason {
                Refused::ByRule(Refusal::NotAllowed) => {
                    request.exports.local_rule_hint(request.client)
                }
                _ => "",
            };
            tracing::warn!(%client, %path, "refused a mount: {reason}{hint}");
            request.reply(&reason.mount_status())
        }
    }
}

async fn find(
    request: &Request<'_>,
    exports: &Table,
    path: &MountPath,
) -> Result<HandleBytes, Refused> {
    let (mut grant, names) = exports.by_path(path, request.client, request.claimed).await?;
    let visitor = Visitor { table: exports, ..request.visitor() };
    let mut dir = grant.export.store.root();
    for name in names {
        if !grant.may_mount_through(dir).await? {
            return Err(store::Error::AccessDenied.into());
        }
        let Found { file, entered } = visitor.step(&grant, dir, &store::Name::new(name)?).await?;
        if !file.is_dir() {
            return Err(store::Error::NotDirectory.into());
        }
        (grant, dir) = (entered.map_or(grant, |inner| *inner), file.id);
    }
    Ok(grant.export.handle(dir))
}

//! MOUNT version 3 (RFC 1813, appendix I), and versions 1 and 2 (RFC 1094, appendix A), which
//! differ only in the reply to MNT. Boot loaders call those, and some clients do to unmount.

mod listing;
pub(super) mod walk;

use pacenfs_xdr::Words;
use pacenfs_xdr::mount::{
    MountArgs, MountOk, PROGRAM, Path, Procedure, Status, UnmountArgs, VERSION,
};
use pacenfs_xdr::nfs::Handle;
use pacenfs_xdr::rpc::{AUTH_NONE, AUTH_SYS};

use super::nfs;
use crate::export::{Errand, Exports, Flavor, MountPath, Refusal, Refused, Undecided, Visitor};
use crate::rpc::{
    self, Access, Description, Fault, Plan, Program, Request, Results, Subject, Topic,
};
use crate::store;

/// The numbers that MNT lists for `flavor` (RFC 2623, section 2.2).
fn numbers(flavor: Flavor) -> &'static [u32] {
    match flavor {
        Flavor::Sys => &[AUTH_SYS, AUTH_NONE],
        Flavor::Krb5 => &[390_003],
        Flavor::Krb5i => &[390_004],
        Flavor::Krb5p => &[390_005],
    }
}

pub(super) struct Mount {
    exports: Exports,
}

impl Mount {
    pub fn new(exports: Exports) -> Self {
        Self { exports }
    }
}

impl Program for Mount {
    fn describe(&self) -> Description {
        let named = |&it: &Procedure| rpc::Procedure::new("mount", it as u32, it.name());
        let plain =
            Description::new(PROGRAM, 1..=VERSION, Procedure::ALL.iter().map(named).collect());
        Description { errors: nfs::ERRORS, issues_handles: true, errand: Errand::Mount, ..plain }
    }

    /// MOUNT has refusals of its own, but no status for "try again". So a call only waits here for
    /// the names that its answer depends on.
    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        let Request { exports, client, claimed, .. } = *request;
        let mut plan = Plan::query(Access::Open);
        match request.procedure() {
            Ok(Procedure::Null) | Err(_) => {}
            Ok(Procedure::Mount) => {
                if let Ok(MountArgs { path }) = request.decode() {
                    plan.topic = Some(Topic::default().and(path.0));
                    let path = MountPath::new(path.0);
                    exports.decide_mount(&path, client, claimed)?;
                    plan.export = exports.place_mount(&path, client);
                }
            }
            Ok(Procedure::Unmount | Procedure::UnmountAll) => {
                exports.place(&[], client)?;
            }
            Ok(Procedure::Dump | Procedure::Export) => {
                exports.decide_all(client)?;
                plan.reply_data = u32::MAX;
            }
        }
        Ok(plan)
    }

    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        let exports = &self.exports;
        Ok(match request.procedure()? {
            Procedure::Null => Results::new(&()),
            Procedure::Mount => mount(request, request.decode()?, exports).await,
            Procedure::Dump => listing::dump(request, exports.mounts().entries())?,
            Procedure::Unmount => {
                let path = MountPath::new(request.decode::<UnmountArgs<'_>>()?.path.0);
                exports.note_unmounted(Some(&path), request.client).await;
                Results::new(&())
            }
            Procedure::UnmountAll => {
                exports.note_unmounted(None, request.client).await;
                Results::new(&())
            }
            Procedure::Export => listing::export(request)?,
        })
    }

    fn try_later(&self, request: &Request<'_>) -> Result<Results, Fault> {
        match request.procedure()? {
            Procedure::Mount => Ok(Results::error(Status::Io as u32, &())),
            _ => Err(Fault::SystemError),
        }
    }

    fn subject<'a>(&self, request: &Request<'a>) -> Subject<'a> {
        Subject { name: request.decode::<Path<'_>>().ok().map(|path| path.0), ..Subject::default() }
    }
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

async fn mount(request: &Request<'_>, args: MountArgs<'_>, exports: &Exports) -> Results {
    let (path, client) = (MountPath::new(args.path.0), request.client.address);
    let Some(table) = exports.table_to_mount(&path, request.client).await else {
        tracing::warn!(%client, %path, "refused a mount: the export's directory has gone");
        return Results::error(Status::NoEnt as u32, &());
    };
    let chosen = exports.ask_hook(&table, &path, request.client, request.claimed).await;
    let visitor = Visitor { table: chosen.as_ref().unwrap_or(&table), ..request.visitor() };
    match walk::find(visitor, &path, walk::Rights::OfMount).await {
        Ok((grant, dir)) => {
            let handle = grant.export.handle(grant.export.handle_version, dir);
            // The paths of the hook's exports may be secrets.
            let shown = chosen.is_none().then(|| tracing::field::display(&path));
            tracing::info!(%client, path = shown, "mounted");
            exports.note_mounted(grant.export, &path, request.client);
            if request.version < VERSION {
                // `fhstatus`: a handle of exactly 32 bytes, as ours are, without a length.
                return Results::ok(handle);
            }
            let flavors = grant.flavors(request.client).into_iter().flat_map(numbers);
            let flavors = Vec::from_iter(flavors.map(|number| number.to_be_bytes()));
            Results::ok(MountOk { handle: Handle::new(&handle), auth_flavors: Words(&flavors) })
        }
        Err(reason) => {
            let hint = match reason {
                Refused::ByRule(Refusal::NotAllowed) => {
                    request.exports.local_rule_hint(request.client)
                }
                _ => "",
            };
            tracing::warn!(%client, %path, "refused a mount: {reason}{hint}");
            Results::error(reason.mount_status() as u32, &())
        }
    }
}

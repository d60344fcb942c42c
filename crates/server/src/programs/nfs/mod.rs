//! NFS version 3 (RFC 1813). Export rules, names and permissions are enforced here, for all stores.

mod acl;
mod attributes;
mod convert;
mod create;
mod data;
mod error;
mod filesystem;
mod intent;
mod judge;
mod listing;
mod namespace;
mod object;
mod once;
mod permission;
mod short_cookies;

use pacenfs_xdr::nfs::{
    CommitArgs, DirOp, Handle, PROGRAM, Procedure, ReadArgs, ReadDirArgs, ReadDirPlusArgs, Stable,
    VERSION, WriteArgs,
};

pub(super) use self::acl::NfsAcl;
pub(super) use self::error::ERRORS;
use self::error::{Error, failure};
use self::once::Once;
use crate::export::Undecided;
use crate::rpc::{
    self, Access, Class, Description, Fault, Plan, Program, Request, Results, Subject, Topic,
};

const LINK_TARGET_LEN: u32 = 4096;

pub(super) struct Nfs;

impl Program for Nfs {
    fn describe(&self) -> Description {
        let named = |&it: &Procedure| rpc::Procedure::new("nfs", it as u32, it.name());
        let plain = Description::new(
            PROGRAM,
            VERSION..=VERSION,
            Procedure::ALL.iter().map(named).collect(),
        );
        Description { errors: ERRORS, ..plain }
    }

    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        let procedure = match request.procedure() {
            Ok(Procedure::Null) | Err(_) => return Ok(Plan::query(Access::Open)),
            Ok(procedure) => procedure,
        };
        // The arguments of every other procedure begin with a handle.
        let handle: Handle<'_> = request.decode().unwrap_or_default();
        let topic = Topic::of(handle.0).and(procedure as u32);
        Ok(Plan {
            // One name can hang, such as that of a dead mount, while its directory is well.
            topic: Some(name(procedure, request).map_or(topic, |name| topic.and(name))),
            class: class(procedure, request),
            reply_data: reply_data(procedure, request).unwrap_or(0),
            ..Plan::placed(request.exports.place(handle.0, request.client)?)
        })
    }

    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        // All but the most frequent are boxed, which keeps this future small and so cheap to move.
        macro_rules! run {
            ($procedure:path) => {
                $procedure(request, request.decode()?).await.unwrap_or_else(Results::from)
            };
            (boxed $procedure:path) => {
                Box::pin($procedure(request, request.decode()?)).await.unwrap_or_else(Results::from)
            };
        }
        let results = match request.procedure()? {
            Procedure::Null => Results::new(&()),
            Procedure::GetAttr => run!(attributes::get),
            Procedure::Lookup => run!(namespace::lookup),
            Procedure::Access => run!(attributes::access),
            Procedure::ReadLink => run!(boxed data::read_link),
            Procedure::Read => run!(data::read),
            Procedure::Write => run!(boxed data::write),
            Procedure::ReadDir => run!(boxed listing::plain),
            Procedure::ReadDirPlus => run!(boxed listing::plus),
            Procedure::FsStat => run!(boxed filesystem::space),
            Procedure::FsInfo => run!(boxed filesystem::info),
            Procedure::PathConf => run!(boxed filesystem::path_limits),
            Procedure::Commit => run!(boxed data::commit),
            change @ (Procedure::SetAttr
            | Procedure::Create
            | Procedure::MkDir
            | Procedure::Symlink
            | Procedure::MkNod
            | Procedure::Remove
            | Procedure::RmDir
            | Procedure::Rename
            | Procedure::Link) => Box::pin(once::serve(request, Once::Nfs(change))).await?,
        };
        if results.status != 0 {
            log_shortage(request, results.status);
        }
        Ok(results)
    }

    fn inherit(&self, request: &Request<'_>, from_port: u16, results: &Results) -> bool {
        let change = request.procedure().ok().filter(|&it| class(it, request) == Class::Change);
        change.is_none_or(|procedure| {
            once::inherit(request, Once::Nfs(procedure), from_port, results)
        })
    }

    fn try_later(&self, request: &Request<'_>) -> Result<Results, Fault> {
        let procedure = request.procedure()?;
        match class(procedure, request) {
            Class::Change => once::try_later(request, Once::Nfs(procedure)),
            _ => Ok(failure(procedure, Error::Jukebox)),
        }
    }

    fn subject<'a>(&self, request: &Request<'a>) -> Subject<'a> {
        use Procedure::{Commit, Read, Write};
        let handle = request.decode::<Handle<'_>>().ok().map(|handle| handle.0);
        let mut subject = Subject { handle, ..Subject::default() };
        match request.procedure() {
            // The arguments of READ and WRITE begin like those of COMMIT.
            Ok(Read | Write | Commit) => {
                let range = request.decode::<CommitArgs<'_>>().ok();
                (subject.offset, subject.count) = range.map(|it| (it.offset, it.count)).unzip();
            }
            Ok(procedure) => subject.name = name(procedure, request),
            Err(_) => {}
        }
        subject
    }
}

/// The client's user is told too, but only the administrator can make room.
fn log_shortage(request: &Request<'_>, status: u32) {
    let export = || {
        let export = request.exports.claimed_by(request.decode::<Handle<'_>>().ok()?.0)?;
        export.public_path().map(tracing::field::display)
    };
    let (client, uid) = (request.client.address, request.claimed.map(|user| user.uid));
    if status == Error::NoSpc as u32 {
        tracing::warn!(%client, uid, export = export(), "a call failed: the disk is full");
    } else if status == Error::DQuot as u32 {
        tracing::warn!(%client, uid, export = export(), "a call failed: a quota is used up");
    }
}

/// The name that follows the handle, if the procedure has one.
fn name<'a>(procedure: Procedure, request: &Request<'a>) -> Option<&'a [u8]> {
    use Procedure::{Create, Lookup, MkDir, MkNod, Remove, Rename, RmDir, Symlink};
    match procedure {
        Lookup | Create | MkDir | Symlink | MkNod | Remove | RmDir | Rename => {
            request.decode::<DirOp<'_>>().ok().map(|at| at.name)
        }
        _ => None,
    }
}

fn class(procedure: Procedure, request: &Request<'_>) -> Class {
    use Procedure::{
        Commit, Create, Link, MkDir, MkNod, Read, Remove, Rename, RmDir, SetAttr, Symlink, Write,
    };
    let is_stable = |args: WriteArgs<'_>| args.stable != Stable::Unstable;
    match procedure {
        Read => Class::Read,
        Write if request.decode().is_ok_and(is_stable) => Class::StableWrite,
        Write => Class::Write,
        Commit => Class::Commit,
        SetAttr | Create | MkDir | Symlink | MkNod | Remove | RmDir | Rename | Link => {
            Class::Change
        }
        _ => Class::Query,
    }
}

fn reply_data(procedure: Procedure, request: &Request<'_>) -> Result<u32, Fault> {
    Ok(match procedure {
        Procedure::Read => request.decode::<ReadArgs<'_>>()?.count,
        Procedure::ReadDir => request.decode::<ReadDirArgs<'_>>()?.count,
        Procedure::ReadDirPlus => request.decode::<ReadDirPlusArgs<'_>>()?.max_count,
        Procedure::ReadLink => LINK_TARGET_LEN,
        _ => 0,
    })
}

//! Running a change at most once, even across a crash.
//!
//! The export's journal remembers the call, or else the store does, if it can.

mod resend;

use std::hash::Hasher;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::TryFutureExt;
use pacenfs_xdr::Decode;
use pacenfs_xdr::nfs::{Created, DirOp, Handle, LinkArgs, Procedure, RenameArgs};
use siphasher::sip::SipHasher13;

use self::resend::Resend;
use super::error::{Error, failure};
use super::{acl, attributes, create, judge, namespace};
use crate::export::journal::{CallKey, Lasting, Past};
use crate::export::{HandleVersion, Refusal, Rule, Served};
use crate::rpc::{Fault, Protocol, Remembered, Request, Results};
use crate::store::{CallId, FileId};

/// A procedure that changes attributes or names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Once {
    Nfs(Procedure),
    SetAcl,
}

impl Once {
    fn failure(self, error: Error) -> Results {
        match self {
            Self::Nfs(procedure) => failure(procedure, error),
            Self::SetAcl => acl::failure(error, None),
        }
    }

    fn number(self) -> u32 {
        if let Self::Nfs(procedure) = self { procedure as u32 } else { pacenfs_xdr::acl::PROGRAM }
    }
}

pub(super) async fn serve(request: &Request<'_>, procedure: Once) -> Result<Results, Fault> {
    let handle: Handle<'_> = request.decode()?;
    let export = request.exports.claimed_by(handle.0);
    match export {
        Some(export) if export.journal.is_some() || export.capabilities.remembers_calls => {
            Box::pin(serve_once(request, procedure)).await
        }
        _ => run(request, procedure).await,
    }
}

/// Told to try later, Linux takes a new xid. So a change that an earlier server may have made gets
/// no answer instead, and is resent as it is.
pub(super) fn try_later(request: &Request<'_>, procedure: Once) -> Result<Results, Fault> {
    let may_have_run = locate(request, procedure).is_some_and(|(export, _, call)| {
        // A store could not be asked without waiting.
        let of_store = export.capabilities.remembers_calls;
        export.journal.as_ref().map_or(of_store, |journal| journal.may_know(call))
    });
    if may_have_run { Err(Fault::Unanswered) } else { Ok(procedure.failure(Error::Jukebox)) }
}

async fn run(request: &Request<'_>, procedure: Once) -> Result<Results, Fault> {
    let Once::Nfs(procedure) = procedure else {
        return Box::pin(acl::set(request, request.decode()?)).await;
    };
    macro_rules! run {
        ($procedure:path) => {
            $procedure(request, request.decode()?).await.unwrap_or_else(Results::from)
        };
    }
    Ok(match procedure {
        Procedure::SetAttr => run!(attributes::set),
        Procedure::Create => run!(create::file),
        Procedure::MkDir => run!(create::directory),
        Procedure::Symlink => run!(create::symlink),
        Procedure::MkNod => run!(create::node),
        Procedure::Remove => run!(namespace::remove),
        Procedure::RmDir => run!(namespace::remove_dir),
        Procedure::Rename => run!(namespace::rename),
        Procedure::Link => run!(namespace::link),
        _ => return Err(Fault::ProcedureUnavailable),
    })
}

async fn serve_once(request: &Request<'_>, procedure: Once) -> Result<Results, Fault> {
    let subjects = subjects(request, procedure)?;
    let found = request.exports.by_handle(subjects[0].dir.0, request.client, request.claimed).await;
    let grant = match found {
        Ok((grant, _)) => grant,
        Err(Refusal::TryLater) => return try_later(request, procedure),
        // The procedure refuses it too.
        Err(_) => return run(request, procedure).await,
    };
    let (export, call) = (grant.export, call_key(request, grant.export, grant.rule, procedure));
    let resend = Resend { request, procedure, subjects, grant: &grant };

    let Some(journal) = &export.journal else {
        let (id, store, caller) = (call_id(export, call), &*export.store, &grant.caller);
        let settled = export.handovers.settle(store, caller, id);
        return match settled.and_then(|()| store.recall(caller, id)).await {
            Ok(None) => run(&request.remembered(&Remembered::ByStore(id)), procedure).await,
            Ok(Some(it)) => resend.answer(Past { made: it.made, results: None }).await,
            Err(error) => resend.fail(error.into()),
        };
    };
    judge::settle_doubts(export).await;
    // A LINK leaves its file's other names alone.
    let changed = if procedure == Once::Nfs(Procedure::Link) { [subjects[1]; 2] } else { subjects };
    let lasting = lasting(export, grant.rule);
    let change = Arc::new(journal.begin(call, changed.map(name_key), lasting).await);
    let served = match change.recall(request.protocol == Protocol::Tcp) {
        Some(past) if past.results.is_some() => return resend.answer(past).await,
        Some(past) => resend.answer(past).await,
        None => run(&request.remembered(&Remembered::ByJournal(&change)), procedure).await,
    };
    change.finish(served.as_ref().ok().filter(|it| !it.asks_for_retry).map(Results::body)).await;
    served
}

/// Moves a lost reply to the port that it has been given to, for a resend after a crash. Returns
/// false if only a store can do that, which the call must then run to ask.
pub(super) fn inherit(
    request: &Request<'_>,
    procedure: Once,
    from_port: u16,
    results: &Results,
) -> bool {
    if let Some((export, rule, call)) = locate(request, procedure) {
        if let Some(journal) = &export.journal {
            let made = made(export, procedure, results);
            journal.move_reply(from_port, call, lasting(export, rule), made, results.body());
        } else if export.capabilities.remembers_calls && results.body().starts_with(&[0; 4]) {
            let first = CallKey { port: from_port, ..call };
            export.handovers.add(call_id(export, first), call_id(export, call));
            return false;
        }
    }
    true
}

/// A call's export, rule and key, as far as they are known without waiting.
fn locate<'a>(request: &Request<'a>, procedure: Once) -> Option<(&'a Served, &'a Rule, CallKey)> {
    let export = request.exports.claimed_by(request.decode::<Handle<'_>>().ok()?.0)?;
    let rule = request.exports.rule_of(export, request.client)?;
    Some((export, rule, call_key(request, export, rule, procedure)))
}

/// The new file that `results` name.
fn made(export: &Served, procedure: Once, results: &Results) -> Option<FileId> {
    let Once::Nfs(procedure) = procedure else { return None };
    let creates = (Procedure::Create..=Procedure::MkNod).contains(&procedure);
    let created = results.body().strip_prefix(&[0; 4]).filter(|_| creates)?;
    export.file_of(Created::from_bytes(created).ok()?.object?.0)
}

fn lasting(export: &Served, rule: &Rule) -> Lasting {
    Lasting { outlives_process: export.local().is_some(), is_synced: rule.sync }
}

/// The files that a call's reply describes, each with the name in it that the call changes.
fn subjects<'a>(request: &Request<'a>, procedure: Once) -> Result<[DirOp<'a>; 2], Fault> {
    let itself = |dir| DirOp { dir, name: b"" };
    Ok(match procedure {
        Once::Nfs(Procedure::SetAttr) | Once::SetAcl => [itself(request.decode()?); 2],
        Once::Nfs(Procedure::Rename) => {
            request.decode().map(|RenameArgs { from, to }| [from, to])?
        }
        Once::Nfs(Procedure::Link) => {
            request.decode().map(|LinkArgs { file, at }| [itself(file), at])?
        }
        _ => [request.decode()?; 2],
    })
}

/// The journal outlives releases, so what this hashes must not change.
fn call_key(request: &Request<'_>, export: &Served, rule: &Rule, procedure: Once) -> CallKey {
    let address = match request.client.address.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let words = [u32::from(request.protocol == Protocol::Tcp), request.xid.0, procedure.number()];
    let words = words.map(u32::to_be_bytes);
    // A directory that was made anew, as a tmpfs is at each boot, has none of the old one's changes.
    let root = export.handle(HandleVersion::InodeIds, export.store.root());
    let parts =
        [&root[..], &address.octets(), words.as_flattened(), request.identity, request.arguments];
    let hash = export.digest(&parts);
    let hash = match (&request.client.proof, export.account_of(request.client, rule)) {
        (Some(proof), _) => export.digest(&[&hash, &proof.key]),
        (None, Some(uid)) => export.digest(&[&hash, &uid.to_be_bytes()]),
        (None, None) => hash,
    };
    CallKey { hash, port: request.client.resend_port() }
}

fn call_id(export: &Served, call: CallKey) -> CallId {
    CallId(export.digest(&[&call.hash, &call.port.to_be_bytes()]))
}

/// The same for all spellings that a file system may take for one name. Names that share a key
/// merely take turns.
fn name_key(at: DirOp<'_>) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(at.dir.0);
    for letter in at.name.utf8_chunks().flat_map(|chunk| chunk.valid().chars()) {
        let folded = letter.to_uppercase().flat_map(char::to_lowercase);
        // FAT drops dots and spaces at the end.
        folded.filter(|it| !matches!(it, '.' | ' ')).for_each(|it| hasher.write_u32(it.into()));
    }
    hasher.finish()
}

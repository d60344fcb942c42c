//! Running a change at most once, even across a crash.
//!
//! The export's journal remembers the call, or else the store does, if it can. A resend of a change
//! that was made gets the first reply. If there was none yet, one is built from the files as they
//! are now.

use std::hash::Hasher;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::TryFutureExt;
use pacenfs_xdr::Decode;
use pacenfs_xdr::nfs::{
    Attr, CreateArgs, CreateHow, Created, DirOp, Handle, LinkArgs, Linked, Procedure, RenameArgs,
    Renamed, Wcc,
};
use siphasher::sip::SipHasher13;

use super::error::{Error, failure};
use super::object::Object;
use super::{attributes, create, judge, namespace};
use crate::export::journal::{CallKey, Lasting, Past};
use crate::export::{Grant, HandleVersion, Refusal, Rule, Served};
use crate::rpc::{Fault, Protocol, Remembered, Request, Results};
use crate::store::{CallId, FileId, FileKind};

/// Serves one of the nine procedures that change attributes or names.
pub(super) async fn serve(request: &Request<'_>, procedure: Procedure) -> Result<Results, Fault> {
    let handle: Handle<'_> = request.decode()?;
    let export = request.exports.claimed_by(handle.0);
    match export {
        Some(export) if export.journal.is_some() || export.capabilities.remembers_calls => {
            Box::pin(serve_once(request, procedure)).await
        }
        _ => run(request, procedure).await,
    }
}

async fn run(request: &Request<'_>, procedure: Procedure) -> Result<Results, Fault> {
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

async fn serve_once(request: &Request<'_>, procedure: Procedure) -> Result<Results, Fault> {
    let subjects = subjects(request, procedure)?;
    let found = request.exports.by_handle(subjects[0].dir.0, request.client, request.claimed).await;
    let grant = match found {
        Ok((grant, _)) => grant,
        Err(Refusal::TryLater) => return Ok(failure(procedure, Error::Jukebox)),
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
            Ok(Some(it)) => Ok(resend.answer(Past { made: it.made, results: None }).await),
            Err(error) => Ok(failure(procedure, error.into())),
        };
    };
    judge::settle_doubts(export).await;
    // A LINK leaves its file's other names alone.
    let changed = if procedure == Procedure::Link { [subjects[1]; 2] } else { subjects };
    let lasting = lasting(export, grant.rule);
    let change = Arc::new(journal.begin(call, changed.map(name_key), lasting).await);
    let served = match change.recall(request.protocol == Protocol::Tcp) {
        Some(past) if past.results.is_some() => return Ok(resend.answer(past).await),
        Some(past) => Ok(resend.answer(past).await),
        None => run(&request.remembered(&Remembered::ByJournal(&change)), procedure).await,
    };
    change.finish(served.as_ref().ok().filter(|it| !it.asks_for_retry).map(Results::body)).await;
    served
}

/// Moves a lost reply to the port that it has been given to, for a resend after a crash. Returns
/// false if only a store can do that, which the call must then run to ask.
pub(super) fn inherit(
    request: &Request<'_>,
    procedure: Procedure,
    from_port: u16,
    results: &Results,
) -> bool {
    if let Ok(handle) = request.decode::<Handle<'_>>()
        && let Some(export) = request.exports.claimed_by(handle.0)
        && let Some(rule) = request.exports.rule_of(export, request.client)
    {
        let call = call_key(request, export, rule, procedure);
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

/// The new file that `results` name.
fn made(export: &Served, procedure: Procedure, results: &Results) -> Option<FileId> {
    let creates = (Procedure::Create..=Procedure::MkNod).contains(&procedure);
    let created = results.body().strip_prefix(&[0; 4]).filter(|_| creates)?;
    export.file_of(Created::from_bytes(created).ok()?.object?.0)
}

fn lasting(export: &Served, rule: &Rule) -> Lasting {
    Lasting { outlives_process: export.local().is_some(), is_synced: rule.sync }
}

/// The files that a call's reply describes, each with the name in it that the call changes.
fn subjects<'a>(request: &Request<'a>, procedure: Procedure) -> Result<[DirOp<'a>; 2], Fault> {
    let itself = |dir| DirOp { dir, name: b"" };
    Ok(match procedure {
        Procedure::SetAttr => [itself(request.decode()?); 2],
        Procedure::Rename => request.decode().map(|RenameArgs { from, to }| [from, to])?,
        Procedure::Link => request.decode().map(|LinkArgs { file, at }| [itself(file), at])?,
        _ => [request.decode()?; 2],
    })
}

/// The journal outlives releases, so what this hashes must not change.
fn call_key(request: &Request<'_>, export: &Served, rule: &Rule, procedure: Procedure) -> CallKey {
    let address = match request.client.address.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let words = [u32::from(request.protocol == Protocol::Tcp), request.xid.0, procedure as u32];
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

/// A call that an earlier server has run.
struct Resend<'a> {
    request: &'a Request<'a>,
    procedure: Procedure,
    subjects: [DirOp<'a>; 2],
    grant: &'a Grant<'a>,
}

impl Resend<'_> {
    async fn answer(&self, past: Past) -> Results {
        if let Some(made) = past.made {
            self.note_made(made);
        }
        match past.results {
            Some(body) => {
                let mut results = Results::from_body(&body);
                results.status = u32::from_bytes(&body).unwrap_or_default();
                results
            }
            None => {
                let rebuilt = Box::pin(self.rebuild(past.made)).await;
                rebuilt.unwrap_or_else(|error| failure(self.procedure, error))
            }
        }
    }

    /// The last server's notes died with it, and the client's next calls rely on them.
    fn note_made(&self, made: FileId) {
        let is_exclusive = |args: CreateArgs<'_>| matches!(args.how, CreateHow::Exclusive { .. });
        if self.procedure == Procedure::Create && self.request.decode().is_ok_and(is_exclusive) {
            self.grant.export.unfinished.insert(made, self.grant.caller.uid);
        }
        self.grant.guest.iter().for_each(|guest| guest.note_created(made));
    }

    async fn rebuild(&self, made: Option<FileId>) -> Result<Results, Error> {
        let export = self.grant.export;
        let first = self.open(self.subjects[0].dir).await?;
        let second = self.open(self.subjects[1].dir).await?;
        let made = match (made, &first) {
            // It truncated a file that was there.
            (None, Some(dir)) if self.procedure == Procedure::Create => {
                dir.child(&dir.name(self.subjects[0].name)?).await.ok().map(|file| file.id)
            }
            _ => made,
        };
        let handle = made.map(|id| export.handle(HandleVersion::of(self.subjects[0].dir.0), id));
        let made = match &handle {
            Some(handle) => self.open(Handle::new(handle)).await?,
            None => None,
        };

        // The last server may have died before its sync.
        if self.grant.rule.sync {
            let needs_sync = |it: &&Object<'_>| {
                matches!(it.attributes.kind, FileKind::Regular | FileKind::Directory)
                    || self.procedure == Procedure::SetAttr
            };
            let files = [&made, &first, &second].into_iter().flatten().filter(needs_sync);
            let files: Vec<_> = files.map(Object::id).collect();
            export.writer.sync_changes(&self.grant.caller, &files).await?;
        }

        let attr = |object: &Option<Object<'_>>| -> Option<Attr> { object.as_ref()?.attr() };
        let wcc = |object| Wcc { before: None, after: attr(object) };
        Ok(match self.procedure {
            Procedure::SetAttr | Procedure::Remove | Procedure::RmDir => Results::ok(wcc(&first)),
            Procedure::Rename => {
                Results::ok(Renamed { from_dir_wcc: wcc(&first), to_dir_wcc: wcc(&second) })
            }
            Procedure::Link => Results::ok(Linked { attr: attr(&first), dir_wcc: wcc(&second) }),
            _ => Results::ok(Created {
                object: handle.as_ref().map(|handle| Handle::new(handle)),
                attr: attr(&made),
                dir_wcc: wcc(&first),
            }),
        })
    }

    /// `None` if the file has gone since.
    async fn open(&self, handle: Handle<'_>) -> Result<Option<Object<'_>>, Error> {
        match Object::open(self.request, handle).await {
            Err(Error::Stale) => Ok(None),
            opened => opened.map(Some),
        }
    }
}

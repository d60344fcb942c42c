//! Tells a hook of each change, mount and refusal. It wraps the programs only if there is a hook,
//! so that other servers pay nothing.

mod event;
mod subject;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use pacenfs_xdr::nfs::{
    Created, DirOp, Handle, LookupOk, Procedure, ReadDirPlusOk, RenameArgs, Status,
};
use pacenfs_xdr::{Decode, nfs, nlm};

pub use self::event::AuditEvent;
use self::subject::{Place, Subject};
use crate::export::{FilePaths, MountPath, Proof, Served, Undecided, push_name};
use crate::rpc::{self, Description, Fault, Plan, Program, Refusals, Registry, Request, Results};
use crate::store::{FileId, Name};

/// The statuses by which a client learns that it may not do something.
const REFUSALS: [Status; 4] = [Status::Perm, Status::Access, Status::RoFs, Status::BadHandle];
/// Longer paths are left out for a denied caller, who could fill a disk with them.
const MAX_DENIED_PATH: usize = 512;

pub(crate) struct Audit {
    hook: Box<dyn Fn(AuditEvent) + Send + Sync>,
    paths: FilePaths,
}

impl Audit {
    pub fn new(hook: impl Fn(AuditEvent) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { hook: Box::new(hook), paths: FilePaths::new() })
    }

    /// What tells it of clients that TLS or Kerberos turns away.
    pub fn refusals(self: Arc<Self>) -> Refusals {
        Refusals::new(move |client, mechanism, proof| {
            (self.hook)(event_of(client, proof, mechanism, AuditEvent::DENIED));
        })
    }
}

impl Registry {
    /// Adds `program`, whose calls `audit` is told of.
    pub(super) fn with_audited<P: Program>(self, program: P, audit: Option<&Arc<Audit>>) -> Self {
        let Description { id, errors, .. } = program.describe();
        match audit.cloned() {
            Some(audit) => {
                self.with(Arc::new(Audited { program, number: id.number, errors, audit }))
            }
            None => self.with(Arc::new(program)),
        }
    }
}

struct Audited<P> {
    program: P,
    number: u32,
    errors: &'static [(u32, &'static str)],
    audit: Arc<Audit>,
}

#[deny(clippy::missing_trait_methods)]
impl<P: Program> Program for Audited<P> {
    fn describe(&self) -> Description {
        self.program.describe()
    }

    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        self.program.admit(request)
    }

    /// Such a caller must cause no work for a store, so only names that are remembered are told.
    fn note_denied(&self, request: &Request<'_>) {
        self.program.note_denied(request);
        let Some(subject) = Subject::of(self.number, request) else { return };
        let [opened, target] =
            [subject.place, subject.target].map(|it| open(request, it.handle()?));
        let path = |place, (export, file)| {
            let path = whole(place, self.audit.paths.last_seen(export, file));
            path.filter(|path| path.as_os_str().len() <= MAX_DENIED_PATH)
        };
        (self.audit.hook)(AuditEvent {
            export: opened.map(|(export, _)| to_path(export.paths[0].to_bytes())),
            inode: opened.map(|(_, file)| file.inode),
            path: opened.and_then(|it| path(subject.place, it)),
            target: target.and_then(|it| path(subject.target, it)),
            ..bare_event(request, &subject, AuditEvent::DENIED)
        });
    }

    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        let (audit, subject) = (&self.audit, Subject::of(self.number, request));
        // First, since the change may take the path away.
        let mut paths = [None, None];
        if let Some(subject) = subject.as_ref().filter(|subject| subject.is_change) {
            paths = audit.paths_of(request, subject, paths).await;
        }
        let served = self.program.serve(request).await;
        let (Some(subject), Ok(results)) = (subject, &served) else { return served };
        let is_refused = match self.number {
            nlm::PROGRAM => results.status != 0,
            _ => REFUSALS.iter().any(|&status| status as u32 == results.status),
        };
        let has_failed = subject.is_change && results.status != 0 && !is_refused;
        let is_in_doubt = has_failed && has_store_ended(request, &subject);
        if is_refused || is_in_doubt || subject.is_change && !results.asks_for_retry {
            let error = self.errors.iter().find(|&&(number, _)| number == results.status);
            let result = if is_in_doubt { "UNKNOWN" } else { error.map_or("OK", |it| it.1) };
            let mut event = bare_event(request, &subject, result);
            event.bytes_written = results.bytes_written;
            audit.report(request, subject, paths, event).await;
        }
        if self.number == nfs::PROGRAM && results.status == 0 {
            audit.learn(request, results).await;
        }
        served
    }

    fn try_later(&self, request: &Request<'_>) -> Result<Results, Fault> {
        self.program.try_later(request)
    }

    fn inherit(&self, request: &Request<'_>, from_port: u16, results: &Results) -> bool {
        self.program.inherit(request, from_port, results)
    }

    fn subject<'a>(&self, request: &Request<'a>) -> rpc::Subject<'a> {
        self.program.subject(request)
    }
}

/// The paths of the handles of a subject's two places.
type Paths = [Option<Vec<u8>>; 2];

impl Audit {
    /// Fills in those that are not `known`.
    async fn paths_of(
        &self,
        request: &Request<'_>,
        subject: &Subject<'_>,
        mut known: Paths,
    ) -> Paths {
        for (place, path) in [subject.place, subject.target].into_iter().zip(&mut known) {
            if path.is_none()
                && let Some(handle) = place.handle()
                && let Some((export, file)) = open(request, handle)
            {
                *path = self.paths.of(export, file).await;
            }
        }
        known
    }

    async fn report(
        &self,
        request: &Request<'_>,
        subject: Subject<'_>,
        paths: Paths,
        mut event: AuditEvent,
    ) {
        let Request { exports, client, claimed, .. } = *request;
        let export = match subject.place {
            Place::File(handle) | Place::Entry(DirOp { dir: handle, .. }) => {
                let opened = open(request, handle);
                if opened.is_some() {
                    let granted = exports.by_handle(handle.0, client, claimed).await;
                    event.acts_as = granted.ok().map(|(grant, _)| grant.caller.uid);
                }
                event.inode = opened.map(|(_, file)| file.inode);
                opened.map(|(export, _)| export)
            }
            Place::Text(path) => {
                let key = exports.place_mount(&MountPath::new(path), client);
                exports.all().find(|export| Some(export.key) == key)
            }
            Place::None => None,
        };
        let [path, target] = self.paths_of(request, &subject, paths).await;
        event.export = export.map(|export| to_path(export.paths[0].to_bytes()));
        (event.path, event.target) = (whole(subject.place, path), whole(subject.target, target));
        event.attributes = subject.attributes;
        (self.hook)(event);
    }

    /// Remembers the names that a successful NFS call tells of, which spares searches for them.
    async fn learn(&self, request: &Request<'_>, results: &Results) -> Option<()> {
        use Procedure as P;
        let body = results.body().get(4..)?;
        let learn = |dir, name, file: Handle<'_>| {
            let (export, dir) = open(request, dir)?;
            self.paths.learn(export, export.file_of(file.0)?, dir, Name::new(name).ok()?);
            Some(())
        };
        let at = || request.decode::<DirOp<'_>>().ok();
        match request.procedure().ok()? {
            P::Lookup => learn(at()?.dir, at()?.name, LookupOk::from_bytes(body).ok()?.object),
            P::Create | P::MkDir | P::Symlink | P::MkNod => {
                learn(at()?.dir, at()?.name, Created::from_bytes(body).ok()?.object?)
            }
            P::Rename => {
                let RenameArgs { to, .. } = request.decode().ok()?;
                let (export, dir) = open(request, to.dir)?;
                self.paths.look_up(export, dir, Name::new(to.name).ok()?).await.map(drop)
            }
            P::ReadDirPlus => {
                // The kernel knows where a directory's files are.
                let dir = request.decode().ok()?;
                open(request, dir).filter(|(export, _)| export.local().is_none())?;
                for listed in ReadDirPlusOk::from_bytes(body).ok()?.entries.iter() {
                    listed.handle.and_then(|file| learn(dir, listed.entry.name, file));
                }
                Some(())
            }
            _ => None,
        }
    }
}

fn open<'a>(request: &Request<'a>, handle: Handle<'_>) -> Option<(&'a Served, FileId)> {
    let export = request.exports.claimed_by(handle.0)?;
    Some((export, export.file_of(handle.0)?))
}

/// If so, only the store's successor can tell whether a change was made.
fn has_store_ended(request: &Request<'_>, subject: &Subject<'_>) -> bool {
    let opened = subject.place.handle().and_then(|handle| open(request, handle));
    opened.is_some_and(|(export, _)| export.store.has_ended())
}

fn bare_event(request: &Request<'_>, subject: &Subject<'_>, result: &'static str) -> AuditEvent {
    let (client, uid) = (request.client, request.claimed.map(|user| user.uid));
    AuditEvent {
        uid,
        ..event_of(client.address, client.proof.as_deref(), subject.procedure, result)
    }
}

fn event_of(
    client: SocketAddr,
    proof: Option<&Proof>,
    procedure: &'static str,
    result: &'static str,
) -> AuditEvent {
    AuditEvent {
        time: SystemTime::now(),
        client,
        uid: None,
        acts_as: None,
        certificate: proof.and_then(|proof| proof.certificate.clone()),
        principal: proof.and_then(|proof| proof.principal.clone()),
        procedure,
        export: None,
        path: None,
        inode: None,
        target: None,
        attributes: Vec::new(),
        bytes_written: 0,
        result,
    }
}

/// The path of `place`, whose handle has the path `of_handle`.
fn whole(place: Place<'_>, of_handle: Option<Vec<u8>>) -> Option<PathBuf> {
    /// A call that is refused may have names of any length.
    const MAX_LEN: usize = 4096;
    let cut = |text: &[u8]| text[..text.len().min(MAX_LEN)].to_vec();
    let path = match (place, of_handle) {
        // With a slash in it, a name could pass for another file's path.
        (Place::Entry(at), dir) if at.name.contains(&b'/') => dir,
        (Place::Entry(at), Some(mut dir)) => {
            push_name(&mut dir, &at.name[..at.name.len().min(MAX_LEN)]);
            Some(dir)
        }
        (Place::Entry(at), None) => Name::new(at.name).ok().map(|_| at.name.to_vec()),
        (Place::Text(text), _) => Some(cut(text)),
        (Place::File(_) | Place::None, path) => path,
    };
    path.map(to_path)
}

fn to_path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

//! The procedures of the lock manager (RFC 1813, appendix II; X/Open XNFS, chapters 9 and 10).

use std::sync::Arc;
use std::time::Instant;

use pacenfs_xdr::nlm::{
    CancelArgs, CancelResArgs, Cookie, FreeAllArgs, GrantedArgs, Holder, Lock, LockArgs,
    LockResArgs, NetObj, PROGRAM, Procedure, Res, SHARE_READ, SHARE_WRITE, ShareArgs, ShareRes,
    Status, TestArgs, TestRes, TestResArgs, TestStatus, UnlockArgs, UnlockResArgs, VERSION,
};
use pacenfs_xdr::rpc::Arguments;
use pacenfs_xdr::{Decode, Opaque};

use super::access::Named;
use super::callbacks;
use super::claim::{Claim, Owner, Restart, Share, wire_length};
use super::client_list::Contact;
use super::file_guard::{Blocker, FileGuard};
use super::manager::Manager;
use super::monitor::Unlisted;
use super::ports::Route;
use super::recent::MessageId;
use super::waiter::Callback;
use super::waking;
use crate::export::{self, Errand, Placement, Undecided};
use crate::rpc::{self, Access, Class, Description, Fault, Plan, Program, Request, Results, Topic};
use crate::store::{FileKind, LockKind};

/// The statuses that refuse a call. The others only say that it must wait, or that its file is gone.
const ERRORS: &[(u32, &str)] = &[
    (Status::DeniedNoLocks as u32, "DENIED_NOLOCKS"),
    (Status::RoFs as u32, "ROFS"),
    (Status::Failed as u32, "FAILED"),
];

pub(crate) struct Nlm(pub Arc<Manager>);

impl Program for Nlm {
    fn describe(&self) -> Description {
        let named = |&it: &Procedure| rpc::Procedure::new("nlm", it as u32, it.name());
        let plain = Description::new(
            PROGRAM,
            VERSION..=VERSION,
            Procedure::ALL.iter().map(named).collect(),
        );
        Description { errors: ERRORS, errand: Errand::Lock, ..plain }
    }

    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        let procedure = match request.procedure() {
            Ok(Procedure::Null) | Err(_) => return Ok(Plan::query(Access::Open)),
            Ok(procedure) => procedure,
        };
        let handle = file_of(procedure, request.arguments).unwrap_or_default();
        // A rule's rate limits do not apply to locks.
        let placement = request.exports.place(handle, request.client)?;
        let placement = placement.map(|it| Placement { share: export::Share::default(), ..it });
        let class = if must_run_once(procedure) { Class::Change } else { Class::Query };
        // All of a file's lock calls wait in one queue, so that they keep their order.
        Ok(Plan { class, topic: Some(Topic::of(handle)), ..Plan::placed(placement) })
    }

    fn try_later(&self, request: &Request<'_>) -> Result<Results, Fault> {
        use Procedure as P;
        let (cookie, status) = (request.decode(), Status::DeniedGracePeriod);
        Ok(match request.procedure()? {
            procedure if is_reclaim(procedure, request) => return Err(Fault::Unanswered),
            P::Test => {
                Results::new(&TestRes { cookie: cookie?, status: TestStatus::DeniedGracePeriod })
            }
            P::Lock | P::NmLock | P::Unlock => Results::new(&Res { cookie: cookie?, status }),
            // Linux takes a grace period to mean that there was nothing to cancel.
            P::Cancel => Results::new(&Res { cookie: cookie?, status: Status::DeniedNoLocks }),
            P::Share | P::Unshare => {
                Results::new(&ShareRes { cookie: cookie?, status, sequence: 0 })
            }
            // Without a callback, the client sends these again.
            P::TestMsg | P::LockMsg | P::CancelMsg | P::UnlockMsg => Results::new(&()),
            _ => return Err(Fault::SystemError),
        })
    }

    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        let (manager, procedure) = (&self.0, request.procedure()?);
        let cookie = match procedure {
            Procedure::Null | Procedure::FreeAll => Cookie::default(),
            _ => request.decode()?,
        };
        let mut call = Call::new(manager, procedure, request, cookie);
        let res = |status: Result<Status, Status>| Res {
            cookie,
            status: status.unwrap_or_else(|error| error),
        };
        match procedure {
            Procedure::Null => Ok(Results::new(&())),
            Procedure::Test | Procedure::TestMsg => {
                let args: TestArgs<'_> = request.decode()?;
                let found = call.test(&args).await;
                let results = TestRes { cookie, status: test_status(&found) };
                let answer = call.answer(args.lock.file, &results, &TestResArgs { results }).await;
                Ok(marked(answer, *found.as_ref().err().unwrap_or(&Status::Granted)))
            }
            Procedure::Lock | Procedure::LockMsg | Procedure::NmLock => {
                let args: LockArgs<'_> = request.decode()?;
                let results = res(call.lock(&args).await);
                call.require_final(results.status)?;
                let answer = call.answer(args.lock.file, &results, &LockResArgs { results }).await;
                Ok(marked(answer, results.status))
            }
            Procedure::Cancel | Procedure::CancelMsg => {
                let args: CancelArgs<'_> = request.decode()?;
                let results = res(call.cancel(&args).await);
                let answer =
                    call.answer(args.lock.file, &results, &CancelResArgs { results }).await;
                Ok(marked(answer, results.status))
            }
            Procedure::Unlock | Procedure::UnlockMsg => {
                let args: UnlockArgs<'_> = request.decode()?;
                let results = res(call.unlock(&args).await);
                let answer =
                    call.answer(args.lock.file, &results, &UnlockResArgs { results }).await;
                Ok(marked(answer, results.status))
            }
            Procedure::Share | Procedure::Unshare => {
                let status = res(call.share(&request.decode()?).await).status;
                call.require_final(status)?;
                Ok(marked(Results::new(&ShareRes { cookie, status, sequence: 0 }), status))
            }
            Procedure::GrantedRes => {
                call.granted_res(request.decode()?).await;
                Ok(Results::new(&()))
            }
            Procedure::FreeAll => {
                let FreeAllArgs { name, .. } = request.decode()?;
                let address = request.client.address.ip();
                manager
                    .free_host(request, &Restart { address, host_name: Some(name.0), state: None })
                    .await;
                Ok(Results::new(&()))
            }
            // The rest are for clients, and this server waits for no one's lock.
            Procedure::Granted => {
                request.decode::<GrantedArgs<'_>>()?;
                Ok(Results::new(&Res { cookie, status: Status::Denied }))
            }
            Procedure::GrantedMsg => request.decode::<GrantedArgs<'_>>().map(|_| Results::new(&())),
            Procedure::TestRes => request.decode::<TestRes<'_>>().map(|_| Results::new(&())),
            Procedure::LockRes | Procedure::CancelRes | Procedure::UnlockRes => {
                request.decode::<Res<'_>>().map(|_| Results::new(&()))
            }
        }
    }
}

/// Shows a refusal to the metrics and the audit hook, also where only a callback carries it.
fn marked(mut results: Results, status: Status) -> Results {
    if ERRORS.iter().any(|&(error, _)| error == status as u32) {
        results.status = status as u32;
    }
    results
}

/// Whether a copy of such a call could undo a later call.
fn must_run_once(procedure: Procedure) -> bool {
    use Procedure::{Cancel, FreeAll, Lock, NmLock, Share, Unlock, Unshare};
    matches!(procedure, Lock | NmLock | Cancel | Unlock | Share | Unshare | FreeAll)
}

fn is_reclaim(procedure: Procedure, request: &Request<'_>) -> bool {
    use Procedure::{Lock, LockMsg, NmLock, Share};
    match procedure {
        Lock | LockMsg | NmLock => request.decode().is_ok_and(|it: LockArgs<'_>| it.reclaim),
        Share => request.decode().is_ok_and(|it: ShareArgs<'_>| it.reclaim),
        _ => false,
    }
}

/// The handle that a call is about, if it has one.
pub(in crate::programs) fn file_of(procedure: Procedure, arguments: &[u8]) -> Option<&[u8]> {
    use Procedure as P;
    let file = match procedure {
        P::Test | P::TestMsg => TestArgs::from_bytes(arguments).ok()?.lock.file,
        P::Lock | P::LockMsg | P::NmLock => LockArgs::from_bytes(arguments).ok()?.lock.file,
        P::Cancel | P::CancelMsg => CancelArgs::from_bytes(arguments).ok()?.lock.file,
        P::Unlock | P::UnlockMsg => UnlockArgs::from_bytes(arguments).ok()?.lock.file,
        P::Share | P::Unshare => ShareArgs::from_bytes(arguments).ok()?.share.file,
        _ => return None,
    };
    Some(file.0)
}

struct Call<'a> {
    manager: &'a Arc<Manager>,
    request: &'a Request<'a>,
    procedure: Procedure,
    /// Set for the asynchronous forms that change something.
    message: Option<MessageId>,
    /// It is a reclaim outside its client's grace period.
    is_too_late: bool,
}

impl<'a> Call<'a> {
    fn new(
        manager: &'a Arc<Manager>,
        procedure: Procedure,
        request: &'a Request<'a>,
        cookie: Cookie<'_>,
    ) -> Self {
        use Procedure::{CancelMsg, LockMsg, UnlockMsg};
        let message = matches!(procedure, LockMsg | CancelMsg | UnlockMsg).then(|| {
            let xid = if cookie.0.is_empty() { request.xid.0 } else { 0 };
            let content = [&xid.to_be_bytes(), request.arguments];
            manager.recent.lock().identify(request.client.address.ip(), procedure, &content)
        });
        Self { manager, request, procedure, message, is_too_late: false }
    }

    async fn test(&self, args: &TestArgs<'_>) -> Result<Option<Blocker>, Status> {
        let claim = self.claim(&args.lock, args.exclusive)?;
        let file = Named::new(self.manager, self.request, args.lock.file.0).await?;
        file.permit(LockKind::Shared).await?;
        if self.must_wait(&file) {
            return Err(Status::DeniedGracePeriod);
        }
        file.guard().await?.test(&claim).await
    }

    async fn lock(&mut self, args: &LockArgs<'_>) -> Result<Status, Status> {
        let claim = self.claim(&args.lock, args.exclusive)?;
        let file = Named::new(self.manager, self.request, args.lock.file.0).await?;
        // First of all: the UNLOCK of a process that is killed meanwhile must not get ahead.
        let mut guard = file.guard().await?;
        self.check_new(&guard)?;
        file.permit(claim.kind).await?;
        // A client reclaims all its locks, also if it was told of only one export's return.
        if args.reclaim && self.manager.table.lock().holds(&file.key, &claim) {
            return Ok(Status::Granted);
        }
        self.check_grace(&file, args.reclaim)?;

        let (route, is_monitored) = (self.route(), self.procedure != Procedure::NmLock);
        let ticket = match is_monitored {
            true => match file.site.monitor.watch(route.contact, file.id.inode).await {
                Ok(ticket) => Some(ticket),
                Err(Unlisted::TryLater) => return Err(Status::DeniedGracePeriod),
                Err(Unlisted::Refused) => return Err(self.manager.refuse()),
            },
            false => None,
        };
        let may_wait = args.block && is_monitored && !args.reclaim;
        let callback =
            may_wait.then_some(Callback { route, message: self.message, file: file.handle });
        let state = is_monitored.then_some(args.state);
        Ok(self.record(guard.lock(&claim, state, callback, ticket).await))
    }

    async fn cancel(&self, args: &CancelArgs<'_>) -> Result<Status, Status> {
        let claim = self.claim(&args.lock, args.exclusive)?;
        let mut guard =
            Named::new(self.manager, self.request, args.lock.file.0).await?.guard().await?;
        self.check_new(&guard)?;
        Ok(self.record(guard.cancel(&claim).await))
    }

    /// It needs no permission and no file: both may have gone since the lock was taken.
    async fn unlock(&self, args: &UnlockArgs<'_>) -> Result<Status, Status> {
        let Claim { owner, range, .. } = self.claim(&args.lock, false)?;
        let mut guard =
            Named::new(self.manager, self.request, args.lock.file.0).await?.guard().await?;
        self.check_new(&guard)?;
        Ok(self.record(guard.unlock(&owner, &range).await))
    }

    async fn share(
        &mut self,
        ShareArgs { share, reclaim, .. }: &ShareArgs<'_>,
    ) -> Result<Status, Status> {
        let owner = self.owner(share.caller_name.0, share.owner.0, 0);
        let file = Named::new(self.manager, self.request, share.file.0).await?;
        let mut guard = file.guard().await?;
        if self.procedure == Procedure::Unshare {
            guard.unshare(&owner);
            return Ok(Status::Granted);
        }
        let [access, deny] =
            [share.access, share.deny].map(|bits| bits & (SHARE_READ | SHARE_WRITE));
        file.permit(kind(access & SHARE_WRITE != 0)).await?;
        self.check_grace(&file, *reclaim)?;
        Ok(guard.share(Share { owner, access, deny }))
    }

    async fn granted_res(&self, Res { cookie, status }: Res<'_>) {
        let Some((id, is_accepted)) = waking::verdict_of_res(cookie.0, status) else { return };
        let Request { exports, client, .. } = *self.request;
        let file = self.manager.table.lock().file_of_offer(client.address.ip(), id);
        if let Some(file) = file
            && exports
                .all()
                .any(|it| it.has_lock_key(&file) && exports.rule_of(it, client).is_some())
        {
            self.manager.end_offer(file, id, is_accepted).await;
        }
    }

    /// Reclaims are granted only in the grace period, and nothing that could be in their way.
    fn check_grace(&mut self, file: &Named<'_>, is_reclaim: bool) -> Result<(), Status> {
        let (monitor, client) = (&file.site.monitor, self.request.client.address);
        if is_reclaim && !monitor.may_reclaim(client.ip()) {
            tracing::warn!(%client, "a client lost a lock: it reclaimed it outside a grace period");
            self.is_too_late = true;
            return Err(Status::DeniedGracePeriod);
        }
        // The list names no file for its shares.
        let is_share = self.procedure == Procedure::Share;
        let must_wait = || if is_share { monitor.is_in_grace() } else { self.must_wait(file) };
        if !is_reclaim && must_wait() { Err(Status::DeniedGracePeriod) } else { Ok(()) }
    }

    /// Linux gives up a lock whose reclaim is told to try again, as by a server that has just been
    /// replaced. A reclaim that has no reply it sends again.
    fn require_final(&self, status: Status) -> Result<(), Fault> {
        let is_put_off = status == Status::DeniedGracePeriod && !self.is_too_late;
        if is_put_off && is_reclaim(self.procedure, self.request) {
            return Err(Fault::Unanswered);
        }
        Ok(())
    }

    /// Whether a lock on `file` may yet be reclaimed, perhaps through another export that has it.
    fn must_wait(&self, file: &Named<'_>) -> bool {
        let (own, inode) = (&file.site, file.id.inode);
        let sites = self.manager.sites.lock();
        own.monitor.awaits(inode)
            || own.is_local && sites.values().any(|it| it.is_local && it.monitor.awaits(inode))
    }

    /// Fails with the first copy's result. Under the file's guard, no copy is half done.
    fn check_new(&self, _: &FileGuard) -> Result<(), Status> {
        let result = |message| self.manager.recent.lock().result_of(message, Instant::now());
        self.message.and_then(result).map_or(Ok(()), Err)
    }

    fn record(&self, status: Status) -> Status {
        if let Some(message) = self.message {
            self.manager.recent.lock().record(message, status, Instant::now());
        }
        status
    }

    /// Gives the `results` in the reply or, for an asynchronous form, in a `callback`.
    async fn answer(
        &self,
        file: NetObj<'_>,
        results: &(impl pacenfs_xdr::Encode + Sync),
        callback: &(impl Arguments + Sync),
    ) -> Results {
        if self.message.is_none() && self.procedure != Procedure::TestMsg {
            return Results::new(results);
        }
        if self.may_call_back(file).await {
            self.manager.callbacks.send(self.route(), callback, callbacks::Reply::Ignored, || true);
        }
        Results::new(&())
    }

    /// No stranger can make the server call anyone. A rule for a certificate takes locks from every
    /// address, and gives every address its directories' handles.
    async fn may_call_back(&self, file: NetObj<'_>) -> bool {
        let Request { exports, client, .. } = *self.request;
        let has_secret_handle = match exports.by_handle(file.0, client, None).await {
            Ok((grant, id)) if grant.is_unproven() => {
                let found = grant.export.store_of(id).attributes(&grant.caller, id).await;
                found.is_ok_and(|file| file.kind == FileKind::Regular)
            }
            found => found.is_ok(),
        };
        has_secret_handle || !exports.shown_to(client).is_empty()
    }

    fn route(&self) -> Route {
        let Request { client, local, protocol, .. } = *self.request;
        let contact = Contact { client: client.address.ip(), server: local.ip().to_canonical() };
        Route { contact, protocol }
    }

    fn owner(&self, host_name: &[u8], handle: &[u8], svid: u32) -> Arc<Owner> {
        let address = self.request.client.address.ip();
        Arc::new(Owner { address, svid, host_name: host_name.into(), handle: handle.into() })
    }

    fn claim(&self, lock: &Lock<'_>, is_exclusive: bool) -> Result<Claim, Status> {
        let end = if lock.length == 0 { u64::MAX } else { lock.offset.saturating_add(lock.length) };
        if lock.offset == end {
            return Err(Status::FBig);
        }
        let owner = self.owner(lock.caller_name.0, lock.owner.0, lock.svid);
        Ok(Claim { owner, range: lock.offset..end, kind: kind(is_exclusive) })
    }
}

fn kind(is_exclusive: bool) -> LockKind {
    if is_exclusive { LockKind::Exclusive } else { LockKind::Shared }
}

fn test_status(found: &Result<Option<Blocker>, Status>) -> TestStatus<'_> {
    match found {
        Ok(None) => TestStatus::Granted,
        Ok(Some(Blocker { owner, range, kind })) => TestStatus::Denied {
            holder: Holder {
                exclusive: *kind == LockKind::Exclusive,
                svid: owner.as_ref().map_or(0, |owner| owner.svid),
                owner: Opaque(owner.as_ref().map_or(&[], |owner| &owner.handle)),
                offset: range.start,
                length: wire_length(range),
            },
        },
        Err(Status::DeniedNoLocks) => TestStatus::DeniedNoLocks,
        Err(Status::DeniedGracePeriod) => TestStatus::DeniedGracePeriod,
        Err(Status::StaleFh) => TestStatus::StaleFh,
        Err(Status::FBig) => TestStatus::FBig,
        Err(_) => TestStatus::Failed,
    }
}

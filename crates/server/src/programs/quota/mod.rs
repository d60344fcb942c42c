//! RQUOTA versions 1 and 2, for reading only. A caller is told only its own quotas.

mod figures;

use pacenfs_xdr::mount::Path;
use pacenfs_xdr::rquota::{Answer, GetQuotaArgs, PROGRAM, Procedure, VERSION, extended};

use super::mount::walk::{self, Rights};
use crate::export::{Client, Grant, MountPath, Undecided, Visitor};
use crate::rpc::{
    self, Access, Description, Fault, Plan, Program, Request, Results, Subject, Topic,
};
use crate::store::{Caller, QuotaOwner, Timestamp};

pub(super) struct Quotas;

impl Program for Quotas {
    fn describe(&self) -> Description {
        let named = |&it: &Procedure| rpc::Procedure::new("rquota", it as u32, it.name());
        let procedures = Procedure::ALL.iter().map(named).collect();
        Description::new(PROGRAM, VERSION..=extended::VERSION, procedures)
    }

    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        let mut plan = Plan::query(Access::Open);
        if request.procedure() != Ok(Procedure::Null)
            && let Ok(path) = request.decode::<Path<'_>>()
        {
            plan.topic = Some(Topic::default().and((PROGRAM, path.0)));
            let (path, client) = (MountPath::new(path.0), from_low_port(request.client));
            request.exports.decide_mount(&path, &client, request.claimed)?;
            plan.export = request.exports.place_mount(&path, &client);
        }
        Ok(plan)
    }

    /// A store tells only of quotas that are on, so the two procedures are the same.
    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        if request.procedure::<Procedure>()? == Procedure::Null {
            return Ok(Results::new(&()));
        }
        let extended::GetQuotaArgs { path, kind, id } = if request.version == VERSION {
            let GetQuotaArgs { path, uid } = request.decode()?;
            extended::GetQuotaArgs { path, kind: extended::USER, id: uid }
        } else {
            request.decode()?
        };
        let owner = match (kind, id) {
            // To the kernel this id is no one's.
            (_, u32::MAX) => None,
            (extended::USER, uid) => Some(QuotaOwner::User(uid)),
            (extended::GROUP, gid) => Some(QuotaOwner::Group(gid)),
            _ => None,
        };
        Ok(Results::new(&match owner {
            Some(owner) => answer(request, &MountPath::new(path.0), owner).await?,
            None => Answer::NoQuota,
        }))
    }

    fn subject<'a>(&self, request: &Request<'a>) -> Subject<'a> {
        Subject { name: request.decode::<Path<'_>>().ok().map(|path| path.0), ..Subject::default() }
    }
}

/// Users run `quota` themselves, and so cannot call from a port below 1024.
fn from_low_port(client: &Client) -> Client {
    Client { address: (client.address.ip(), 0).into(), ..client.clone() }
}

async fn answer(
    request: &Request<'_>,
    path: &MountPath,
    owner: QuotaOwner,
) -> Result<Answer, Fault> {
    let client = from_low_port(request.client);
    let visitor = Visitor { client: &client, ..request.visitor() };
    // One answer for every refusal, so that strangers learn nothing of what exists.
    let Ok((grant, _)) = visitor.table.by_path(path, &client, request.claimed).await else {
        return Ok(Answer::NoQuota);
    };
    // Before any name is looked up, or this answer would tell that it exists.
    if !may_ask(&grant, owner) {
        // `quota` asks each mount, and complains of one that refuses.
        let is_claimed = request.claimed.is_some_and(|user| is_own(user, owner));
        return Ok(if is_claimed { Answer::NoQuota } else { Answer::NotPermitted });
    }
    // The path may lead into an export with other rules.
    let found = walk::find(visitor, path, Rights::OfCaller).await.ok();
    let Some((grant, dir)) = found.filter(|(grant, _)| may_ask(grant, owner)) else {
        return Ok(Answer::NoQuota);
    };
    Ok(match grant.export.store.quota(&grant.caller, dir, owner).await {
        Ok(Some(quota)) => Answer::Quota { figures: figures::of(quota, Timestamp::now()) },
        Ok(None) => Answer::NoQuota,
        Err(error) => {
            tracing::warn!(%path, "cannot read a quota: {error}");
            return Err(Fault::SystemError);
        }
    })
}

fn may_ask(grant: &Grant<'_>, owner: QuotaOwner) -> bool {
    grant.guest.is_none() && (grant.caller.is_root() || is_own(&grant.caller, owner))
}

fn is_own(user: &Caller, owner: QuotaOwner) -> bool {
    match owner {
        QuotaOwner::User(uid) => uid == user.uid,
        QuotaOwner::Group(gid) => user.is_in_group(gid),
    }
}

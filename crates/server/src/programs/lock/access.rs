//! From a call's handle to a file whose locks the caller may change.

use std::sync::Arc;

use pacenfs_xdr::nlm::Status;

use super::file_guard::FileGuard;
use super::manager::{Manager, Site, status_of};
use crate::export::{Grant, HandleBytes, HandleVersion, Refusal, Refused};
use crate::rpc::Request;
use crate::store::{FileId, FileKind, LockKind, Permissions};

/// A file that the caller's export rule lets it name. It may have been removed.
pub(super) struct Named<'a> {
    pub site: Arc<Site>,
    /// As the client has it.
    pub handle: HandleBytes,
    /// The same through every export of its store.
    pub key: HandleBytes,
    manager: &'a Arc<Manager>,
    request: &'a Request<'a>,
    pub id: FileId,
}

impl<'a> Named<'a> {
    /// It does not wait for the caller's groups, so calls reach the file in the order they came.
    pub async fn new(
        manager: &'a Arc<Manager>,
        request: &'a Request<'a>,
        handle: &[u8],
    ) -> Result<Self, Status> {
        let found = request.exports.by_handle(handle, request.client, None).await;
        let (Grant { export, .. }, id) =
            found.map_err(|refusal| refuse(request, refusal.into()))?;
        let site = manager.site(export).await?;
        Ok(Self {
            site,
            handle: export.handle(HandleVersion::of(handle), id),
            key: export.lock_key(id),
            manager,
            request,
            id,
        })
    }

    /// As in POSIX, an exclusive lock is for those who may write. The owner is always let in, as
    /// for READ and WRITE: it may have opened the file before changing its mode.
    pub async fn permit(&self, kind: LockKind) -> Result<(), Status> {
        let found = self.request.visitor().open(&self.handle).await;
        let (grant, id) = found.map_err(|refused| refuse(self.request, refused))?;
        if kind == LockKind::Exclusive && grant.rule.read_only {
            return Err(Status::RoFs);
        }
        let (store, caller) = (grant.export.store_of(id), &*grant.caller);
        let file = store.attributes(caller, id).await.map_err(status_of)?;
        // Its uid is worth nothing. It has the handle, which only MOUNT gives in clear, for directories.
        if grant.is_unproven() {
            return if file.kind == FileKind::Regular { Ok(()) } else { Err(Status::Failed) };
        }
        let mut may = if caller.is_root() || caller.uid == file.uid {
            Permissions::from_bits(0o6)
        } else {
            store.permissions(caller, &file).await.map_err(status_of)?
        };
        if let Some(guest) = grant.guest.as_ref().filter(|guest| !guest.controls(&file)) {
            may = guest.limit(may, store, &file).await.map_err(status_of)?;
        }
        let is_allowed = may.write || (kind == LockKind::Shared && may.read);
        // `Denied` would say that someone else has the lock.
        if is_allowed { Ok(()) } else { Err(Status::Failed) }
    }

    pub async fn guard(&self) -> Result<FileGuard, Status> {
        let guard = self.manager.guard(&self.site, self.key, self.id).await;
        let has_successor = || self.manager.exports.table().claimed_by(&self.handle).is_some();
        guard.map_err(|gone| if has_successor() { Status::DeniedGracePeriod } else { gone })
    }
}

fn refuse(request: &Request<'_>, refused: Refused) -> Status {
    match refused {
        Refused::ByStore(error) => status_of(error),
        Refused::ByRule(Refusal::Forged | Refusal::NotExported) => Status::StaleFh,
        // The one status that clients take for "try again".
        Refused::ByRule(Refusal::TryLater) => Status::DeniedGracePeriod,
        Refused::ByRule(refusal) => {
            tracing::warn!(client = %request.client.address, "refused a lock: {refusal}");
            Status::Failed
        }
    }
}

//! The quotas that the file system keeps.

use pacenfs_os::fs::Usage;
use pacenfs_store::{Caller, FileId, Quota, QuotaOwner, QuotaUsage, Result, Timestamp};

use super::store::LocalStore;

impl LocalStore {
    pub(super) async fn quota_of(
        &self,
        caller: &Caller,
        file: FileId,
        owner: QuotaOwner,
    ) -> Result<Option<Quota>> {
        let node = self.node(file).await?;
        // The kernel tells anyone their own, and so the server needs no `CAP_SYS_ADMIN`.
        let (asker, is_group, id) = match owner {
            QuotaOwner::User(uid) => (Caller::new(uid, caller.gid), false, uid),
            QuotaOwner::Group(gid) => (Caller::new(caller.uid, gid), true, gid),
        };
        let found = self.change_as(&asker, move |_| Ok(node.fd.quota(is_group, id)?)).await?;
        Ok(found.map(|[bytes, files]| {
            let mut quota = Quota::default();
            (quota.bytes, quota.files) = (convert(bytes), convert(files));
            quota
        }))
    }
}

fn convert(Usage { used, soft_limit, hard_limit, grace_ends }: Usage) -> QuotaUsage {
    let mut usage = QuotaUsage::default();
    (usage.used, usage.soft_limit, usage.hard_limit) = (used, soft_limit, hard_limit);
    let seconds = grace_ends.cast_signed();
    usage.grace_ends = (seconds != 0).then_some(Timestamp { seconds, nanoseconds: 0 });
    usage
}

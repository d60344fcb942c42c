//! Changes that the store syncs itself.

use futures_util::FutureExt;

use super::*;

impl Rig {
    /// `None` if the store was not let to sync it.
    async fn change(&self, synced: Result<()>) -> Option<Result<()>> {
        let change = Box::pin(after(50, async move { Ok(Changed::new(synced)) }));
        let changed = self.writer.change_alone(&self.caller, self.file, change).await;
        changed.map(|changed| changed.unwrap().synced)
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_clean_and_idle_file_leaves_its_sync_to_the_store() {
    let t = Rig::new();
    assert_eq!(tokio::join!(t.change(Ok(())), t.change(Ok(()))), (Some(Ok(())), None));
    t.commit(blocks(0, 1)).await.unwrap();
    assert_eq!(t.seen(), []);
    t.dirty(blocks(0, 1)).await;
    assert_eq!(t.change(Ok(())).await, None);
}

#[tokio::test(start_paused = true)]
async fn its_failure_reaches_a_write_that_came_meanwhile() {
    let t = Rig::new();
    let client = async { (t.dirty(blocks(0, 1)).await, t.commit(ALL).await) };
    let (changed, (written, committed)) = tokio::join!(t.change(Err(Error::Io)), client);
    assert_eq!((changed, committed), (Some(Err(Error::Io)), Err(Error::Io)));
    assert_ne!(t.commit(ALL).await.unwrap(), written);
}

#[tokio::test(start_paused = true)]
async fn a_refused_change_vouches_for_nothing_and_a_dropped_one_counts_as_a_loss() {
    let t = Rig::new();
    let (before, refused) = (t.writer.verifier(), Box::pin(async { Err(Error::Exists) }));
    assert!(t.writer.change_alone(&t.caller, t.file, refused).await.unwrap().is_err());
    assert_eq!(t.commit(blocks(0, 1)).await, Ok(before));
    assert_eq!(t.seen(), [Seen::Commit(blocks(0, 1))]);

    assert_eq!(t.change(Ok(())).now_or_never(), None);
    assert_ne!(t.commit(ALL).await.unwrap(), before);
}

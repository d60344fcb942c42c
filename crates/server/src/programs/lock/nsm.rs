//! The procedures of the status monitor (X/Open XNFS, chapter 11). It serves this server's lock
//! manager only, so all that it takes from others is the word that a client has restarted.

use std::sync::Arc;

use pacenfs_xdr::nsm::{
    MonitorArgs, NotifyArgs, Procedure, StatArgs, StatRes, Status, UnmonitorAllArgs, UnmonitorArgs,
};

use super::Manager;
use super::claim::Restart;
use crate::program::{Garbage, Reply, Request};

pub(super) async fn serve(
    manager: &Arc<Manager>,
    procedure: Procedure,
    request: &Request<'_>,
) -> Result<Reply, Garbage> {
    let state = async || *manager.state_number.lock().await;
    Ok(match procedure {
        Procedure::Null | Procedure::SimulateCrash => request.reply(&()),
        Procedure::Stat => {
            request.decode::<StatArgs<'_>>()?;
            request.reply(&StatRes { status: Status::Success, state: state().await })
        }
        Procedure::Monitor => {
            request.decode::<MonitorArgs<'_>>()?;
            tracing::warn!(
                client = %request.client.address,
                "refused to watch a host for another lock manager; its machine must run rpc.statd"
            );
            request.reply(&StatRes { status: Status::Failure, state: state().await })
        }
        Procedure::Unmonitor => {
            request.decode::<UnmonitorArgs<'_>>()?;
            request.reply(&state().await)
        }
        Procedure::UnmonitorAll => {
            request.decode::<UnmonitorAllArgs<'_>>()?;
            request.reply(&state().await)
        }
        Procedure::Notify => {
            let NotifyArgs { name, state } = request.decode()?;
            let (address, state) = (request.client.address.ip(), Some(state));
            manager.free_host(request, &Restart { address, host_name: name.0, state }).await;
            request.reply(&())
        }
    })
}

impl Manager {
    /// Each file's export rule applies, so where locking takes a low port, freeing does too.
    pub(super) async fn free_host(self: &Arc<Self>, request: &Request<'_>, restart: &Restart<'_>) {
        let files = self.table.lock().files_of(restart.address);
        let host = restart.host_name.escape_ascii();
        tracing::debug!(client = %restart.address, %host, "a client says that it has restarted");
        self.recent.lock().forget(restart.address);
        for file in files {
            if request.exports.by_handle(&file, request.client, request.claimed).await.is_ok()
                && let Some(mut turn) = self.turn_if_locked(file).await
            {
                turn.free_host(restart).await;
            }
        }
    }
}

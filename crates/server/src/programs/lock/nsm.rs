//! The procedures of the status monitor (X/Open XNFS, chapter 11). It serves this server's lock
//! manager only, so all that it takes from others is the word that a client has restarted.

use std::sync::Arc;

use pacenfs_xdr::nsm::{
    MonitorArgs, NotifyArgs, PROGRAM, Procedure, StatArgs, StatRes, Status, UnmonitorAllArgs,
    UnmonitorArgs, VERSION,
};

use super::claim::Restart;
use super::manager::Manager;
use crate::export::{Errand, Undecided};
use crate::rpc::{self, Access, Description, Fault, Plan, Program, Request, Results};

pub(crate) struct Nsm(pub Arc<Manager>);

impl Program for Nsm {
    fn describe(&self) -> Description {
        let named = |&it: &Procedure| rpc::Procedure::new("nsm", it as u32, it.name());
        let plain = Description::new(
            PROGRAM,
            VERSION..=VERSION,
            Procedure::ALL.iter().map(named).collect(),
        );
        Description { errand: Errand::Lock, ..plain }
    }

    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        let is_allowed = request.procedure() == Ok(Procedure::Null)
            || request.exports.place(&[], request.client)?.is_some();
        Ok(Plan::query(if is_allowed { Access::Open } else { Access::Denied }))
    }

    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        let Self(manager) = self;
        let state = async || *manager.state_number.lock().await;
        Ok(match request.procedure()? {
            Procedure::Null | Procedure::SimulateCrash => Results::new(&()),
            Procedure::Stat => {
                request.decode::<StatArgs<'_>>()?;
                Results::new(&StatRes { status: Status::Success, state: state().await })
            }
            Procedure::Monitor => {
                request.decode::<MonitorArgs<'_>>()?;
                tracing::warn!(
                    client = %request.client.address,
                    "refused to watch a host for another lock manager; its machine must run rpc.statd"
                );
                Results::new(&StatRes { status: Status::Failure, state: state().await })
            }
            Procedure::Unmonitor => {
                request.decode::<UnmonitorArgs<'_>>()?;
                Results::new(&state().await)
            }
            Procedure::UnmonitorAll => {
                request.decode::<UnmonitorAllArgs<'_>>()?;
                Results::new(&state().await)
            }
            Procedure::Notify => {
                let NotifyArgs { name, state } = request.decode()?;
                let (address, state) = (request.client.address.ip(), Some(state));
                manager
                    .free_host(request, &Restart { address, host_name: Some(name.0), state })
                    .await;
                Results::new(&())
            }
        })
    }
}

impl Manager {
    /// Each file's export rule applies, so where locking takes a low port, freeing does too.
    pub(super) async fn free_host(self: &Arc<Self>, request: &Request<'_>, restart: &Restart<'_>) {
        let files = self.table.lock().files_of(restart.address);
        let host = restart.host_name.unwrap_or_default().escape_ascii();
        tracing::debug!(client = %restart.address, %host, "a client says that it has restarted");
        self.recent.lock().forget(restart.address);
        for file in files {
            if request.exports.by_handle(&file, request.client, request.claimed).await.is_ok()
                && let Some(mut guard) = self.guard_if_locked(file).await
            {
                guard.free_host(restart).await;
            }
        }
    }
}

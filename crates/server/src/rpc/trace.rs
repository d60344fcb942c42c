//! What is counted and logged about a call.

use std::net::SocketAddr;

use pacenfs_xdr::mount;
use pacenfs_xdr::rpc::{Body, Denial, Header, ReplyStatus, Target};
use siphasher::sip::SipHasher13;
use tracing::Level;

use super::program::{Program, Subject};
use super::reply::{Fault, Results};
use super::request::Request;
use crate::metrics::{Ended, Labels, Timing};

/// As much of a name as is logged.
const MAX_NAME_LEN: usize = 255;

/// In the order of [`Ended::error`]: the program's own errors, then those of RPC.
pub(super) fn error_names(program: &dyn Program) -> impl Iterator<Item = &'static str> + use<> {
    program.errors().iter().map(|&(_, name)| name).chain(["GARBAGE_ARGS", "SYSTEM_ERR"])
}

#[inline]
pub(super) fn ended(program: &impl Program, served: &Result<Results, Fault>) -> Ended {
    let errors = program.errors();
    let (garbage_arguments, system_error) = (errors.len(), errors.len() + 1);
    let error = match served {
        Ok(Results { status: 0, .. }) | Err(Fault::TooWeak) => None,
        Ok(Results { status, .. }) => {
            errors.iter().position(|(number, _)| number == status).or(Some(system_error))
        }
        Err(Fault::GarbageArguments) => Some(garbage_arguments),
        Err(Fault::ProcedureUnavailable | Fault::SystemError) => Some(system_error),
    };
    let (bytes_read, bytes_written) = served
        .as_ref()
        .map_or((0, 0), |results| (results.payload.len() as u64, results.bytes_written.into()));
    Ended { error, bytes_read, bytes_written }
}

#[inline]
pub(super) fn is_enabled() -> bool {
    tracing::enabled!(Level::TRACE)
}

pub(super) fn log_call(
    program: &dyn Program,
    labels: &Labels,
    request: &Request<'_>,
    ended: &Ended,
    timing: &Timing,
) {
    if !is_enabled() {
        return;
    }
    let Subject { handle, name, offset, count } = program.subject(request);
    tracing::trace!(
        client = %request.client.address,
        xid = request.xid.0,
        uid = request.claimed.map(|user| user.uid),
        program = labels.program,
        procedure = labels.name,
        // A digest, since a handle is a key to its file and logs are read by many.
        file = handle.map(|handle| SipHasher13::new().hash(handle) as u32),
        name = name.map(|name| display(name[..name.len().min(MAX_NAME_LEN)].escape_ascii())),
        offset,
        count,
        status = ended.error.map_or("OK", |error| labels.errors[error]),
        queue_us = timing.queue_time().as_micros() as u64,
        service_us = timing.service_time().as_micros() as u64,
        "call"
    );
}

/// Says why a call got the RPC-level error `answer`. Clients probe for programs and versions as a
/// matter of course, so only a mount is worth a warning.
pub(super) fn log_unsupported(client: SocketAddr, target: Target, answer: &Header<'_>) {
    let Target { program, version, procedure, .. } = target;
    let reason = match answer.body {
        Body::Reply { status: ReplyStatus::Denied { reason: Denial::Auth { .. } } } => {
            "its credential is not a valid AUTH_SYS or AUTH_NONE; mount with sec=sys"
        }
        _ => "that program or version is not served; NFS needs vers=3",
    };
    if (program, procedure) == (mount::PROGRAM, mount::Procedure::Mount as u32) {
        tracing::warn!(%client, version, "refused a mount: {reason}");
    } else {
        tracing::debug!(%client, program, version, procedure, "refused a call: {reason}");
    }
}

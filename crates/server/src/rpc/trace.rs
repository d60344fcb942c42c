//! What is counted and logged about a call.

use std::net::SocketAddr;

use pacenfs_xdr::rpc::{Body, Denial, Header, ReplyStatus, Target};
use pacenfs_xdr::{mount, nfs};
use siphasher::sip::SipHasher13;
use tracing::Level;

use super::program::{Procedure, Program, Subject};
use super::reply::{Fault, Results};
use super::request::Request;
use crate::metrics::{Ended, Labels, Timing};

/// As much of a name as is logged.
const MAX_NAME_LEN: usize = 255;
/// RPC's own errors, under numbers that no program uses.
const UNANSWERED: u32 = u32::MAX - 2;
const GARBAGE_ARGS: u32 = u32::MAX - 1;
const SYSTEM_ERR: u32 = u32::MAX;

pub(super) fn labels(procedure: &Procedure, errors: &[(u32, &'static str)]) -> Labels {
    let own =
        [(GARBAGE_ARGS, "GARBAGE_ARGS"), (SYSTEM_ERR, "SYSTEM_ERR"), (UNANSWERED, "UNANSWERED")];
    let errors = [errors, &own].concat();
    Labels { program: procedure.program, name: procedure.name, errors }
}

#[inline]
pub(super) fn ended(labels: &Labels, served: &Result<Results, Fault>) -> Ended {
    let (status, bytes_read, bytes_written) = match served {
        Ok(results) => (results.status, results.payload.len() as u64, results.bytes_written.into()),
        Err(Fault::TooWeak | Fault::ProgramUnavailable) => (0, 0, 0),
        Err(Fault::GarbageArguments) => (GARBAGE_ARGS, 0, 0),
        Err(Fault::ProcedureUnavailable | Fault::SystemError) => (SYSTEM_ERR, 0, 0),
        Err(Fault::Unanswered) => (UNANSWERED, 0, 0),
    };
    let find = |status| labels.errors.iter().position(|&(number, _)| number == status);
    let error = if status == 0 { None } else { find(status).or_else(|| find(SYSTEM_ERR)) };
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
        status = labels.status(ended),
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
    } else if (program, version) == (nfs::PROGRAM, 4) {
        tracing::info!(
            %client,
            "a client tried NFSv4, which is not served; unless it goes on to version 3 by itself, \
             mount it with vers=3 and the export's whole path"
        );
    } else {
        tracing::debug!(%client, program, version, procedure, "refused a call: {reason}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_that_a_call_ends_has_its_label() {
        let labels = labels(&Procedure::new("nfs", 6, "READ"), &[(70, "STALE")]);
        for (served, expected) in [
            (Ok(Results::ok(())), "OK"),
            (Ok(Results::error(70, &())), "STALE"),
            (Ok(Results::error(71, &())), "SYSTEM_ERR"),
            (Err(Fault::GarbageArguments), "GARBAGE_ARGS"),
            (Err(Fault::ProcedureUnavailable), "SYSTEM_ERR"),
            (Err(Fault::SystemError), "SYSTEM_ERR"),
            (Err(Fault::TooWeak), "OK"),
        ] {
            assert_eq!(labels.status(&ended(&labels, &served)), expected);
        }
    }
}

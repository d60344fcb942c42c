//! FSSTAT, FSINFO and PATHCONF.

use pacenfs_xdr::nfs::{
    Attr, FsInfoArgs, FsInfoOk, FsStatArgs, FsStatOk, PathConfArgs, PathConfOk, Time, properties,
};

use super::error::Outcome;
use super::object::Object;
use crate::rpc::{Request, Results};
use crate::store::Name;

const PAGE_SIZE: u32 = 4096;
/// Several hundred entries: few round trips, and little wasted by a reader who stops early.
const PREFERRED_LISTING_SIZE: u32 = 128 * 1024;

pub(super) async fn space(request: &Request<'_>, args: FsStatArgs<'_>) -> Outcome<Option<Attr>> {
    let object = Object::open(request, args.object).await?;
    let space = object
        .store()
        .space(object.caller(), object.id())
        .await
        .map_err(|error| object.fail(error))?;
    Ok(Results::ok(FsStatOk {
        attr: object.attr(),
        total_bytes: space.total_bytes,
        free_bytes: space.free_bytes,
        available_bytes: space.available_bytes,
        total_files: space.total_files,
        free_files: space.free_files,
        available_files: space.available_files,
        invariant_seconds: 0,
    }))
}

pub(super) async fn info(request: &Request<'_>, args: FsInfoArgs<'_>) -> Outcome<Option<Attr>> {
    let object = Object::open(request, args.object).await?;
    let (can, transfer) = (&object.grant.export.capabilities, request.max_transfer);
    let links = if can.hard_links { properties::LINK } else { 0 };
    let symlinks = if can.symlinks { properties::SYMLINK } else { 0 };
    Ok(Results::ok(FsInfoOk {
        attr: object.attr(),
        read_max: transfer,
        read_preferred: transfer,
        read_multiple: PAGE_SIZE.min(transfer),
        write_max: request.max_write,
        write_preferred: request.max_write,
        write_multiple: PAGE_SIZE.min(request.max_write),
        readdir_preferred: PREFERRED_LISTING_SIZE.min(transfer),
        max_file_size: can.max_file_size,
        time_delta: Time { seconds: 0, nanoseconds: 1 },
        properties: links | symlinks | properties::HOMOGENEOUS | properties::CAN_SET_TIME,
    }))
}

pub(super) async fn path_limits(
    request: &Request<'_>,
    args: PathConfArgs<'_>,
) -> Outcome<Option<Attr>> {
    let object = Object::open(request, args.object).await?;
    let can = &object.grant.export.capabilities;
    Ok(Results::ok(PathConfOk {
        attr: object.attr(),
        link_max: can.max_links,
        name_max: can.max_name_len.min(Name::MAX_LEN as u32),
        no_trunc: true,
        chown_restricted: true,
        case_insensitive: can.ignores_case,
        case_preserving: true,
    }))
}

//! NFS version 3 (RFC 1813). Export rules, names and permissions are enforced here, for all stores.

mod attributes;
mod convert;
mod create;
mod data;
mod filesystem;
mod listing;
mod namespace;
mod object;
mod permission;

use pacenfs_xdr::Encode;
use pacenfs_xdr::nfs::{Failure, Procedure};

use crate::program::{Garbage, Reply, Request};

/// A procedure's reply, or its status with the attributes `F` that it sends on failure.
type Outcome<F> = Result<Reply, Failure<F>>;

pub(crate) async fn serve(procedure: Procedure, request: &Request<'_>) -> Result<Reply, Garbage> {
    // All but the most frequent are boxed, which keeps this future small and so cheap to move.
    macro_rules! run {
        ($procedure:path) => {
            finish(request, $procedure(request, request.decode()?).await)
        };
        (boxed $procedure:path) => {
            finish(request, Box::pin($procedure(request, request.decode()?)).await)
        };
    }
    Ok(match procedure {
        Procedure::Null => request.reply(&()),
        Procedure::GetAttr => run!(attributes::get),
        Procedure::SetAttr => run!(boxed attributes::set),
        Procedure::Lookup => run!(namespace::lookup),
        Procedure::Access => run!(attributes::access),
        Procedure::ReadLink => run!(boxed data::read_link),
        Procedure::Read => run!(data::read),
        Procedure::Write => run!(boxed data::write),
        Procedure::Create => run!(boxed create::file),
        Procedure::MkDir => run!(boxed create::directory),
        Procedure::Symlink => run!(boxed create::symlink),
        Procedure::MkNod => run!(boxed create::node),
        Procedure::Remove => run!(boxed namespace::remove),
        Procedure::RmDir => run!(boxed namespace::remove_dir),
        Procedure::Rename => run!(boxed namespace::rename),
        Procedure::Link => run!(boxed namespace::link),
        Procedure::ReadDir => run!(boxed listing::plain),
        Procedure::ReadDirPlus => run!(boxed listing::plus),
        Procedure::FsStat => run!(boxed filesystem::space),
        Procedure::FsInfo => run!(boxed filesystem::info),
        Procedure::PathConf => run!(boxed filesystem::path_limits),
        Procedure::Commit => run!(boxed data::commit),
    })
}

fn finish<F: Encode>(request: &Request<'_>, outcome: Outcome<F>) -> Reply {
    outcome.unwrap_or_else(|failure| request.reply(&failure))
}

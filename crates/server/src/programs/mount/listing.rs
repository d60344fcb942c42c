//! The replies to DUMP and EXPORT. Each is the whole list or an error, since a client cannot tell
//! a shortened list from a whole one.

use pacenfs_xdr::ListBuilder;
use pacenfs_xdr::mount::{Exported, Mounted, Name, Path};

use crate::export::{self, MountPath};
use crate::rpc::{Fault, Protocol, Request, Results};

/// These calls need no handle, and the source of a datagram can be forged.
const MAX_AMPLIFICATION: usize = 10;

/// It tells of no path that EXPORT hides.
pub(super) fn dump(request: &Request<'_>, mounts: Vec<export::Mounted>) -> Result<Results, Fault> {
    let open = request.exports.met_by(request.client);
    let is_shown = |entry: &export::Mounted| {
        let path = MountPath::new(&entry.path);
        entry.is_listed
            && !request.exports.is_hidden_from(entry, request.client)
            && open.iter().flat_map(|export| &export.paths).any(|top| path.below(top).is_some())
    };
    let mut list = ListBuilder::default();
    for entry in mounts.into_iter().filter(is_shown) {
        let host = entry.host.to_string();
        list.push(&Mounted { host: Name::new(host.as_bytes()), path: Path::new(&entry.path) });
    }
    unless_too_long(request, Results::new(&list.list::<Mounted<'_>>()))
}

pub(super) fn export(request: &Request<'_>) -> Result<Results, Fault> {
    let mut list = ListBuilder::default();
    for export in request.exports.shown_to(request.client) {
        let mut groups = ListBuilder::default();
        let allowed = export.rules.iter().filter(|(_, rule)| !rule.is_denial);
        for (clients, _) in allowed.filter(|(it, _)| !it.is_by_certificate()) {
            groups.push(&Name::new(clients.to_string().as_bytes()));
        }
        for path in &export.paths {
            list.push(&Exported { path: Path::new(&path.to_bytes()), groups: groups.list() });
        }
    }
    unless_too_long(request, Results::new(&list.list::<Exported<'_>>()))
}

fn unless_too_long(request: &Request<'_>, results: Results) -> Result<Results, Fault> {
    let room = (MAX_AMPLIFICATION * request.message.len()).min(request.max_transfer as usize);
    if request.protocol == Protocol::Tcp || results.reply_len() <= room {
        return Ok(results);
    }
    let client = request.client.address;
    tracing::debug!(%client, "refused a list that is too long for UDP; TCP gets all of it");
    Err(Fault::SystemError)
}

//! The portmapper (RFC 1833): version 2, and versions 3 and 4, which are called rpcbind.
//!
//! The source of a datagram can be forged, so none gets a reply that is larger than itself, and
//! no call is ever forwarded.

pub(crate) mod binding;
mod registration;
mod system;
mod table;

use std::net::{Ipv6Addr, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use pacenfs_os::socket_owner;
use pacenfs_xdr::{Decode, ListBuilder, mount, portmap, rpcbind};

use self::binding::{Binding, protocol_numbered, universal};
pub(crate) use self::system::Registrar;
use self::table::Owned;
pub(crate) use self::table::Portmapper;
use crate::export::Undecided;
use crate::rpc::{
    Access, Description, Fault, Plan, Procedure, Program, Protocol, Request, Results, canonical,
};

/// Holds the list of a full table.
const LARGEST_DUMP: u32 = 32 << 10;
/// CALLIT, which version 4 calls BCAST. One that fails gets no reply (RFC 1833, section 3.2).
const FORWARD: u32 = 5;
/// The `semantics` of netconfig(5): `tpi_clts` and `tpi_cots_ord`.
const DATAGRAMS: u32 = 1;
const ORDERLY_STREAM: u32 = 3;

impl Program for Portmapper {
    fn describe(&self) -> Description {
        let (old, new) = (portmap::VERSION..=portmap::VERSION, 3..=rpcbind::VERSION);
        let portmap = portmap::Procedure::ALL
            .iter()
            .map(|&it| Procedure::new("portmap", it as u32, it.name()).only_in(old.clone()));
        let rpcbind = rpcbind::Procedure::ALL
            .iter()
            .map(|&it| Procedure::new("rpcbind", it as u32, it.name()).only_in(new.clone()));
        let versions = portmap::VERSION..=rpcbind::VERSION;
        let plain = Description::new(portmap::PROGRAM, versions, portmap.chain(rpcbind).collect());
        Description { broadcast: Some(FORWARD), ..plain }
    }

    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        if request.procedure() == Ok(FORWARD) && !is_search_for_servers(request.arguments) {
            return Ok(Plan::query(Access::Unavailable));
        }
        let reply_data = if request.protocol == Protocol::Tcp { LARGEST_DUMP } else { 0 };
        Ok(Plan { reply_data, ..Plan::query(Access::Open) })
    }

    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        let results = match request.version {
            portmap::VERSION => self.serve_portmap(request)?,
            _ => self.serve_rpcbind(request)?,
        };
        if amplifies(request, &results) { Err(Fault::TooWeak) } else { Ok(results) }
    }
}

/// Whether CALLIT asks for MOUNT's NULL, which is how libnfs and Kodi look for servers.
fn is_search_for_servers(arguments: &[u8]) -> bool {
    portmap::CallItArgs::from_bytes(arguments).is_ok_and(|call| {
        (call.program, call.procedure) == (mount::PROGRAM, mount::Procedure::Null as u32)
            && (1..=mount::VERSION).contains(&call.version)
    })
}

impl Portmapper {
    fn serve_portmap(&self, request: &Request<'_>) -> Result<Results, Fault> {
        use portmap::Procedure::{CallIt, Dump, GetPort, Null, Set, Unset};
        Ok(match request.procedure()? {
            Null => Results::new(&()),
            Set => Results::new(&self.register(request, Binding::from_portmap(request.decode()?))),
            Unset => {
                let portmap::Mapping { program, version, .. } = request.decode()?;
                let meant = |it: &Binding| it.is_of(program, version) && it.address.is_ipv4();
                Results::new(&local_user(request).is_some_and(|uid| self.unset(meant, uid)))
            }
            GetPort => {
                let portmap::Mapping { program, version, protocol, .. } = request.decode()?;
                let found = protocol_numbered(protocol)
                    .and_then(|protocol| self.nearest(request, program, version, protocol));
                Results::new(&found.map_or(0, |it| u32::from(it.address.port())))
            }
            // Only a search for servers comes this far, and NULL has no results.
            CallIt => {
                let mountd = self.nearest(request, mount::PROGRAM, mount::VERSION, Protocol::Udp);
                let port = mountd.map_or(0, |it| it.address.port().into());
                Results::new(&portmap::CallItOk { port, results: &[] })
            }
            Dump => {
                let mut list = ListBuilder::default();
                let shown = self.shown_to(request);
                shown.iter().filter_map(|it| it.binding.to_portmap()).for_each(|it| list.push(&it));
                Results::new(&list.list::<portmap::Mapping>())
            }
            _ => return Err(Fault::ProcedureUnavailable),
        })
    }

    fn serve_rpcbind(&self, request: &Request<'_>) -> Result<Results, Fault> {
        use rpcbind::Procedure::{
            Dump, GetAddr, GetAddrList, GetTime, GetVersAddr, Null, Set, Unset,
        };
        let is_latest = request.version == rpcbind::VERSION;
        Ok(match request.procedure()? {
            Null => Results::new(&()),
            Set => Results::new(&self.register(request, Binding::from_rpcbind(request.decode()?))),
            Unset => {
                let rpcbind::Mapping { program, version, netid, .. } = request.decode()?;
                let meant = |it: &Binding| {
                    it.is_of(program, version) && (netid.is_empty() || netid == it.netid())
                };
                Results::new(&local_user(request).is_some_and(|uid| self.unset(meant, uid)))
            }
            GetAddr => self.address(request, false)?,
            GetVersAddr if is_latest => self.address(request, true)?,
            GetAddrList if is_latest => self.addresses(request)?,
            Dump => {
                let mut list = ListBuilder::default();
                for Owned { binding, uid } in self.shown_to(request) {
                    let owner = if uid == 0 { "superuser".into() } else { uid.to_string() };
                    binding.as_rpcbind(&owner, |mapping| list.push(&mapping));
                }
                Results::new(&list.list::<rpcbind::Mapping<'_>>())
            }
            GetTime => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                Results::new(&(now.as_secs() as u32))
            }
            _ => return Err(Fault::ProcedureUnavailable),
        })
    }

    fn register(&self, request: &Request<'_>, binding: Option<Binding>) -> bool {
        binding.zip(local_user(request)).is_some_and(|(binding, uid)| self.set(binding, uid))
    }

    /// The transport that the call came on counts, not the one that it names.
    fn address(&self, request: &Request<'_>, is_exact: bool) -> Result<Results, Fault> {
        let rpcbind::Mapping { program, version, .. } = request.decode()?;
        let found = self.nearest(request, program, version, request.protocol);
        let Some(found) = found.filter(|it| !is_exact || it.version == version) else {
            return Ok(Results::new(&&b""[..]));
        };
        let reply = |address| Results::new(&universal(address).as_bytes());
        // Only an IPv6 address can be too long. Clients take the wildcard for the one they called.
        let briefly = || reply((Ipv6Addr::UNSPECIFIED, found.address.port()).into());
        Ok(unless_larger(request, reply(as_reached(found, request)), briefly))
    }

    fn addresses(&self, request: &Request<'_>) -> Result<Results, Fault> {
        let rpcbind::Mapping { program, version, .. } = request.decode()?;
        let mut list = ListBuilder::default();
        for binding in self.in_family(request).filter(|it| it.is_of(program, version)) {
            let is_tcp = binding.protocol == Protocol::Tcp;
            list.push(&rpcbind::Entry {
                address: universal(as_reached(binding, request)).as_bytes(),
                netid: binding.netid(),
                semantics: if is_tcp { ORDERLY_STREAM } else { DATAGRAMS },
                family: if binding.address.is_ipv6() { "inet6" } else { "inet" }.as_bytes(),
                protocol: if is_tcp { b"tcp" } else { b"udp" },
            });
        }
        let reply = |list: ListBuilder| Results::new(&list.list::<rpcbind::Entry<'_>>());
        // After an empty list the BSDs go on to GETADDR. After an error they give up.
        Ok(unless_larger(request, reply(list), || reply(ListBuilder::default())))
    }

    /// That version, or else another, whose port will tell the caller which there are. U-Boot
    /// asks for NFS 2, and then speaks 3.
    fn nearest(
        &self,
        request: &Request<'_>,
        program: u32,
        version: u32,
        protocol: Protocol,
    ) -> Option<Binding> {
        self.in_family(request)
            .filter(|it| it.program == program && it.protocol == protocol)
            .min_by_key(|it| it.version != version)
    }

    fn in_family(&self, request: &Request<'_>) -> impl Iterator<Item = Binding> + use<> {
        let is_ipv6 = request.client.address.is_ipv6();
        let shown = self.shown_to(request).into_iter().map(|entry| entry.binding);
        shown.filter(move |it| it.address.is_ipv6() == is_ipv6)
    }

    fn shown_to(&self, request: &Request<'_>) -> Vec<Owned> {
        let caller = request.client.address.ip();
        self.shown(caller.is_loopback() || caller == request.local.ip().to_canonical())
    }
}

/// Its address, with the one that was called in place of a wildcard.
fn as_reached(binding: Binding, request: &Request<'_>) -> SocketAddr {
    if !binding.address.ip().is_unspecified() {
        return binding.address;
    }
    SocketAddr::new(request.local.ip().to_canonical(), binding.address.port())
}

/// Who owns the calling socket, if it is on loopback. No one else may change the table.
fn local_user(request: &Request<'_>) -> Option<u32> {
    let (client, server) = (request.client.address, canonical(*request.local));
    match request.protocol {
        _ if !client.ip().is_loopback() => None,
        Protocol::Tcp => socket_owner::of_tcp(client, server).ok()?,
        Protocol::Udp => socket_owner::of_udp(client, server).ok()?,
    }
}

fn amplifies(request: &Request<'_>, results: &Results) -> bool {
    request.protocol == Protocol::Udp && results.reply_len() > request.message.len()
}

fn unless_larger(request: &Request<'_>, full: Results, brief: impl FnOnce() -> Results) -> Results {
    if amplifies(request, &full) { brief() } else { full }
}

//! Calls to the portmapper.

use pacenfs_xdr::{nfs, portmap, rpcbind};

use crate::script::Step;

pub(super) fn scripts() -> Vec<Vec<Step>> {
    vec![version_2(), version_4(), version_4().into_iter().map(|step| step.in_version(3)).collect()]
}

fn version_2() -> Vec<Step> {
    let mapping = portmap::Mapping { program: 7, version: 1, protocol: portmap::UDP, port: 4000 };
    vec![
        Step::call(portmap::NullArgs {}),
        Step::call(portmap::SetArgs { mapping }),
        Step::call(portmap::GetPortArgs { mapping }),
        Step::call(portmap::DumpArgs {}),
        Step::call(portmap::UnsetArgs { mapping }),
    ]
}

fn version_4() -> Vec<Step> {
    let (netid, address, owner) = (b"udp", b"127.0.0.1.15.160", b"");
    let mapping = rpcbind::Mapping { program: 7, version: 1, netid, address, owner };
    let ipv6 = rpcbind::Mapping { netid: b"tcp6", address: b"::1.15.160", ..mapping };
    let served = rpcbind::Mapping { program: nfs::PROGRAM, version: nfs::VERSION, ..mapping };
    vec![
        Step::call(rpcbind::NullArgs {}),
        Step::call(rpcbind::SetArgs { mapping }),
        Step::call(rpcbind::SetArgs { mapping: ipv6 }),
        Step::call(rpcbind::GetAddrArgs { mapping }),
        Step::call(rpcbind::GetVersAddrArgs { mapping: served }),
        Step::call(rpcbind::GetAddrListArgs { mapping: served }),
        Step::call(rpcbind::DumpArgs {}),
        Step::call(rpcbind::GetTimeArgs {}),
        Step::call(rpcbind::UnsetArgs { mapping }),
    ]
}

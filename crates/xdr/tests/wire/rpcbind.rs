//! RFC 1833, section 2.

use pacenfs_xdr::rpcbind::*;

use crate::oracle::{Layout, Oracle};

fn rpcb(o: &mut Oracle) -> Mapping<'static> {
    let (program, version) = (o.uint(), o.uint());
    Mapping { program, version, netid: o.bytes(), address: o.bytes(), owner: o.bytes() }
}

fn rpcb_entry(o: &mut Oracle) -> Entry<'static> {
    let (address, netid) = (o.bytes(), o.bytes());
    Entry { address, netid, semantics: o.uint(), family: o.bytes(), protocol: o.bytes() }
}

procedures! {
    100_000, 4,
    null 0 "NULL": |_| NullArgs {} => |_| ();
    set 1 "SET": |o| SetArgs { mapping: rpcb(o) } => |o| o.bool();
    unset 2 "UNSET": |o| UnsetArgs { mapping: rpcb(o) } => |o| o.bool();
    getaddr 3 "GETADDR": |o| GetAddrArgs { mapping: rpcb(o) } => |o| o.bytes();
    dump 4 "DUMP": |_| DumpArgs {} => |o| o.list(rpcb);
    gettime 6 "GETTIME": |_| GetTimeArgs {} => |o| o.uint();
    getversaddr 9 "GETVERSADDR": |o| GetVersAddrArgs { mapping: rpcb(o) } => |o| o.bytes();
    getaddrlist 11 "GETADDRLIST": |o| GetAddrListArgs { mapping: rpcb(o) } => |o| o.list(rpcb_entry);
}

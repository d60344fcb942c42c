//! RFC 1833, section 3.

use pacenfs_xdr::portmap::*;

use crate::oracle::{Layout, Oracle};

fn mapping(o: &mut Oracle) -> Mapping {
    Mapping { program: o.uint(), version: o.uint(), protocol: o.uint(), port: o.uint() }
}

procedures! {
    100_000, 2,
    null 0 "NULL": |_| NullArgs {} => |_| ();
    set 1 "SET": |o| SetArgs { mapping: mapping(o) } => |o| o.bool();
    unset 2 "UNSET": |o| UnsetArgs { mapping: mapping(o) } => |o| o.bool();
    getport 3 "GETPORT": |o| GetPortArgs { mapping: mapping(o) } => |o| o.uint();
    dump 4 "DUMP": |_| DumpArgs {} => |o| o.list(mapping);
    callit 5 "CALLIT":
        |o| CallItArgs { program: o.uint(), version: o.uint(), procedure: o.uint(), arguments: o.bytes() }
        => |o| CallItOk { port: o.uint(), results: o.bytes() };
}

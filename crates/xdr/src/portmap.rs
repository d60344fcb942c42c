//! The portmapper, version 2 (RFC 1833, section 3). Its later versions are [`rpcbind`](crate::rpcbind).

use crate::List;

/// The program's number.
pub const PROGRAM: u32 = 100_000;
/// The version described here.
pub const VERSION: u32 = 2;
/// Where clients look for it.
pub const PORT: u16 = 111;
/// The `protocol` of a [`Mapping`] for TCP.
pub const TCP: u32 = 6;
/// The `protocol` of a [`Mapping`] for UDP.
pub const UDP: u32 = 17;

procedures! {
    #[non_exhaustive]
    0 Null "NULL": NullArgs => ();
    1 Set "SET": SetArgs => bool;
    2 Unset "UNSET": UnsetArgs => bool;
    3 GetPort "GETPORT": GetPortArgs => u32;
    4 Dump "DUMP": DumpArgs => List<'r, Mapping>;
    5 CallIt "CALLIT": CallItArgs<'_> => CallItOk<'r>;
}

structs! {
    /// `mapping`: where one version of a program listens.
    Mapping { program: u32, version: u32, protocol: u32, port: u32 }
    /// Does nothing.
    NullArgs {}
    /// Registers a program.
    SetArgs { mapping: Mapping }
    /// Removes a version of a program, whatever the protocol and the port.
    UnsetArgs { mapping: Mapping }
    /// Asks for a program's port, which is zero if it has none.
    GetPortArgs { mapping: Mapping }
    /// Asks what is registered.
    DumpArgs {}
    /// `call_args`: asks the portmapper to make a call. It is usually broadcast.
    CallItArgs<'a> { program: u32, version: u32, procedure: u32, arguments: &'a [u8] }
    /// `call_result`: where that program listens, and what it answered.
    CallItOk<'a> { port: u32, results: &'a [u8] }
}

//! rpcbind version 4 (RFC 1833, section 2), without forwarded calls, address conversions and
//! statistics. Version 3 has the same procedures up to GETTIME.

use crate::List;

/// The program's number, which is the portmapper's.
pub const PROGRAM: u32 = crate::portmap::PROGRAM;
/// The version described here.
pub const VERSION: u32 = 4;

procedures! {
    #[non_exhaustive]
    0 Null "NULL": NullArgs => ();
    1 Set "SET": SetArgs<'_> => bool;
    2 Unset "UNSET": UnsetArgs<'_> => bool;
    3 GetAddr "GETADDR": GetAddrArgs<'_> => &'r [u8];
    4 Dump "DUMP": DumpArgs => List<'r, Mapping<'r>>;
    6 GetTime "GETTIME": GetTimeArgs => u32;
    9 GetVersAddr "GETVERSADDR": GetVersAddrArgs<'_> => &'r [u8];
    11 GetAddrList "GETADDRLIST": GetAddrListArgs<'_> => List<'r, Entry<'r>>;
}

structs! {
    /// `rpcb`: where one version of a program listens. The netid and the universal address are
    /// those of RFC 5665, such as `tcp` and `10.0.0.1.8.1`.
    Mapping<'a> { program: u32, version: u32, netid: &'a [u8], address: &'a [u8], owner: &'a [u8] }
    /// `rpcb_entry`: an address, and what netconfig(5) says of its transport.
    Entry<'a> {
        address: &'a [u8],
        netid: &'a [u8],
        semantics: u32,
        family: &'a [u8],
        protocol: &'a [u8],
    }
    /// Does nothing.
    NullArgs {}
    /// Registers a program.
    SetArgs<'a> { mapping: Mapping<'a> }
    /// Removes a version of a program from one netid, or from all if that is empty.
    UnsetArgs<'a> { mapping: Mapping<'a> }
    /// Asks for a program's address, which is empty if it has none. Another version's will do.
    GetAddrArgs<'a> { mapping: Mapping<'a> }
    /// Asks what is registered.
    DumpArgs {}
    /// Asks for the seconds since 1970.
    GetTimeArgs {}
    /// Asks for the address of exactly that version.
    GetVersAddrArgs<'a> { mapping: Mapping<'a> }
    /// Asks for a version's address on each transport.
    GetAddrListArgs<'a> { mapping: Mapping<'a> }
}

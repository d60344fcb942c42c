//! MOUNT version 3 (RFC 1813, appendix I).

use crate::nfs::Handle;
use crate::{List, Opaque, Words};

/// The program's number.
pub const PROGRAM: u32 = 100_005;
/// The version described here.
pub const VERSION: u32 = 3;

/// `dirpath`.
pub type Path<'a> = Opaque<'a, 1024>;
/// `name`: a host or a group of hosts.
pub type Name<'a> = Opaque<'a, 255>;

procedures! {
    0 Null "NULL": NullArgs => ();
    1 Mount "MNT": MountArgs<'_> => Result<MountOk<'r>, Status>;
    2 Dump "DUMP": DumpArgs => List<'r, Mounted<'r>>;
    3 Unmount "UMNT": UnmountArgs<'_> => ();
    4 UnmountAll "UMNTALL": UnmountAllArgs => ();
    5 Export "EXPORT": ExportArgs => List<'r, Exported<'r>>;
}

enums! {
    /// `mountstat3`, but for success.
    Status {
        Perm = 1,
        NoEnt = 2,
        Io = 5,
        Access = 13,
        NotDir = 20,
        Inval = 22,
        NameTooLong = 63,
        NotSupp = 10004,
        ServerFault = 10006,
    }
}

structs! {
    /// Does nothing.
    NullArgs {}
    /// Asks for a directory's handle.
    MountArgs<'a> { path: Path<'a> }
    /// `mountres3_ok`.
    MountOk<'a> { handle: Handle<'a>, auth_flavors: Words<'a, { u32::MAX }> }
    /// Asks who has mounted what.
    DumpArgs {}
    /// `mountbody`.
    Mounted<'a> { host: Name<'a>, path: Path<'a> }
    /// Takes one of the caller's entries off the mount list.
    UnmountArgs<'a> { path: Path<'a> }
    /// Takes all of the caller's entries off the mount list.
    UnmountAllArgs {}
    /// Asks what can be mounted.
    ExportArgs {}
    /// `exportnode`.
    Exported<'a> { path: Path<'a>, groups: List<'a, Name<'a>> }
}

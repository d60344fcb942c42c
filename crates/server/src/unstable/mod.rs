//! Ways in for this repository's benchmarks and fuzz targets. No part of the API: any release may
//! change or remove them.

mod direct;

pub use direct::{Direct, Reply, Sender};

/// The parsers that are otherwise private. Test builds have them too, so that they keep compiling.
#[cfg(all(any(test, fuzzing), feature = "cli"))]
pub mod parsers {
    pub use crate::cli::fuzzing::*;
    pub use crate::client::fuzzing::*;
    pub use crate::export::fuzzing::*;
    pub use crate::lock::fuzzing::*;
    #[cfg(not(portable))]
    pub use crate::os::socket_owner::fuzzing::*;
    pub use crate::portmap::fuzzing::*;
    pub use crate::store::fuzzing::*;
    pub use crate::transport::fuzzing::*;
}

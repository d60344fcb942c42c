//! Ways in for this repository's benchmarks and fuzz targets. No part of the API: any release may
//! change or remove them.

mod direct;

pub use direct::{Direct, Reply, Sender};

/// The parsers that are otherwise private. Test builds have them too, so that they keep compiling.
#[cfg(any(test, fuzzing))]
pub mod parsers {
    pub use crate::export::fuzzing::*;
    pub use crate::net::fuzzing::*;
    pub use crate::programs::lock::fuzzing::*;
    pub use crate::programs::portmap::fuzzing::*;
}

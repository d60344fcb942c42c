//! What the command still takes from inside the library.

pub use crate::discovery::Found;
pub use crate::export::{
    Exported, Leads, MAX_PATH_LEN, MountPath, MountRule, Origin, Ports, bypasses,
};
pub use crate::server::{DEFAULT_ADDRESS, DEFAULT_DRC_ENTRIES, MAX_DRC_ENTRIES};

impl crate::Error {
    #[doc(hidden)]
    pub fn listen(address: std::net::SocketAddr, source: std::io::Error) -> Self {
        Self::Listen { address, source }
    }

    #[doc(hidden)]
    pub fn inner_export(inner: std::path::PathBuf, outer: std::path::PathBuf) -> Self {
        Self::InnerExport { inner, outer }
    }
}

//! The parser of access control lists, for the fuzz targets.

use pacenfs_store::{Attributes, Caller, Permissions};

use super::acl;

/// What `list` grants a caller who is neither root nor the owner of `file`.
pub fn apply_acl(list: &[u8], caller: &Caller, file: &Attributes) -> Option<Permissions> {
    acl::apply(Some(list), caller, file).ok()
}

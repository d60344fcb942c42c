//! The parsers of handles, key files and mount paths, for the fuzz targets.

use super::handle::{ExportId, Signer};
use super::{MountPath, key_file};
use crate::store::FileId;

/// The handle of `id` in the export that has `key`.
pub fn sign_handle(key: &[u8; 16], id: FileId) -> [u8; 32] {
    Signer::new(key).sign(id)
}

/// The file that `handle` names in the export that has `key`.
pub fn verify_handle(key: &[u8; 16], handle: &[u8]) -> Option<FileId> {
    Signer::new(key).verify(handle)
}

/// Whether a call with `handle` is taken to the export that has `key`.
pub fn handle_claims_export(key: &[u8; 16], handle: &[u8]) -> bool {
    ExportId::claimed_by(handle) == Some(Signer::new(key).export())
}

/// The key that a key file holds.
pub fn parse_key_file(contents: &[u8]) -> Option<[u8; 16]> {
    key_file::parse(contents)
}

/// The path that MNT takes `path` to mean, and how it is logged.
pub fn parse_mount_path(path: &[u8]) -> (Vec<u8>, String) {
    let path = MountPath::new(path);
    (path.to_bytes(), path.to_string())
}

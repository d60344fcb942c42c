//! What the server counts.

/// The counts of the duplicate request cache, for each of its tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrcStats {
    /// SETATTR, and the calls that add, remove or move names.
    pub changes: pacenfs_drc::Stats,
    /// WRITE.
    pub writes: pacenfs_drc::Stats,
    /// Every other call. Copies are merged while it runs, and no reply is kept.
    pub others: pacenfs_drc::Stats,
}

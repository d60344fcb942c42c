//! How much a user or group may store.

use super::Timestamp;

/// Whose quota is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaOwner {
    /// The user with this id.
    User(u32),
    /// The group with this id.
    Group(u32),
}

/// One owner's quota on one file system. Start from the default, and set fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// The storage that its files take.
    pub bytes: QuotaUsage,
    /// Their number.
    pub files: QuotaUsage,
}

/// One kind of use, and its limits. A limit of zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaUsage {
    /// What is in use.
    pub used: u64,
    /// It may be passed for a while.
    pub soft_limit: u64,
    /// It can never be passed.
    pub hard_limit: u64,
    /// While the soft limit is passed: when it begins to bind.
    pub grace_ends: Option<Timestamp>,
}

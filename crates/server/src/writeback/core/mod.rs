//! The decisions of write-back, free of I/O, locks and clocks.

pub(super) mod checkpoints;
pub(super) mod gather;
pub(super) mod group_commit;
pub(super) mod ranges;
pub(super) mod streams;
pub(super) mod syncs;
pub(super) mod throttle;

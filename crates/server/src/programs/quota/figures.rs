//! A quota in the 32 bits that RQUOTA has for each figure.

use pacenfs_xdr::rquota::{Figures, Usage};

use crate::store::{Quota, QuotaUsage, Timestamp};

const SMALLEST_BLOCK: u64 = 1 << 10;
/// Clients take the size for a signed number.
const LARGEST_BLOCK: u64 = 1 << 30;

pub(super) fn of(Quota { bytes, files, .. }: Quota, now: Timestamp) -> Figures {
    let most = bytes.used.max(bytes.soft_limit).max(bytes.hard_limit);
    let block = most.div_ceil(u32::MAX.into()).next_power_of_two();
    let block = block.clamp(SMALLEST_BLOCK, LARGEST_BLOCK);
    Figures {
        block_size: block as u32,
        is_active: true,
        blocks: in_units(bytes, block),
        files: in_units(files, 1),
        block_seconds_left: seconds_left(bytes, now),
        file_seconds_left: seconds_left(files, now),
    }
}

/// It rounds up, since a limit of zero is none.
fn in_units(usage: QuotaUsage, unit: u64) -> Usage {
    let count = |amount: u64| amount.div_ceil(unit).try_into().unwrap_or(u32::MAX);
    Usage {
        hard_limit: count(usage.hard_limit),
        soft_limit: count(usage.soft_limit),
        used: count(usage.used),
    }
}

/// Negative once the grace has ended. Zero would say that it has not begun.
fn seconds_left(usage: QuotaUsage, now: Timestamp) -> u32 {
    usage.grace_ends.map_or(0, |end| match end.seconds.saturating_sub(now.seconds) {
        0 => u32::MAX,
        left => left.clamp(i32::MIN.into(), i32::MAX.into()) as u32,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp { seconds, nanoseconds: 0 }
    }

    #[test]
    fn blocks_grow_until_the_largest_figure_fits() {
        let mut quota = Quota::default();
        (quota.bytes.used, quota.files.used) = (1, u64::MAX);
        for (limit, block_size, blocks) in [
            (0, 1024, 0),
            ((4 << 40) - 1024, 1024, u32::MAX),
            (4 << 40, 2048, 1 << 31),
            (u64::MAX, 1 << 30, u32::MAX),
        ] {
            quota.bytes.hard_limit = limit;
            let figures = of(quota, at(0));
            assert_eq!((figures.block_size, figures.blocks.hard_limit), (block_size, blocks));
            assert_eq!((figures.blocks.used, figures.files.used), (1, u32::MAX));
        }
    }

    #[test]
    fn a_grace_that_has_begun_never_shows_as_zero() {
        let mut usage = QuotaUsage::default();
        for (end, left) in [
            (None, 0),
            (Some(160), 60),
            (Some(100), -1),
            (Some(40), -60),
            (Some(1 << 40), i32::MAX),
        ] {
            usage.grace_ends = end.map(at);
            assert_eq!(seconds_left(usage, at(100)).cast_signed(), left);
        }
    }
}

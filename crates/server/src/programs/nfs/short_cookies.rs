//! Cookies of 31 bits, for old programs.
//!
//! A directory's long cookies are hashes, as on ext4, and it is listed in their order. So one travels as
//! its upper bits, and a listing goes on from there even if that entry is gone or the server has
//! restarted. Nothing is known of another store's long cookies, so those stay long.

use std::ops::Range;

use pacenfs_xdr::nfs as wire;

use super::listing::{AFTER_DOT_DOT, DISPLACED};
use super::object::Object;
use crate::store::{self, Cookie, DirPage, Listing};

/// What btrfs and tmpfs give their last entry.
const END: u64 = i32::MAX as u64;
const HASHES: Range<u64> = 1 << DROPPED_BITS..1 << 63;
const DROPPED_BITS: u32 = 33;
const SHORT_HASHES: Range<u64> = 1 << 30..END;
/// The entry that a listing goes on from may come again, and the last one is held back.
const SPARE_ENTRIES: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct ShortCookies {
    has_hashes: bool,
}

impl ShortCookies {
    /// `None` unless the caller's rule asks for them.
    pub fn of(dir: &Object<'_>) -> Option<Self> {
        dir.grant.rule.short_ids.then(|| Self { has_hashes: dir.grant.export.local().is_some() })
    }

    pub fn shorten(self, Cookie(long): Cookie) -> wire::Cookie {
        wire::Cookie(match long {
            _ if long < SHORT_HASHES.start - AFTER_DOT_DOT.0 => long + AFTER_DOT_DOT.0,
            ..END => DISPLACED + long,
            _ if self.has_hashes && HASHES.contains(&long) => {
                (SHORT_HASHES.start + (long >> DROPPED_BITS)).min(SHORT_HASHES.end - 1)
            }
            _ => long,
        })
    }

    /// The entries after `cookie`. `listing` gives the rest of the request.
    pub async fn read(
        self,
        dir: &Object<'_>,
        cookie: wire::Cookie,
        mut listing: Listing,
    ) -> store::Result<DirPage> {
        (listing.after, listing.limit) = (lengthen(cookie), listing.limit + SPARE_ENTRIES);
        loop {
            let mut page = dir.store().read_dir(dir.caller(), dir.id(), listing).await?;
            let Some(last) = page.entries.last() else { return Ok(page) };
            listing.after = last.cookie;
            page.entries.retain(|entry| self.shorten(entry.cookie) != cookie);
            if page.is_last || !page.entries.is_empty() {
                self.keep_alike_together(&mut page);
                return Ok(page);
            }
        }
    }

    /// A reply that ended among entries with one cookie would lose the rest of them. So those that have
    /// or may have one begin the next reply.
    fn keep_alike_together(self, page: &mut DirPage) {
        let cookies = Vec::from_iter(page.entries.iter().map(|entry| self.shorten(entry.cookie)));
        let may_share =
            |at: usize| cookies.get(at + 1).map_or(!page.is_last, |it| *it == cookies[at]);
        if let Some(at) = (1..cookies.len()).find(|&at| cookies[at] != cookies[0] && may_share(at))
        {
            page.entries.truncate(at);
            page.is_last = false;
        }
    }
}

/// The first cookie that travels as `short`.
fn lengthen(wire::Cookie(short): wire::Cookie) -> Cookie {
    Cookie(match short {
        _ if short < SHORT_HASHES.start => short.saturating_sub(AFTER_DOT_DOT.0),
        ..END => (short - SHORT_HASHES.start) << DROPPED_BITS,
        _ => short.checked_sub(DISPLACED).filter(|&long| long < END).unwrap_or(short),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_keeps_its_upper_bits_and_any_other_cookie_comes_back_whole() {
        let [local, other] = [true, false].map(|has_hashes| ShortCookies { has_hashes });
        for long in [1, 2, 3, (1 << 30) - 3, (1 << 30) - 2, END - 1, END, END + 1, u64::MAX] {
            let sent = local.shorten(Cookie(long));
            assert!(sent > AFTER_DOT_DOT && lengthen(sent) == Cookie(long), "{long}");
        }
        assert_eq!(local.shorten(Cookie(END)).0, END);
        for long in [1 << 33, 0x1234_5678_9abc_def0, i64::MAX as u64].map(Cookie) {
            let sent = local.shorten(long);
            assert!(sent.0 < END && lengthen(sent) <= long, "{long:?}");
            assert_eq!(local.shorten(lengthen(sent)), sent);
            assert_eq!(lengthen(other.shorten(long)), long);
        }
    }
}

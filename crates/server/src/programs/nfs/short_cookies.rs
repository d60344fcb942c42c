//! Cookies of 31 bits, for old programs. A store's own may have 64, as ext4's do.
//!
//! A long cookie travels as its hash. The server remembers the last one of each reply, which is where
//! a client goes on, and finds any other by reading the directory.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use lru::LruCache;
use pacenfs_xdr::nfs::Cookie;
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;

use super::error::Error;
use super::listing::wire_cookie;
use super::object::Object;
use crate::store::{self, Listing};

/// Hashes lie between this and its double. Cookies below it travel as they are.
const FIRST_HASH: u64 = 1 << 30;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1 << 14).unwrap();
const ENTRIES_PER_READ: usize = 4096;

/// A directory's file system and inode, and a short cookie.
type Key = (u64, u64, u64);

static LONG: LazyLock<Mutex<LruCache<Key, Cookie>>> =
    LazyLock::new(|| LruCache::sparse(REMEMBERED).into());

pub(super) fn shorten(Cookie(long): Cookie) -> Cookie {
    let hashed = || FIRST_HASH + SipHasher13::new().hash(&long.to_be_bytes()) % (FIRST_HASH - 1);
    Cookie(if long < FIRST_HASH { long } else { hashed() })
}

pub(super) fn remember(dir: &Object<'_>, long: Cookie) {
    if long.0 >= FIRST_HASH {
        LONG.lock().put(key(dir, shorten(long)), long);
    }
}

pub(super) async fn lengthen(dir: &Object<'_>, short: Cookie) -> Result<Cookie, Error> {
    if !(FIRST_HASH..2 * FIRST_HASH).contains(&short.0) {
        return Ok(short);
    }
    if let Some(long) = LONG.lock().get(&key(dir, short)) {
        return Ok(*long);
    }
    let mut after = store::Cookie::START;
    loop {
        let listing = Listing::new(after, ENTRIES_PER_READ, false);
        let page = dir.store().read_dir(dir.caller(), dir.id(), listing).await?;
        let mut cookies = page.entries.iter().map(|entry| wire_cookie(entry.cookie));
        if let Some(long) = cookies.find(|&long| shorten(long) == short) {
            return Ok(long);
        }
        after = page.entries.last().filter(|_| !page.is_last).ok_or(Error::BadCookie)?.cookie;
    }
}

fn key(dir: &Object<'_>, short: Cookie) -> Key {
    (dir.grant.export.fsid(dir.id()), dir.id().inode, short.0)
}

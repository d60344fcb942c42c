//! READDIR and READDIRPLUS.
//!
//! Cookies are the store's own positions, which stay good whatever else changes. So the cookie
//! verifier is ignored, and no cookie is ever bad.

use pacenfs_xdr::nfs::{
    self as wire, Attr, Entry, EntryPlus, Handle, ReadDirArgs, ReadDirOk, ReadDirPlusArgs,
    ReadDirPlusOk, Verifier,
};
use pacenfs_xdr::{Encode, List, ListBuilder};

use super::error::{Error, Outcome};
use super::object::Object;
use super::short_cookies::ShortCookies;
use crate::rpc::{Request, Results};
use crate::store::{Attributes, Cookie, FileId, Listing};

const NO_VERIFIER: Verifier = [0; 8];
const AFTER_DOT: wire::Cookie = wire::Cookie(1);
pub(super) const AFTER_DOT_DOT: wire::Cookie = wire::Cookie(2);
/// A store's cookies 1 and 2 travel as this plus themselves, since the dots have those.
pub(super) const DISPLACED: u64 = 0x7ffd_0000_0000_0000;

/// The size of an entry whose name has eight bytes: alone, in a list, and with attributes and handle.
const TYPICAL_INFO_LEN: usize = 28;
const TYPICAL_PLAIN_LEN: usize = 32;
const TYPICAL_PLUS_LEN: usize = 160;

pub(super) async fn plain(request: &Request<'_>, args: ReadDirArgs<'_>) -> Outcome<Option<Attr>> {
    let dir = Object::open(request, args.dir).await?;
    let mut page = Page::new(&dir, args.count.min(request.max_transfer), None);
    let eof = page.fill(args.cookie).await.map_err(|error| dir.fail(error))?;
    Ok(Results::ok(ReadDirOk {
        dir_attr: dir.attr(),
        verifier: NO_VERIFIER,
        entries: page.entries.list(),
        eof,
    }))
}

pub(super) async fn plus(
    request: &Request<'_>,
    args: ReadDirPlusArgs<'_>,
) -> Outcome<Option<Attr>> {
    let dir = Object::open(request, args.dir).await?;
    if !dir.grant.rule.readdir_plus {
        return Err(dir.fail(Error::NotSupp));
    }
    // Some clients leave this limit at zero.
    let info_limit = if args.dir_count == 0 { u32::MAX } else { args.dir_count };
    let mut page = Page::new(&dir, args.max_count.min(request.max_transfer), Some(info_limit));
    let eof = page.fill(args.cookie).await.map_err(|error| dir.fail(error))?;
    Ok(Results::ok(ReadDirPlusOk {
        dir_attr: dir.attr(),
        verifier: NO_VERIFIER,
        entries: page.entries.list(),
        eof,
    }))
}

/// The entries of one reply.
struct Page<'a> {
    dir: &'a Object<'a>,
    entries: ListBuilder,
    is_empty: bool,
    /// Bytes left for entries; `None` if not even an empty reply fits.
    room: Option<usize>,
    /// For READDIRPLUS, the bytes left for ids, names and cookies.
    info_room: Option<usize>,
}

impl<'a> Page<'a> {
    fn new(dir: &'a Object<'a>, limit: u32, info_limit: Option<u32>) -> Self {
        let empty = ReadDirOk {
            dir_attr: dir.attr(),
            verifier: NO_VERIFIER,
            entries: List::default(),
            eof: false,
        };
        Self {
            dir,
            entries: ListBuilder::default(),
            is_empty: true,
            room: (limit as usize).checked_sub(Ok::<_, ()>(empty).encoded_len()),
            info_room: info_limit.map(|limit| limit as usize),
        }
    }

    /// Adds what fits of the entries after `cookie`, and says whether that was all of them.
    async fn fill(&mut self, cookie: wire::Cookie) -> Result<bool, Error> {
        if !self.dir.attributes.is_dir() {
            return Err(Error::NotDir);
        }
        let may = self.dir.permissions().await?;
        if !may.read {
            return Err(Error::Access);
        }
        // Handles and attributes are what a lookup gives, and so need its permission.
        let with_attributes = self.info_room.is_some() && may.execute;
        let eof = self.room.is_some()
            && self.add_dots(cookie, with_attributes).await?
            && self.add_stored(cookie, with_attributes).await?;
        if self.is_empty && !eof { Err(Error::TooSmall) } else { Ok(eof) }
    }

    async fn add_dots(
        &mut self,
        after: wire::Cookie,
        with_attributes: bool,
    ) -> Result<bool, Error> {
        if after >= AFTER_DOT_DOT {
            return Ok(true);
        }
        let Object { grant, attributes: own, visitor, .. } = self.dir;
        let own = *own;
        // Only a lookup leads out of an export.
        let parent = if own.id == grant.export.store.root() {
            Some(own)
        } else {
            match visitor.parent(grant, &own).await.map_err(Error::from) {
                Err(Error::NotSupp) => None,
                found => Some(found?.file),
            }
        };
        let dots = [(&b"."[..], AFTER_DOT, Some(own)), (b"..", AFTER_DOT_DOT, parent)];
        Ok(dots.iter().filter(|(_, cookie, _)| *cookie > after).all(|&(name, cookie, ref dir)| {
            self.add(
                Entry { fileid: self.dir.file_id(grant, dir.unwrap_or(own).id), name, cookie },
                dir.as_ref().filter(|_| with_attributes),
            )
        }))
    }

    async fn add_stored(
        &mut self,
        after: wire::Cookie,
        with_attributes: bool,
    ) -> Result<bool, Error> {
        let room = self.room.unwrap_or(0);
        let fitting = match self.info_room {
            Some(info_room) => (room / TYPICAL_PLUS_LEN).min(info_room / TYPICAL_INFO_LEN),
            None => room / TYPICAL_PLAIN_LEN,
        };
        let listing = Listing::new(store_cookie(after), fitting.max(1), with_attributes);
        let (dir, short) = (self.dir, ShortCookies::of(self.dir));
        let mut page = match short {
            Some(short) => Box::pin(short.read(dir, after, listing)).await?,
            None => dir.store().read_dir(dir.caller(), dir.id(), listing).await?,
        };
        dir.visitor.screen(&dir.grant, &dir.attributes, &mut page.entries).await?;
        let added = page.entries.iter().take_while(|stored| {
            let (file, cookie) = (stored.attributes.as_ref(), stored.cookie);
            let id = FileId { inode: stored.inode, ..file.map_or(dir.id(), |file| file.id) };
            let entry = Entry {
                fileid: dir.file_id(&dir.grant, id),
                name: stored.name.as_bytes(),
                cookie: short.map_or_else(|| wire_cookie(cookie), |short| short.shorten(cookie)),
            };
            self.add(entry, file.filter(|_| with_attributes))
        });
        Ok(added.count() == page.entries.len() && page.is_last)
    }

    /// False if the entry does not fit.
    fn add(&mut self, entry: Entry<'_>, file: Option<&Attributes>) -> bool {
        let Some(info_room) = self.info_room else {
            return self.push(&entry);
        };
        let Some(info_room) = info_room.checked_sub(entry.encoded_len()) else {
            return false;
        };
        self.info_room = Some(info_room);
        let handle = file.map(|file| self.dir.handle(file.id));
        let attr = file.map(|file| self.dir.describe(file));
        self.push(&EntryPlus {
            entry,
            attr,
            handle: handle.as_ref().map(|bytes| Handle::new(bytes)),
        })
    }

    fn push(&mut self, entry: &impl Encode) -> bool {
        self.room = self.room.and_then(|room| room.checked_sub(ListBuilder::cost_of(entry)));
        if self.room.is_some() {
            self.entries.push(entry);
            self.is_empty = false;
        }
        self.room.is_some()
    }
}

fn wire_cookie(Cookie(position): Cookie) -> wire::Cookie {
    wire::Cookie(if position <= AFTER_DOT_DOT.0 { DISPLACED + position } else { position })
}

fn store_cookie(cookie: wire::Cookie) -> Cookie {
    match cookie.0.checked_sub(DISPLACED) {
        _ if cookie <= AFTER_DOT_DOT => Cookie::START,
        Some(position) if position <= AFTER_DOT_DOT.0 => Cookie(position),
        _ => Cookie(cookie.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stores_cookies_come_back_and_never_mean_a_dot() {
        for position in [1, 2, 3, DISPLACED + 3, i64::MAX as u64, u64::MAX] {
            let sent = wire_cookie(Cookie(position));
            assert!(sent > AFTER_DOT_DOT);
            assert_eq!(store_cookie(sent), Cookie(position));
        }
        assert_eq!([0, 1, 2].map(wire::Cookie).map(store_cookie), [Cookie::START; 3]);
    }
}

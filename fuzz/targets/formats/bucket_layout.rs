//! What a bucket holds: its marker and lease, the names of its objects, and the values of its index.

use pacenfs::store::Bytes;
use pacenfs_bucket::formats::{
    Entry, Extents, Holder, Listed, Marker, Node, ObjectId, Record, Snapshot, Summary,
};
use pacenfs_fuzz::within_memory;

use crate::{Format, texts};

const CHUNK_LEN: u64 = 8 << 20;
const OBJECT_ID_LEN: usize = 28;
const EXTENT_LEN: usize = OBJECT_ID_LEN + 16;

pub const MARKER: Format = Format {
    check: check_marker,
    seeds: || texts(&["pacenfs layout 1\nhandle key 00112233445566778899aabbccddeeff\n"]),
};
pub const LEASE: Format = Format {
    check: check_lease,
    seeds: || texts(&["pacenfs lease 1\nrun 2a\nseat -\nreplaces ff\ncount 7\n"]),
};
pub const OBJECT_NAME: Format =
    Format { check: check_object_name, seeds: || texts(&["000000000000002a-0000000003-1-ff"]) };
pub const INDEX_VALUE: Format = Format { check: check_index_value, seeds: index_values };
pub const EXTENT_LIST: Format = Format { check: check_extents, seeds: extent_lists };

/// Decodes a value of the index, and encodes it again.
fn rewrite<R: Record>(value: &[u8]) -> Option<Bytes> {
    R::decode(value).map(|record| record.encode())
}

fn rewrite_marker(contents: &[u8]) -> Option<String> {
    let (Marker::Current(key) | Marker::Earlier(key)) = Marker::decode(contents) else {
        return None;
    };
    Some(Marker::encode(key))
}

fn object_named(name: &str) -> Option<Bytes> {
    ObjectId::from_name(name).map(|object| object.encode())
}

fn name_of_object(value: &[u8]) -> Option<String> {
    ObjectId::decode(value).map(ObjectId::name)
}

/// A damaged marker must not pass for another key: but for case, that line is what was written.
fn check_marker(contents: &[u8]) {
    let Some(written) = rewrite_marker(contents) else { return };
    let read = String::from_utf8_lossy(contents).to_ascii_lowercase();
    assert_eq!(read.lines().nth(1), written.lines().nth(1));
    assert_eq!(rewrite_marker(written.as_bytes()).as_ref(), Some(&written));
}

fn check_lease(contents: &[u8]) {
    let Some(holder) = Holder::decode(contents) else { return };
    assert_eq!(Holder::decode(holder.encode().as_bytes()), Some(holder));
}

/// An object has one name, so that no stranger's object is taken for garbage and deleted.
fn check_object_name(input: &[u8]) {
    let name = String::from_utf8_lossy(input);
    if let Some(object) = object_named(&name) {
        assert_eq!(name_of_object(&object).as_deref(), Some(&*name));
    }
    if let Some(object) = input.get(..OBJECT_ID_LEN) {
        let name = name_of_object(object).expect("any numbers make an object");
        assert_eq!(object_named(&name).as_deref(), Some(object));
    }
}

/// Every byte has a meaning, so that no two values are read as one.
fn check_index_value(value: &[u8]) {
    let kinds = [
        rewrite::<Summary>,
        rewrite::<Snapshot>,
        rewrite::<Node>,
        rewrite::<Entry>,
        rewrite::<Listed>,
        rewrite::<ObjectId>,
    ];
    for (kind, rewrite) in kinds.iter().enumerate() {
        let written = within_memory(1024 + 4 * value.len(), || rewrite(value));
        assert!(written.is_none_or(|written| written == value), "kind {kind} was changed");
    }
}

fn index_values() -> Vec<Vec<u8>> {
    let node = |kind: u8, target: &[u8]| [&[0; 15][..], &[kind], &[1; 100], target].concat();
    let listed = [&[1; 8][..], b"a name"].concat();
    vec![vec![1; 36], node(0, b""), node(2, b"../a"), vec![1; 16], listed, vec![1; OBJECT_ID_LEN]]
}

struct Extent<'a> {
    object: &'a [u8],
    /// With the object's form in its highest byte.
    object_len: u64,
    offset: u64,
    start: u64,
    end: u64,
}

fn extents(list: &[u8]) -> Vec<Extent<'_>> {
    let extents = list.chunks_exact(EXTENT_LEN).map(|extent| {
        let (object, numbers) = extent.split_at(OBJECT_ID_LEN);
        let [object_len, offset, len, start] =
            std::array::from_fn(|at| u64::from(u32::from_be_bytes(numbers.as_chunks().0[at])));
        Extent { object, object_len, offset, start, end: start + len }
    });
    extents.collect()
}

/// The object that holds a chunk's byte, its length, and where in it the byte is.
fn source<'a>(extents: &[Extent<'a>], at: u64) -> Option<(&'a [u8], u64, u64)> {
    let last = extents.iter().rfind(|extent| (extent.start..extent.end).contains(&at))?;
    Some((last.object, last.object_len, last.offset + at - last.start))
}

/// No extent leaves its object or its chunk, and each byte comes from the last one that covers it.
fn check_extents(list: &[u8]) {
    let (read, written) =
        (extents(list), within_memory(4096 + 16 * list.len(), || rewrite::<Extents>(list)));
    let fits = |extent: &Extent<'_>| {
        let (form, object_len) = (extent.object_len >> 24, extent.object_len % (1 << 24));
        form <= 2
            && extent.offset + extent.end - extent.start <= object_len
            && extent.end.max(object_len) <= CHUNK_LEN
    };
    assert_eq!(written.is_some(), list.len().is_multiple_of(EXTENT_LEN) && read.iter().all(fits));
    let Some(written) = written else { return };
    let kept = extents(&written);
    assert!(kept.iter().all(|extent| extent.start < extent.end && fits(extent)));
    assert!(kept.is_sorted_by(|first, next| first.end <= next.start), "they overlap");
    for edge in read.iter().chain(&kept).flat_map(|extent| [extent.start, extent.end]) {
        assert_eq!(source(&kept, edge), source(&read, edge), "at {edge}");
    }
}

fn extent_lists() -> Vec<Vec<u8>> {
    let extent = |object: u8, offset: u32, len: u32, start: u32| {
        let numbers = [offset + len, offset, len, start].map(u32::to_be_bytes);
        [&[object; OBJECT_ID_LEN], numbers.as_flattened()].concat()
    };
    let overlapping = [extent(1, 0, 100, 0), extent(2, 5, 10, 40), extent(3, 0, 30, 90)];
    vec![extent(1, 0, CHUNK_LEN as u32, 0), overlapping.concat()]
}

//! The parsers of a bucket's URL, its layout and its service's errors, for the fuzz targets.

use std::io;

use bytes::Bytes;

use super::chunk::{Extents, ObjectId};
use super::layout::{Entry, Listed, Marker, Node, Record, Summary};
use super::{redacted, s3};

/// Decodes a value of the index, and encodes it again.
pub type Rewriter = fn(&[u8]) -> Option<Bytes>;

/// For each kind of value but extents: a summary, a node, an entry, a listed name and an object.
pub const INDEX_VALUES: [Rewriter; 5] =
    [rewrite::<Summary>, rewrite::<Node>, rewrite::<Entry>, rewrite::<Listed>, rewrite::<ObjectId>];

/// For a chunk's extents.
pub const EXTENTS: Rewriter = rewrite::<Extents>;

fn rewrite<R: Record>(value: &[u8]) -> Option<Bytes> {
    R::decode(value).map(|record| record.encode())
}

/// The marker that a new bucket would get with the handle key of this one.
pub fn rewrite_marker(contents: &[u8]) -> Option<String> {
    let Marker::Known(key) = Marker::decode(contents) else { return None };
    Some(Marker::encode(key))
}

/// The object that has `name`, as the index holds it.
pub fn object_named(name: &str) -> Option<Bytes> {
    ObjectId::from_name(name).map(|object| object.encode())
}

/// The name of an object that the index holds as `value`.
pub fn name_of_object(value: &[u8]) -> Option<String> {
    ObjectId::decode(value).map(ObjectId::name)
}

/// The bucket and the prefix that `url` leads to.
pub fn locate_bucket(url: &str) -> Option<(&str, String)> {
    s3::parse_url(url).ok().map(|(bucket, prefix)| (bucket, prefix.into()))
}

/// What may be logged of an error with this `text`.
pub fn redact_error(text: &str) -> String {
    redacted::summarize(&io::Error::other(text))
}

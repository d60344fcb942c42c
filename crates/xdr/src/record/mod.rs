//! Record marking (RFC 5531, section 11), which carries RPC messages on a byte stream.
//!
//! A record is a series of fragments. Each begins with a four-byte mark that gives its length and
//! says whether it is the last. Nothing here does I/O.
//!
//! | to | use |
//! |---|---|
//! | read whole records | [`Buffer`] |
//! | read records into memory of your own | [`Decoder`] |
//! | write one record | [`mark`] |
//! | write many records with one vectored write | [`Encoder`] |
//!
//! ```
//! use pacenfs_xdr::record::{Buffer, Limits, mark};
//!
//! let stream = [&mark(4)[..], b"ping"].concat();
//! let mut buffer = Buffer::new(Limits { max_len: 1024, max_fragments: 16 });
//! buffer.space()[..stream.len()].copy_from_slice(&stream);
//! buffer.filled(stream.len());
//! assert_eq!(buffer.next_record(), Ok(Some(&b"ping"[..])));
//! assert_eq!(buffer.next_record(), Ok(None));
//! ```

mod buffer;
mod decoder;
mod encoder;

pub use buffer::Buffer;
pub use decoder::{Decoder, Error, Limits, Piece};
pub use encoder::{Encoder, mark};

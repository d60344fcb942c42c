//! Zero-copy XDR (RFC 4506), with the wire types of ONC RPC, the portmapper, NFSv3, MOUNT v3,
//! NFSACL, RQUOTA, the lock manager and the status monitor.
//!
//! Every type is described once and can be both encoded and decoded. Decoding borrows from the
//! input: it never allocates, never reads past the end and never panics.
//!
//! ```
//! use pacenfs_xdr::nfs::{DirOp, Handle, LookupArgs};
//! use pacenfs_xdr::{Decode, Encode};
//!
//! let args = LookupArgs { what: DirOp { dir: Handle::new(&[7; 32]), name: b"notes.txt" } };
//! let bytes = args.to_bytes();
//! assert_eq!(LookupArgs::from_bytes(&bytes), Ok(args));
//! assert!(LookupArgs::from_bytes(&bytes[..40]).is_err());
//! ```

#![forbid(unsafe_code)]

#[macro_use]
mod describe;
pub mod acl;
mod decode;
mod encode;
pub mod gss;
pub mod mount;
pub mod nfs;
pub mod nlm;
pub mod nsm;
pub mod portmap;
pub mod record;
pub mod rpc;
pub mod rpcbind;
pub mod rquota;
mod sequence;

pub use decode::{Decode, Error, Reader};
pub use encode::{Encode, Sink, padding};
pub use sequence::{List, ListBuilder, Opaque, Payload, Words};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

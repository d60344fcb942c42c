//! Every wire type against its layout in the RFCs, with xdr-codec as the independent encoder.
//! xdr-codec never decodes here: it can hang on a truncated message, or allocate without bound.

#[macro_use]
mod properties;
mod acl;
mod edges;
mod mount;
mod nfs;
mod nfs_types;
mod nlm;
mod nsm;
mod oracle;
mod portmap;
mod record;
mod rpc;
mod rpcbind;
mod rquota;

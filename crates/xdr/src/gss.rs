//! RPCSEC_GSS version 1 (RFC 2203).

use crate::Opaque;

/// The only version that NFSv3 uses.
pub const VERSION: u32 = 1;
/// No call has a sequence number this high.
pub const MAX_SEQUENCE: u32 = 1 << 31;

enums! {
    /// `rpc_gss_proc_t`.
    Step { Data = 0, Init = 1, ContinueInit = 2, Destroy = 3 }

    /// `rpc_gss_service_t`.
    Service { None = 1, Integrity = 2, Privacy = 3 }
}

structs! {
    /// `rpc_gss_cred_t`. The service is a [`Service`], but means nothing in [`Step::Init`].
    Credential<'a> { version: u32, step: Step, sequence: u32, service: u32, handle: Opaque<'a, 400> }

    /// `rpc_gss_init_res`.
    InitResults<'a> { handle: &'a [u8], major: u32, minor: u32, window: u32, token: &'a [u8] }

    /// `rpc_gss_integ_data`. The data is a sequence number, then the arguments or results.
    Signed<'a> { data: &'a [u8], checksum: &'a [u8] }
}

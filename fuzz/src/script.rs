//! The input of the `calls` target: messages with a separator between them, each behind one byte
//! that says who sends it and whether twice.

use pacenfs_xdr::rpc::{AUTH_SYS, Arguments, Auth, AuthSys, Header, Target, Xid};
use pacenfs_xdr::{Encode, Opaque, Words};

use crate::rig::Role;

const SEPARATOR: &[u8; 4] = b"\xfeNXT";
const RESEND: u8 = 0x80;
/// After the xid, the message type, the version of RPC and the program.
const VERSION_AT: usize = 16;
/// How a stand-in for a handle begins.
pub(crate) const STAND_IN: &[u8; 4] = b"file";

/// No fuzzer can guess a signature, so this stands for the `index`th handle that the server gave.
pub const fn stand_in(index: u8) -> [u8; 32] {
    let mut handle = [0; 32];
    handle.split_at_mut(STAND_IN.len()).0.copy_from_slice(STAND_IN);
    handle[STAND_IN.len()] = index;
    handle
}

/// One message of a script.
#[derive(Clone)]
pub struct Step {
    /// Who sends it.
    pub role: Role,
    /// Whether it is sent again after its reply.
    pub is_resent: bool,
    /// Any bytes, with stand-ins for handles.
    pub message: Vec<u8>,
}

impl Step {
    /// A proper call by root over TCP.
    pub fn call<A: Arguments>(arguments: A) -> Self {
        Self::call_as(0, arguments)
    }

    /// The same by any user.
    pub fn call_as<A: Arguments>(uid: u32, arguments: A) -> Self {
        let groups = Words(&[[0, 0, 0, 7]]);
        let user = AuthSys { stamp: 0, machine: Opaque(b"host"), uid, gid: uid, groups }.to_bytes();
        let credential = Auth { flavor: AUTH_SYS, body: Opaque(&user) };
        let header = Header::call(Xid(1), Target::of::<A>(), credential);
        let message = [header.to_bytes(), arguments.to_bytes()].concat();
        Self { role: Role::Tcp, is_resent: false, message }
    }

    /// The same call, to another version of its program.
    pub fn in_version(mut self, version: u32) -> Self {
        self.message[VERSION_AT..][..4].copy_from_slice(&version.to_be_bytes());
        self
    }
}

/// Any bytes are a script.
pub fn parse(mut input: &[u8]) -> Vec<Step> {
    let mut steps = Vec::new();
    while let Some((&control, rest)) = input.split_first() {
        let end = rest.array_windows().position(|window| window == SEPARATOR).unwrap_or(rest.len());
        steps.push(Step {
            role: Role::ALL[usize::from(control & !RESEND) % Role::ALL.len()],
            is_resent: control & RESEND != 0,
            message: rest[..end].to_vec(),
        });
        input = rest.get(end + SEPARATOR.len()..).unwrap_or_default();
    }
    steps
}

/// The reverse of [`parse`].
pub fn encode(steps: &[Step]) -> Vec<u8> {
    let encode = |step: &Step| {
        let control = step.role as u8 | if step.is_resent { RESEND } else { 0 };
        [&[control], &step.message[..], SEPARATOR].concat()
    };
    steps.iter().flat_map(encode).collect()
}

//! The RPC header, the credential, and the arguments and results of every procedure. The first two
//! bytes choose the type.

#![no_main]

use pacenfs_fuzz::procedures::{self, Decoder, decode};
use pacenfs_fuzz::rig::Rig;
use pacenfs_fuzz::{seeds, sow};
use pacenfs_xdr::Reader;
use pacenfs_xdr::rpc::{AuthSys, Body, Header};

const ARGUMENTS: u8 = 0;
const RESULTS: u8 = 1;
const HEADER: u8 = 2;
const CREDENTIAL: u8 = 3;

libfuzzer_sys::fuzz_target!(init: sow("arguments", seeds()), |input| {
    let [part, procedure, bytes @ ..] = input else { return };
    let procedure = &procedures::ALL[usize::from(*procedure) % procedures::ALL.len()];
    let decoder: Decoder = match part % 4 {
        ARGUMENTS => procedure.arguments,
        RESULTS => procedure.results,
        HEADER => |bytes| decode::<Header<'_>>(bytes),
        _ => |bytes| decode::<AuthSys<'_>>(bytes),
    };
    check(decoder, bytes);
});

fn check(decoder: Decoder, bytes: &[u8]) {
    let Some(value) = decoder(bytes) else { return };
    assert_eq!(value.encoding.len(), value.consumed);
    for (read, written) in bytes.chunks(4).zip(value.encoding.chunks(4)) {
        let kept = read.iter().zip(written).take_while(|(read, written)| read == written).count();
        let is_padding = kept > 0 && written[kept..].iter().all(|&byte| byte == 0);
        assert!(is_padding, "{read:?} was written back as {written:?}");
    }
    assert_eq!(decoder(&value.encoding).as_ref(), Some(&value), "the round trip changed it");
    if let Some(short) = value.consumed.checked_sub(1) {
        assert_eq!(decoder(&bytes[..short]), None, "it was accepted without its last byte");
    }
}

/// The parts of proper calls, and of the server's replies to them.
fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for script in seeds::scripts() {
        let mut rig = Rig::start();
        for step in script {
            let mut call = Reader::new(&step.message);
            let Ok(Header { body: Body::Call { target, credential, .. }, .. }) = call.read() else {
                panic!("a seed is not a call");
            };
            let procedure = procedures::position(target).expect("a known procedure") as u8;
            let mut add = |part, bytes: &[u8]| seeds.push([&[part, procedure], bytes].concat());
            add(HEADER, &step.message);
            add(CREDENTIAL, credential.body.0);
            add(ARGUMENTS, call.rest());
            if let Some(reply) = rig.send(step.role, &rig.fill_in(&step)) {
                rig.learn(&reply);
                let mut results = Reader::new(&reply);
                results.read::<Header<'_>>().expect("a header");
                add(HEADER, &reply);
                add(RESULTS, results.rest());
            }
        }
    }
    seeds
}

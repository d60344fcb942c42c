//! Limits, enumerations, constants and borrowing: what random values would not pin down.

use std::fmt::Debug;

use pacenfs_xdr::nfs::{self, Handle, Stable, WriteArgs};
use pacenfs_xdr::rpc::{AuthSys, MessageType};
use pacenfs_xdr::{Decode, Encode, Error, Payload, Words, padding};

fn has_exactly<T: for<'a> Decode<'a> + Encode + Copy + PartialEq + Debug>(values: &[(i32, T)]) {
    for number in (-2..100).chain(9990..10_020).chain([i32::MIN, i32::MAX]) {
        let expected = values.iter().find(|(known, _)| *known == number).map(|(_, value)| *value);
        assert_eq!(T::from_bytes(&number.to_be_bytes()).ok(), expected, "{number}");
        assert!(expected.is_none_or(|value| value.to_bytes() == number.to_be_bytes()), "{number}");
    }
}

#[test]
fn enumerations_have_the_values_of_the_rfcs_and_no_others() {
    has_exactly(&[(0, false), (1, true)]);
    has_exactly(&[(0, MessageType::Call), (1, MessageType::Reply)]);
    has_exactly(crate::rpc::AUTH_STAT);
    has_exactly(crate::mount::MOUNTSTAT3);
    has_exactly(crate::nfs_types::NFSSTAT3);
    has_exactly(crate::nfs_types::FTYPE3);
    has_exactly(crate::nfs_types::STABLE_HOW);
}

#[test]
fn bits_have_the_values_of_the_rfc() {
    use nfs::access::*;
    use nfs::properties::*;
    assert_eq!([READ, LOOKUP, MODIFY, EXTEND, DELETE, EXECUTE], [1, 2, 4, 8, 16, 32]);
    assert_eq!([LINK, SYMLINK, HOMOGENEOUS, CAN_SET_TIME], [1, 2, 8, 16]);
}

#[test]
fn one_more_than_a_limit_is_refused() {
    let handle = Handle::new(&[1; 65]).to_bytes();
    assert_eq!(Handle::from_bytes(&handle), Err(Error::TooLong { length: 65, limit: 64 }));
    let user = AuthSys { groups: Words(&[[0; 4]; 17]), ..AuthSys::default() }.to_bytes();
    assert_eq!(AuthSys::from_bytes(&user), Err(Error::TooLong { length: 17, limit: 16 }));
}

fn write(data: &[u8]) -> WriteArgs<'_> {
    let (file, count) = (Handle::new(&[7; 32]), data.len() as u32);
    WriteArgs { file, offset: 9, count, stable: Stable::FileSync, data: Payload(data) }
}

#[test]
fn head_then_payload_then_padding_is_the_whole_encoding() {
    for length in 0..9 {
        let (data, mut head) = (&b"abcdefgh"[..length], Vec::new());
        write(data).encode_head(&mut head);
        assert_eq!([&head, data, padding(length)].concat(), write(data).to_bytes());
    }
}

#[test]
fn decoded_data_stays_in_the_input() {
    let bytes = write(&[5; 4096]).to_bytes();
    let data = WriteArgs::from_bytes(&bytes).unwrap().data.0;
    assert!(std::ptr::eq(data, &bytes[bytes.len() - 4096..]));
}

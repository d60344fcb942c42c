//! pacenfs-xdr against xdr-codec, on the messages that a server handles most.
//!
//! The xdr-codec side has owned types and packs field by field, as its generator's output does.
//! Both sides encode into a buffer that is reused, and are checked to agree before they are timed.

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use pacenfs_xdr::nfs::*;
use pacenfs_xdr::rpc::{AUTH_SYS, Auth, AuthSys, Body, Header, Target, Xid};
use pacenfs_xdr::{Decode, Encode, ListBuilder, Opaque, Payload, Reader, Words};
use xdr_codec::{Pack, pack_opaque_flex, unpack, unpack_flex, unpack_opaque_flex};

const HANDLE: Handle<'static> = Handle::new(&[7; 32]);
const TIME: Time = Time { seconds: 1_700_000_000, nanoseconds: 5 };
const ATTR: Attr = Attr {
    kind: FileType::Regular,
    mode: 0o644,
    nlink: 1,
    uid: 1000,
    gid: 1000,
    size: 12_345,
    used: 16_384,
    rdev: Device { major: 0, minor: 0 },
    fsid: 3,
    fileid: 99,
    atime: TIME,
    mtime: TIME,
    ctime: TIME,
};

fn opaque(input: &mut &[u8], limit: Option<usize>) -> xdr_codec::Result<Vec<u8>> {
    Ok(unpack_opaque_flex(input, limit)?.0)
}

/// Decodes a call's header and credential with xdr-codec, and returns the uid.
fn their_header(input: &mut &[u8]) -> xdr_codec::Result<u32> {
    for _xid_to_flavor in 0..7 {
        black_box(unpack::<_, u32>(input)?);
    }
    let credential = opaque(input, Some(400))?;
    black_box((unpack::<_, u32>(input)?, opaque(input, Some(400))?));
    let body = &mut &credential[..];
    black_box((unpack::<_, u32>(body)?, opaque(body, Some(255))?));
    let uid = unpack(body)?;
    black_box((unpack::<_, u32>(body)?, unpack_flex::<_, u32>(body, Some(16))?));
    Ok(uid)
}

fn their_lookup(input: &mut &[u8]) -> xdr_codec::Result<(u32, Vec<u8>)> {
    let uid = their_header(input)?;
    black_box(opaque(input, Some(64))?);
    Ok((uid, opaque(input, None)?))
}

fn their_write(input: &mut &[u8]) -> xdr_codec::Result<(u32, Vec<u8>)> {
    let uid = their_header(input)?;
    black_box((opaque(input, Some(64))?, unpack::<_, u64>(input)?));
    black_box((unpack::<_, u32>(input)?, unpack::<_, u32>(input)?));
    Ok((uid, opaque(input, None)?))
}

fn their_attr(attr: &Attr, out: &mut Vec<u8>) -> xdr_codec::Result<()> {
    for word in [attr.kind as u32, attr.mode, attr.nlink, attr.uid, attr.gid] {
        word.pack(out)?;
    }
    attr.size.pack(out)?;
    attr.used.pack(out)?;
    attr.rdev.major.pack(out)?;
    attr.rdev.minor.pack(out)?;
    attr.fsid.pack(out)?;
    attr.fileid.pack(out)?;
    for time in [attr.atime, attr.mtime, attr.ctime] {
        time.seconds.pack(out)?;
        time.nanoseconds.pack(out)?;
    }
    Ok(())
}

fn their_entries(entries: &[EntryPlus<'_>], out: &mut Vec<u8>) -> xdr_codec::Result<()> {
    for EntryPlus { entry, attr, handle } in entries {
        true.pack(out)?;
        entry.fileid.pack(out)?;
        pack_opaque_flex(entry.name, None, out)?;
        entry.cookie.0.pack(out)?;
        attr.is_some().pack(out)?;
        attr.iter().try_for_each(|attr| their_attr(attr, out))?;
        handle.is_some().pack(out)?;
        handle.map(|handle| pack_opaque_flex(handle.0, Some(64), out)).transpose()?;
    }
    false.pack(out).map(drop)
}

fn our_call<'a, A: Decode<'a>>(bytes: &'a [u8]) -> Option<(u32, A)> {
    let mut reader = Reader::new(bytes);
    let header: Header<'_> = black_box(reader.read().ok()?);
    let Body::Call { credential, .. } = header.body else { return None };
    let user = black_box(AuthSys::from_bytes(credential.body.0).ok()?);
    Some((user.uid, black_box(reader.read().ok()?)))
}

fn call<A: pacenfs_xdr::rpc::Arguments>(args: &A) -> Vec<u8> {
    let (machine, groups) = (Opaque(&b"workstation"[..]), Words(&[[0, 0, 0, 4]; 4][..]));
    let user = AuthSys { stamp: 1, machine, uid: 1000, gid: 1000, groups }.to_bytes();
    let credential = Auth { flavor: AUTH_SYS, body: Opaque(&user) };
    [Header::call(Xid(1), Target::of::<A>(), credential).to_bytes(), args.to_bytes()].concat()
}

fn compare_decoding(
    criterion: &mut Criterion,
    name: &str,
    bytes: &[u8],
    ours: impl Fn(&[u8]) -> Option<(u32, &[u8])>,
    theirs: impl Fn(&mut &[u8]) -> xdr_codec::Result<(u32, Vec<u8>)>,
) {
    let (uid, last_field) = theirs(&mut &*bytes).expect("a valid call");
    assert_eq!(ours(bytes), Some((uid, &last_field[..])));
    criterion
        .benchmark_group(name)
        .bench_function("pacenfs-xdr", |bencher| bencher.iter(|| ours(black_box(bytes))))
        .bench_function("xdr-codec", |bencher| bencher.iter(|| theirs(&mut black_box(bytes))));
}

fn compare_encoding<T: ?Sized>(
    criterion: &mut Criterion,
    name: &str,
    value: &T,
    ours: impl Fn(&T, &mut Vec<u8>),
    theirs: impl Fn(&T, &mut Vec<u8>) -> xdr_codec::Result<()>,
) {
    let (mut our_bytes, mut their_bytes) = (Vec::new(), Vec::new());
    ours(value, &mut our_bytes);
    theirs(value, &mut their_bytes).expect("a valid value");
    assert_eq!(our_bytes, their_bytes);
    criterion
        .benchmark_group(name)
        .bench_function("pacenfs-xdr", |bencher| {
            bencher.iter(|| {
                our_bytes.clear();
                ours(black_box(value), black_box(&mut our_bytes));
            });
        })
        .bench_function("xdr-codec", |bencher| {
            bencher.iter(|| {
                their_bytes.clear();
                theirs(black_box(value), black_box(&mut their_bytes)).is_ok()
            });
        });
}

fn decoding(criterion: &mut Criterion) {
    let lookup = call(&LookupArgs { what: DirOp { dir: HANDLE, name: b"Cargo.toml" } });
    compare_decoding(
        criterion,
        "decode LOOKUP call",
        &lookup,
        |bytes| our_call::<LookupArgs<'_>>(bytes).map(|(uid, args)| (uid, args.what.name)),
        their_lookup,
    );
    for (name, count) in
        [("decode 8 KiB WRITE call", 8 << 10), ("decode 1 MiB WRITE call", 1 << 20)]
    {
        let data = Payload(&vec![1; count as usize]);
        compare_decoding(
            criterion,
            name,
            &call(&WriteArgs { file: HANDLE, offset: 0, count, stable: Stable::Unstable, data }),
            |bytes| our_call::<WriteArgs<'_>>(bytes).map(|(uid, args)| (uid, args.data.0)),
            their_write,
        );
    }
}

fn encoding(criterion: &mut Criterion) {
    compare_encoding(criterion, "encode attributes", &ATTR, Attr::encode, their_attr);

    let entry = Entry { fileid: 99, name: b"some-file.txt", cookie: Cookie(5) };
    let entries = [EntryPlus { entry, attr: Some(ATTR), handle: Some(HANDLE) }; 100];
    let ours = |entries: &[EntryPlus<'_>], out: &mut Vec<u8>| {
        let mut builder = ListBuilder::default();
        entries.iter().for_each(|entry| builder.push(entry));
        builder.list::<EntryPlus<'_>>().encode(out);
    };
    compare_encoding(
        criterion,
        "encode 100 READDIRPLUS entries",
        &entries[..],
        ours,
        their_entries,
    );
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_millis(1500))
        .nresamples(10_000)
        .configure_from_args();
    decoding(&mut criterion);
    encoding(&mut criterion);
    criterion.final_summary();
}

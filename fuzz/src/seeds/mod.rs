//! Proper calls, for the fuzzer to start from.

mod acls;
mod locks;
mod ports;

use pacenfs_xdr::nfs::*;
use pacenfs_xdr::{Payload, mount, rquota};

use crate::script::{Step, stand_in};

const ROOT: Handle<'_> = Handle::new(&stand_in(0));
const OTHER_ROOT: Handle<'_> = Handle::new(&stand_in(1));
const DIR: Handle<'_> = Handle::new(&stand_in(2));
const FILE: Handle<'_> = Handle::new(&stand_in(3));
const SYMLINK: Handle<'_> = Handle::new(&stand_in(4));
/// The first that a script makes itself.
const NEW: Handle<'_> = Handle::new(&stand_in(5));
const USER: u32 = 1000;

fn at(dir: Handle<'static>, name: &'static str) -> DirOp<'static> {
    DirOp { dir, name: name.as_bytes() }
}

fn mode(mode: u32) -> SetAttr {
    SetAttr { mode: Some(mode), ..SetAttr::default() }
}

fn write(file: Handle<'_>, offset: u64, stable: Stable) -> Step {
    Step::call_as(USER, WriteArgs { file, offset, count: 9, stable, data: Payload(b"some data") })
}

/// The calls that give the first handles, one each.
pub fn setup() -> [Step; 5] {
    let how = CreateHow::Guarded { attr: SetAttr { size: Some(100), ..mode(0o4755) } };
    [
        Step::call(mount::MountArgs { path: mount::Path::new(b"/many") }),
        Step::call(mount::MountArgs { path: mount::Path::new(b"/one") }),
        Step::call_as(USER, MkDirArgs { at: at(ROOT, "d"), attr: mode(0o2775) }),
        Step::call_as(USER, CreateArgs { at: at(ROOT, "f"), how }),
        Step::call(SymlinkArgs { at: at(ROOT, "s"), attr: mode(0o777), target: b"f" }),
    ]
}

/// Scripts that between them call every procedure.
pub fn scripts() -> Vec<Vec<Step>> {
    [queries(), changes(), mounts(), quotas(), acls::scripts(), ports::scripts(), locks::scripts()]
        .concat()
}

fn queries() -> Vec<Vec<Step>> {
    let (cookie, verifier) = (Cookie(0), [0; 8]);
    let calls = [
        Step::call(NullArgs {}),
        Step::call(GetAttrArgs { object: FILE }),
        Step::call(LookupArgs { what: at(DIR, "..") }),
        Step::call_as(USER, LookupArgs { what: at(ROOT, "f") }),
        Step::call_as(USER + 1, AccessArgs { object: DIR, access: 0x3f }),
        Step::call(ReadLinkArgs { link: SYMLINK }),
        Step::call(ReadDirArgs { dir: ROOT, cookie, verifier, count: 200 }),
        Step::call(ReadDirPlusArgs { dir: ROOT, cookie, verifier, dir_count: 512, max_count: 900 }),
        Step::call(FsStatArgs { object: ROOT }),
        Step::call(FsInfoArgs { object: ROOT }),
        Step::call(PathConfArgs { object: ROOT }),
    ];
    calls.map(|call| vec![call]).into()
}

fn changes() -> Vec<Vec<Step>> {
    let time = SetTime::Client { time: Time { seconds: 1, nanoseconds: 2 } };
    let (uid, gid) = (Some(USER), Some(7));
    let attr =
        SetAttr { uid, gid, size: Some(4), atime: SetTime::Server, mtime: time, ..mode(0o640) };
    let create = |dir, how| Step::call_as(USER, CreateArgs { at: at(dir, "f"), how });
    let node = |what| Step::call(MkNodArgs { at: at(DIR, "n"), what });
    let read = |file| Step::call(ReadArgs { file, offset: 0, count: 8192 });
    vec![
        vec![
            write(FILE, 0, Stable::Unstable),
            write(FILE, 4096, Stable::DataSync),
            read(FILE),
            Step::call(CommitArgs { file: FILE, offset: 0, count: 0 }),
            Step::call_as(USER, SetAttrArgs { object: FILE, attr, guard: None }),
        ],
        vec![Step::call(SetAttrArgs { object: DIR, attr, guard: Some(Time::default()) })],
        vec![
            create(ROOT, CreateHow::Unchecked { attr: SetAttr { size: Some(1 << 40), ..attr } }),
            Step::call(ReadArgs { file: FILE, offset: 1 << 32, count: u32::MAX }),
        ],
        vec![
            create(OTHER_ROOT, CreateHow::Exclusive { verifier: *b"verifier" }),
            write(NEW, 2, Stable::FileSync),
            read(NEW),
        ],
        vec![node(Node::Fifo { attr }), node(Node::Block { attr, device: Device::default() })],
        vec![Step::call(SymlinkArgs { at: at(DIR, "s"), attr, target: b"../f" })],
        vec![
            Step::call(LinkArgs { file: FILE, at: at(DIR, "l") }),
            Step::call(RenameArgs { from: at(ROOT, "s"), to: at(DIR, "l") }),
            Step::call(RemoveArgs { what: at(ROOT, "f") }),
        ],
        vec![
            Step::call(MkDirArgs { at: at(ROOT, "e"), attr }),
            Step::call(RenameArgs { from: at(ROOT, "d"), to: at(NEW, "d") }),
            Step::call(RmDirArgs { what: at(NEW, "d") }),
        ],
    ]
}

fn mounts() -> Vec<Vec<Step>> {
    let path = mount::Path::new(b"/many/./d");
    vec![
        vec![Step::call(mount::NullArgs {}), Step::call(mount::ExportArgs {})],
        vec![
            Step::call(mount::MountArgs { path }),
            Step::call(mount::MountArgs { path }).in_version(1),
            Step::call(mount::DumpArgs {}),
            Step::call(mount::UnmountArgs { path }),
            Step::call(mount::UnmountAllArgs {}),
        ],
    ]
}

fn quotas() -> Vec<Vec<Step>> {
    let (path, kind) = (mount::Path::new(b"/many/d"), rquota::extended::GROUP);
    vec![vec![
        Step::call(rquota::NullArgs {}),
        Step::call_as(USER, rquota::GetQuotaArgs { path, uid: USER }),
        Step::call_as(USER, rquota::GetActiveQuotaArgs { path, uid: 0 }),
        Step::call(rquota::extended::NullArgs {}),
        Step::call_as(USER, rquota::extended::GetQuotaArgs { path, kind, id: 7 }),
        Step::call(rquota::extended::GetActiveQuotaArgs { path, kind, id: 8 }),
    ]]
}

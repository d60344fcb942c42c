//! Two clients that share no code with the server: the nfs3_client crate, and libnfs.

use std::fs;
use std::process::Command;

use nfs3_client::Nfs3ConnectionBuilder;
use nfs3_client::nfs3_types::nfs3::*;
use nfs3_client::nfs3_types::rpc::{auth_unix, opaque_auth};
use nfs3_client::nfs3_types::xdr_codec::Opaque;
use nfs3_client::tokio::{TokioConnector, TokioIo};
use support::{DEADLINE, EXPORT, Process, pattern};

use crate::site::{Backend, Site};

type Connection = nfs3_client::Nfs3Connection<TokioIo<tokio::net::TcpStream>>;

/// The results of a call that must succeed.
macro_rules! ok {
    ($call:expr) => {
        $call.await.unwrap().unwrap()
    };
}

fn at(dir: &nfs_fh3, name: &'static str) -> diropargs3<'static> {
    diropargs3 { dir: dir.clone(), name: filename3(Opaque::borrowed(name.as_bytes())) }
}

/// Runs `test` on each store. With both ports given, the client asks no portmapper.
fn with_nfs3_client(test: impl AsyncFn(&mut Connection, nfs_fh3)) {
    for backend in [Backend::Memory, Backend::Local] {
        let site = Site::new(backend);
        let port = site.server.addr().port();
        let builder = Nfs3ConnectionBuilder::new(TokioConnector, "127.0.0.1", EXPORT)
            .connect_from_privileged_port(false)
            .mount_port(port)
            .nfs3_port(port)
            .credential(opaque_auth::auth_unix(&auth_unix::default()));
        let session = async {
            let mut nfs = builder.mount().await.unwrap();
            let root = nfs.root_nfs_fh3();
            test(&mut nfs, root).await;
            nfs.unmount().await.unwrap();
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { tokio::time::timeout(DEADLINE, session).await }).unwrap();
    }
}

#[test]
fn nfs3_client_writes_reads_and_truncates_a_file() {
    with_nfs3_client(async |nfs, root| {
        let how = createhow3::EXCLUSIVE(createverf3(*b"verifier"));
        let file = ok!(nfs.create(&CREATE3args { where_: at(&root, "file"), how })).obj.unwrap();
        let (data, file) = (pattern(100_001), || file.clone());
        let (count, stable) = (data.len() as u32, stable_how::UNSTABLE);
        let write =
            WRITE3args { file: file(), offset: 0, count, stable, data: Opaque::borrowed(&data) };
        let written = ok!(nfs.write(&write));
        let committed = ok!(nfs.commit(&COMMIT3args { file: file(), offset: 0, count: 0 }));
        assert_eq!((written.count, written.verf), (count, committed.verf));
        let read = ok!(nfs.read(&READ3args { file: file(), offset: 0, count }));
        assert!(read.eof && *read.data == data);

        let new_attributes = sattr3 { size: Nfs3Option::Some(5), ..sattr3::default() };
        ok!(nfs.setattr(&SETATTR3args { object: file(), new_attributes, guard: Nfs3Option::None }));
        assert_eq!(ok!(nfs.getattr(&GETATTR3args { object: file() })).obj_attributes.size, 5);
        assert_eq!(ok!(nfs.access(&ACCESS3args { object: file(), access: 1 })).access, 1);
        assert_eq!(ok!(nfs.fsinfo(&FSINFO3args { fsroot: file() })).rtmax, 1 << 20);
        assert_eq!(ok!(nfs.pathconf(&PATHCONF3args { object: file() })).name_max, 255);
        assert_ne!(ok!(nfs.fsstat(&FSSTAT3args { fsroot: file() })).tbytes, 0);
    });
}

#[test]
fn nfs3_client_builds_lists_and_removes_a_tree() {
    with_nfs3_client(async |nfs, root| {
        let mkdir = MKDIR3args { where_: at(&root, "dir"), attributes: sattr3::default() };
        let dir = ok!(nfs.mkdir(&mkdir)).obj.unwrap();
        let symlink_data = nfspath3(Opaque::borrowed(b"target"));
        let symlink = symlinkdata3 { symlink_attributes: sattr3::default(), symlink_data };
        ok!(nfs.symlink(&SYMLINK3args { where_: at(&root, "link"), symlink }));
        ok!(nfs.rename(&RENAME3args { from: at(&root, "link"), to: at(&dir, "link") }));
        let symlink = ok!(nfs.lookup(&LOOKUP3args { what: at(&dir, "link") })).object;
        assert_eq!(*ok!(nfs.readlink(&READLINK3args { symlink })).data.0, *b"target");
        let what = mknoddata3::NF3FIFO(sattr3::default());
        let file = ok!(nfs.mknod(&MKNOD3args { where_: at(&dir, "fifo"), what })).obj.unwrap();
        ok!(nfs.link(&LINK3args { file, link: at(&dir, "twin") }));

        let (cookie, cookieverf) = (0, cookieverf3::default());
        let plain = READDIR3args { dir: dir.clone(), cookie, cookieverf, count: 4096 };
        assert_eq!(ok!(nfs.readdir(&plain)).reply.entries.0.len(), 5);
        let (dircount, maxcount) = (4096, 4096);
        let plus = READDIRPLUS3args { dir: dir.clone(), cookie, cookieverf, dircount, maxcount };
        let entries = ok!(nfs.readdirplus(&plus)).reply.entries.0;
        let mut names: Vec<_> =
            entries.iter().map(|it| it.name.0.escape_ascii().to_string()).collect();
        names.sort();
        assert_eq!(names, [".", "..", "fifo", "link", "twin"]);

        let rmdir = RMDIR3args { object: at(&root, "dir") };
        let refused = nfs.rmdir(&rmdir).await.unwrap();
        assert!(matches!(refused, Nfs3Result::Err((nfsstat3::NFS3ERR_NOTEMPTY, _))));
        for name in ["fifo", "link", "twin"] {
            ok!(nfs.remove(&REMOVE3args { object: at(&dir, name) }));
        }
        ok!(nfs.rmdir(&rmdir));
    });
}

/// With both ports given, libnfs asks no portmapper.
fn url(site: &Site, path: &str) -> String {
    let port = site.server.addr().port();
    format!("nfs://127.0.0.1{EXPORT}{path}?nfsport={port}&mountport={port}&uid=0&gid=0")
}

#[track_caller]
fn run(program: &str, args: &[&str]) -> String {
    let mut command = Command::new(program);
    command.args(args);
    let mut process = Process::spawn(command);
    assert!(process.wait().success());
    process.stdout()
}

#[test]
#[ignore = "needs nfs-cp, from libnfs-utils"]
fn libnfs_copies_a_file_in_and_out() {
    let (scratch, data) = (tempfile::tempdir().unwrap(), pattern(5_000_001));
    let local = |name: &str| scratch.path().join(name).into_os_string().into_string().unwrap();
    fs::write(local("original"), &data).unwrap();
    for (backend, copy) in [(Backend::Memory, local("memory")), (Backend::Local, local("local"))] {
        let site = Site::new(backend);
        let nfs = site.client();
        let dir = nfs.mkdir(site.root, "dir").unwrap();
        run("nfs-cp", &[&local("original"), &url(&site, "/dir/file")]);
        assert!(nfs.contents(nfs.lookup(dir, "file").unwrap()).unwrap() == data);
        run("nfs-cp", &[&url(&site, "/dir/file"), &copy]);
        assert!(fs::read(copy).unwrap() == data);
    }
}

#[test]
#[ignore = "needs nfs-ls, from libnfs-utils"]
fn libnfs_lists_a_tree_with_its_sizes() {
    for backend in [Backend::Memory, Backend::Local] {
        let site = Site::new(backend);
        let nfs = site.client();
        let dir = nfs.mkdir(site.root, "dir").unwrap();
        let mut expected: Vec<_> = (0..200).map(|size| format!("{size} dir/{size}")).collect();
        for size in 0..expected.len() {
            nfs.put(dir, size.to_string(), pattern(size));
        }
        let listing = run("nfs-ls", &["-R", &url(&site, "")]);
        let size_and_name = |line: &str| Vec::from_iter(line.split_whitespace().skip(4)).join(" ");
        let files = listing.lines().filter(|line| line.starts_with("-rw-r--r--"));
        let mut listed: Vec<_> = files.map(size_and_name).collect();
        listed.sort();
        expected.sort();
        assert_eq!(listed, expected);
    }
}

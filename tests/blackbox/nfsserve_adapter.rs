//! One `NFSFileSystem`, under nfsserve's listener and through the adapter.

#[path = "../../crates/server/examples/from_nfsserve/memory_fs.rs"]
mod memory_fs;

use std::net::Ipv4Addr;

use async_trait::async_trait;
use nfsserve::nfs::nfsstat3::{NFS3ERR_NOENT, NFS3ERR_NOTSUPP};
use nfsserve::nfs::{fattr3, filename3, ftype3, nfspath3, nfsstat3, sattr3};
use nfsserve::tcp::{NFSTcp, NFSTcpListener};
use nfsserve::vfs::{DirEntry, NFSFileSystem, ReadDirResult, VFSCapabilities};
use pacenfs::Export;
use pacenfs::store::{NfsServeStore, suite};
use pacenfs_xdr::nfs::{Cookie, CreateHow, RemoveArgs, Stable, Status, access};
use support::{Client, EXPORT, Fh, TestServer, Transport, User, builder, mode, pattern, size};
use tokio::runtime::Runtime;

use self::memory_fs::MemoryFs;

/// Under the default rule, which squashes root.
fn adapted(files: impl NFSFileSystem + Send + 'static) -> TestServer {
    let store = Runtime::new().unwrap().block_on(NfsServeStore::new(files));
    TestServer::start(builder().export(Export::new(EXPORT, store)))
}

/// With READDIRPLUS, since nfsserve's READDIR gives only a first page.
fn names(client: &Client, dir: Fh) -> Vec<String> {
    let (mut names, mut cookie) = (Vec::new(), Cookie(0));
    loop {
        let (page, eof) = client.readdirplus(dir, cookie, 2048).unwrap();
        names.extend(page.iter().map(|entry| entry.name.escape_ascii().to_string()));
        if eof {
            names.retain(|name| name != "." && name != "..");
            names.sort();
            return names;
        }
        cookie = page.last().unwrap().cookie;
    }
}

/// As a user who owns nothing.
fn workload(client: Client) {
    let client = client.acting_as(User::new(4242, 4242));
    let (root, data) = (client.mount(EXPORT).unwrap(), pattern(100_000));
    let dir = client.mkdir(root, "dir").unwrap();
    assert_eq!(client.mount("/export/dir"), Ok(dir));
    assert_eq!(client.lookup(dir, ".."), Ok(root));

    let file = client.put(dir, "file", &data);
    assert!(client.contents(file).unwrap() == data);
    assert_eq!(client.write(file, 1, "xy").unwrap().committed, Stable::FileSync);
    client.setattr(file, size(3)).unwrap();
    client.setattr(file, mode(0o400)).unwrap();
    assert_eq!(client.getattr(file).map(|attr| (attr.size, attr.mode)), Ok((3, 0o400)));
    assert_eq!(client.access(file, access::MODIFY), Ok(access::MODIFY));

    let exclusive = |name, verifier| client.create_as(dir, name, CreateHow::Exclusive { verifier });
    assert_eq!(client.create(dir, "file"), Err(Status::Exist));
    assert_eq!(exclusive("file", [1; 8]), Err(Status::Exist));
    exclusive("lock", [2; 8]).unwrap();
    assert_eq!(
        client.readlink(client.symlink(root, "link", "dir/file").unwrap()).unwrap(),
        b"dir/file"
    );

    client.rename(dir.at(&"file"), root.at(&"moved")).unwrap();
    assert_eq!(client.lookup(dir, "file"), Err(Status::NoEnt));
    assert_eq!(client.lookup(root, "moved"), Ok(file));
    assert_eq!(client.contents(file).unwrap(), [data[0], b'x', b'y']);
    assert_eq!(client.rmdir(root, "dir"), Err(Status::NotEmpty));
    client.remove(dir, "lock").unwrap();

    let many: Vec<_> = (0..100).map(|index| format!("{index:03}")).collect();
    for name in &many {
        client.create(dir, name).unwrap();
    }
    assert_eq!(names(&client, dir), many);
    for name in &many {
        client.remove(dir, name).unwrap();
    }
    client.rmdir(root, "dir").unwrap();
    assert_eq!(client.getattr(dir), Err(Status::Stale));
    assert_eq!(names(&client, root), ["link", "moved"]);
    assert_eq!(client.fsstat(root).unwrap().available_bytes, 1 << 40);
    assert_eq!(client.fsinfo(root).unwrap().max_file_size, 128 << 30);
}

#[test]
fn the_workload_passes_under_nfsserves_listener() {
    let runtime = Runtime::new().unwrap();
    let binding = NFSTcpListener::bind("127.0.0.1:0", MemoryFs::default());
    let mut listener = runtime.block_on(binding).unwrap();
    listener.with_export_name(EXPORT);
    let address = (Ipv4Addr::LOCALHOST, listener.get_listen_port()).into();
    runtime.spawn(async move { listener.handle_forever().await });
    workload(Client::connect(address, Transport::Tcp));
}

#[test]
fn the_workload_passes_through_the_adapter_on_tcp_and_udp() {
    for transport in [Transport::Tcp, Transport::Udp] {
        let server = adapted(MemoryFs::default());
        workload(server.client(transport));
    }
}

#[test]
fn a_resent_remove_gets_the_first_reply() {
    let server = adapted(MemoryFs::default());
    let (client, root) = server.mounted(Transport::Udp);
    client.create(root, "f").unwrap();
    let call = client.prepare(&RemoveArgs { what: root.at(&"f") });
    assert_eq!([(); 2].map(|()| client.exchange(&call).status()), [Ok(()); 2]);
}

#[test]
fn the_adapter_passes_the_store_suite_where_the_trait_allows() {
    let beyond_it = [
        // It is told of no caller, and has one method for both removals.
        "a_write_by_another_user_clears_set_user_id",
        "removal_minds_kind_and_emptiness",
        // Left to the file system, and this one does not bother.
        "a_set_group_id_directory_hands_down_its_group",
        "holes_read_as_zeros_past_four_gibibytes",
    ];
    let report = Runtime::new().unwrap().block_on(async {
        suite::check_except(NfsServeStore::new(MemoryFs::default()).await, &beyond_it).await
    });
    let mut skipped = report.skipped;
    skipped.retain(|(case, _)| !beyond_it.contains(case));
    let no_links = ("hard_links_share_one_file_until_the_last_goes", "it has no hard links");
    assert_eq!(skipped, [no_links]);
}

/// Read-only, with one directory. It lists the dots but cannot look them up, gives one entry at a
/// time, and leaves the id out of attributes.
struct Quirky;

type Answer<T> = Result<T, nfsstat3>;

#[async_trait]
impl NFSFileSystem for Quirky {
    fn capabilities(&self) -> VFSCapabilities {
        VFSCapabilities::ReadOnly
    }

    fn root_dir(&self) -> u64 {
        1
    }

    async fn lookup(&self, _: u64, name: &filename3) -> Answer<u64> {
        if name.0 == b"dir" { Ok(2) } else { Err(NFS3ERR_NOENT) }
    }

    async fn getattr(&self, id: u64) -> Answer<fattr3> {
        let ftype = if id < 3 { ftype3::NF3DIR } else { ftype3::NF3REG };
        Ok(fattr3 { ftype, nlink: 1, ..fattr3::default() })
    }

    async fn readdir(&self, _: u64, after: u64, _: usize) -> Answer<ReadDirResult> {
        let (fileid, name) = match after {
            0 => (2, "."),
            2 => (1, ".."),
            _ => (3, "file"),
        };
        let entry =
            DirEntry { fileid, name: name.as_bytes().into(), attr: self.getattr(fileid).await? };
        Ok(ReadDirResult { entries: vec![entry], end: fileid == 3 })
    }

    async fn read(&self, _: u64, _: u64, _: u32) -> Answer<(Vec<u8>, bool)> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn readlink(&self, _: u64) -> Answer<nfspath3> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn setattr(&self, _: u64, _: sattr3) -> Answer<fattr3> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn write(&self, _: u64, _: u64, _: &[u8]) -> Answer<fattr3> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn create(&self, _: u64, _: &filename3, _: sattr3) -> Answer<(u64, fattr3)> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn create_exclusive(&self, _: u64, _: &filename3) -> Answer<u64> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn mkdir(&self, _: u64, _: &filename3) -> Answer<(u64, fattr3)> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn symlink(
        &self,
        _: u64,
        _: &filename3,
        _: &nfspath3,
        _: &sattr3,
    ) -> Answer<(u64, fattr3)> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn remove(&self, _: u64, _: &filename3) -> Answer<()> {
        Err(NFS3ERR_NOTSUPP)
    }

    async fn rename(&self, _: u64, _: &filename3, _: u64, _: &filename3) -> Answer<()> {
        Err(NFS3ERR_NOTSUPP)
    }
}

#[test]
fn a_file_system_that_takes_nfsserves_liberties_is_served() {
    let server = adapted(Quirky);
    let (client, root) = server.mounted(Transport::Tcp);
    let dir = client.lookup(root, "dir").unwrap();
    assert_eq!(client.getattr(dir).unwrap().fileid, 2);
    let (page, eof) = client.readdirplus(dir, Cookie(0), 8192).unwrap();
    let listed: Vec<_> =
        page.iter().map(|entry| (&entry.name[..], entry.handle.is_some())).collect();
    assert_eq!((listed, eof), (vec![(&b"."[..], true), (b"..", false), (b"file", true)], true));
    assert_eq!(client.create(dir, "new"), Err(Status::RoFs));
    assert_eq!(client.access(dir, access::READ | access::MODIFY), Ok(access::READ));
}

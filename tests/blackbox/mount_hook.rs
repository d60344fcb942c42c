//! A hook that chooses the store for each mount.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use pacenfs::store::{
    self, Attributes, Caller, Capabilities, FileId, LocalStore, MemoryStore, Name, Store,
    async_trait,
};
use pacenfs::{Clients, Export, MountRequest, Rule, Squash};
use pacenfs_xdr::mount::{self, DumpArgs, ExportArgs, MountArgs};
use pacenfs_xdr::nfs::Status;
use support::Transport::{Tcp, Udp};
use support::{Client, EXPORT, TestServer, builder, export, wait_until};
use tokio::sync::Semaphore;

use crate::locks_support::open_rule;

const REFUSED: mount::Status = mount::Status::Access;

fn memory() -> MemoryStore {
    MemoryStore::new(1 << 20)
}

fn network(text: &str) -> Clients {
    Clients::network(text.parse().unwrap())
}

fn from(host: u8, server: &TestServer) -> Client {
    Client::connect_from((Ipv4Addr::new(127, 0, 0, host), 0).into(), server.addr(), Tcp)
}

/// Also serves [`EXPORT`] to local clients.
fn hooked(
    clients: Clients,
    hook: impl Fn(MountRequest) -> Option<Export> + Send + Sync + 'static,
) -> TestServer {
    let hook = move |request| std::future::ready(hook(request));
    TestServer::start(builder().export(export(memory())).on_mount(clients, hook))
}

#[test]
fn each_sandbox_gets_its_own_volume_until_it_is_removed() {
    let volumes = Mutex::new(HashMap::<_, Arc<dyn Store>>::new());
    let server = hooked(network("127.0.0.0/24"), move |request| {
        let (sandbox, mut volumes) = (request.client.ip(), volumes.lock().unwrap());
        let store = volumes.entry(sandbox).or_insert_with(|| Arc::new(memory()));
        Some(Export::shared("/volume", store.clone()).alias(format!("/of/{sandbox}")))
    });
    let (one, other) = (from(2, &server), from(3, &server));
    let (one_root, other_root) = (one.mount("/volume").unwrap(), other.mount("/volume").unwrap());
    let dir = one.mkdir(one_root, "d").unwrap();
    assert_eq!(other.lookup(other_root, "d"), Err(Status::NoEnt));
    assert_eq!((one.mount("/volume"), one.mount("volume/./d")), (Ok(one_root), Ok(dir)));
    assert_eq!(other.mount("/of/127.0.0.2"), Err(REFUSED));

    assert!(server.remove("/of/127.0.0.2").unwrap());
    assert_eq!(one.getattr(dir), Err(Status::Stale));
    other.getattr(other_root).unwrap();
}

#[test]
fn the_hook_is_asked_only_by_its_clients_and_for_what_no_export_offers() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    let server = hooked(network("127.0.0.2/32"), move |request| {
        noted.lock().unwrap().push((
            request.path,
            request.client.ip(),
            request.claimed.unwrap().uid,
        ));
        None
    });
    let (insider, outsider) = (from(2, &server), from(3, &server));
    assert_eq!(outsider.mount("/a"), Err(REFUSED));
    insider.mount(EXPORT).unwrap();
    assert_eq!(insider.mount("/../a/../b//c"), Err(REFUSED));
    let [(path, client, uid)] = &asked.lock().unwrap().clone()[..] else { panic!("asked once") };
    assert_eq!(format!("{path:?} {client} {uid}"), "\"/b/c\" 127.0.0.2 0");
}

#[test]
fn what_the_hook_chose_is_in_no_list_and_is_not_mounted_without_it() {
    let left = Mutex::new(Some(Export::new("/secret", memory())));
    let hook = move |_| std::future::ready(left.lock().unwrap().take());
    let server = TestServer::start(builder().on_mount(Clients::local(), hook));
    let client = server.client(Udp);
    let root = client.mount("/secret").unwrap();
    server.exports().add(export(memory())).unwrap();
    assert_eq!(client.ask(&ExportArgs {}, |list| list.iter().count()), 1);
    assert_eq!(client.ask(&DumpArgs {}, |list| list.iter().count()), 0);
    assert_eq!(client.mount("/secret"), Err(REFUSED));
    client.getattr(root).unwrap();
}

#[test]
fn a_second_mount_leaves_the_rules_of_the_first_tenant() {
    let (store, writer_host) = (Arc::new(memory()), Arc::new(AtomicUsize::new(2)));
    let chosen = writer_host.clone();
    let server = hooked(network("127.0.0.0/24"), move |request| {
        let is_writer = request.client.ip() == Ipv4Addr::new(127, 0, 0, chosen.load(SeqCst) as u8);
        let rule = open_rule().read_only(!is_writer);
        Some(Export::shared("/volume", store.clone()).allow(Clients::anyone(), rule))
    });
    let (first, second) = (from(2, &server), from(3, &server));
    let root = first.mount("/volume").unwrap();
    assert_eq!(second.mount("/volume"), Ok(root));
    let file = first.put(root, "f", "shared");
    assert_eq!(second.contents(file).unwrap(), b"shared");
    assert_eq!(second.create(root, "g"), Err(Status::RoFs));

    // Each mount changes the rules of its own address.
    writer_host.store(3, SeqCst);
    second.mount("/volume").unwrap();
    second.create(root, "g").unwrap();
    first.create(root, "h").unwrap();
    first.mount("/volume").unwrap();
    assert_eq!(first.create(root, "i"), Err(Status::RoFs));
    second.create(root, "i").unwrap();
}

#[test]
fn handles_outlive_a_reopened_store_and_a_restart() {
    fn volume(top: &Path, name: &str) -> Export {
        Export::new("/volume", LocalStore::open(top.join(name)).unwrap())
            .state_dir(top.join("state"))
            .allow(Clients::local(), Rule::default().squash(Squash::None))
    }
    let top = Arc::new(tempfile::tempdir().unwrap());
    for name in ["files", "other"] {
        std::fs::create_dir(top.path().join(name)).unwrap();
    }
    let shared = top.clone();
    let server = hooked(Clients::local(), move |request| {
        Some(volume(
            shared.path(),
            if request.path == Path::new("/volume") { "files" } else { "other" },
        ))
    });
    let client = server.client(Tcp);
    let root = client.mount("/volume").unwrap();
    let file = client.put(root, "f", "kept");
    client.mkdir(root, "sub").unwrap();
    assert_eq!(client.mount("/volume"), Ok(root));
    assert_eq!(client.mount("/volume/sub"), Err(REFUSED), "another directory had the same key");
    server.shutdown();

    let server = TestServer::start(builder().export(volume(top.path(), "files").hook_only()));
    assert_eq!(server.client(Tcp).contents(file).unwrap(), b"kept");
    assert_eq!(server.client(Tcp).mount("/volume"), Err(REFUSED));
}

/// One tenant's view of a store. Only the tenant at 127.0.0.2 finds any name.
struct Tenant {
    inner: Arc<dyn Store>,
    is_restricted: bool,
    own_key: Option<[u8; 16]>,
}

impl Tenant {
    fn new(inner: Arc<dyn Store>, request: &MountRequest) -> Self {
        let is_restricted = request.client.ip() != Ipv4Addr::new(127, 0, 0, 2);
        Self { inner, is_restricted, own_key: None }
    }
}

#[async_trait]
impl store::Wrapper for Tenant {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner.capabilities();
        capabilities.handle_key = self.own_key.or(capabilities.handle_key);
        capabilities
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> store::Result<Attributes> {
        if self.is_restricted {
            return Err(store::Error::NotFound);
        }
        self.inner.lookup(caller, dir, name).await
    }
}

#[test]
fn a_second_wrapper_under_the_same_key_is_refused_and_leaves_the_first_alone() {
    let (files, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let stores: [Arc<dyn Store>; 2] =
        [Arc::new(memory()), Arc::new(LocalStore::open(files.path()).unwrap())];
    for store in stores {
        let state = state.path().to_owned();
        let server = hooked(network("127.0.0.0/24"), move |request| {
            let export = Export::new("/volume", Tenant::new(store.clone(), &request));
            Some(export.state_dir(&state).allow(Clients::anyone(), open_rule()))
        });
        let (free, restricted) = (from(2, &server), from(3, &server));
        let root = free.mount("/volume").unwrap();
        let secret = free.create(root, "secret").unwrap();
        assert_eq!(restricted.mount("/volume"), Err(REFUSED));
        assert_eq!(free.lookup(root, "secret"), Ok(secret));
    }
}

#[test]
fn a_second_tenant_of_one_store_does_not_change_the_rights_of_the_first() {
    let by_rule: fn(Export, bool) -> Export =
        |export, is_first| export.allow(Clients::anyone(), open_rule().read_only(is_first));
    let by_user: fn(Export, bool) -> Export =
        |export, is_first| export.act_as(Caller::new(if is_first { 7 } else { 0 }, 7));
    for (restrict, second_path, refusal) in
        [(by_rule, "/second", Status::RoFs), (by_user, "/first", Status::Perm)]
    {
        let store = Arc::new(memory());
        let server = hooked(network("127.0.0.0/24"), move |request| {
            let is_first = request.client.ip() == Ipv4Addr::new(127, 0, 0, 2);
            Some(restrict(Export::shared(request.path, store.clone()), is_first))
        });
        let first = from(2, &server);
        let root = first.mount("/first").unwrap();
        assert_eq!(from(3, &server).mount(second_path), Err(REFUSED));
        assert_eq!(first.mount("/first"), Ok(root));
        assert_eq!(first.setattr(root, support::mode(0o700)).err(), Some(refusal));
    }
}

#[test]
fn wrappers_with_keys_of_their_own_each_get_their_own_view() {
    let store = Arc::new(memory());
    let server = hooked(network("127.0.0.0/24"), move |request| {
        let tenant = Tenant::new(store.clone(), &request);
        let own_key = Some([u8::from(tenant.is_restricted); 16]);
        Some(Export::new("/volume", Tenant { own_key, ..tenant }))
    });
    let (free, restricted) = (from(2, &server), from(3, &server));
    let root = free.mount("/volume").unwrap();
    let secret = free.create(root, "secret").unwrap();
    assert_eq!(
        restricted.lookup(restricted.mount("/volume").unwrap(), "secret"),
        Err(Status::NoEnt)
    );
    assert_eq!(free.lookup(root, "secret"), Ok(secret));
}

#[test]
fn a_store_is_known_again_inside_another_arc() {
    let store = Arc::new(memory());
    let server = hooked(Clients::local(), move |_| Some(Export::new("/volume", store.clone())));
    let client = server.client(Tcp);
    assert_eq!(client.mount("/volume").unwrap(), client.mount("/volume").unwrap());
}

#[test]
fn a_removal_wins_over_a_hook_that_is_still_running() {
    let (gate, arrivals) = (Arc::new(Semaphore::new(0)), Arc::new(AtomicUsize::new(0)));
    let (held, counted) = (gate.clone(), arrivals.clone());
    let server = TestServer::start(builder().on_mount(Clients::local(), move |request| {
        let (held, counted) = (held.clone(), counted.clone());
        async move {
            counted.fetch_add(1, SeqCst);
            held.acquire().await.unwrap_err();
            Some(Export::new(request.path, memory()))
        }
    }));
    let mounts = ["/removed", "/kept"].map(|path| {
        let client = server.client(Tcp);
        (client.start(&MountArgs { path: mount::Path::new(path.as_bytes()) }), client)
    });
    wait_until("both hooks run", || arrivals.load(SeqCst) == 2);
    server.remove("/removed").unwrap();
    gate.close();
    let mounted =
        mounts.map(|(call, client)| client.reply_to(&call).results::<MountArgs>().is_ok());
    assert_eq!(mounted, [false, true]);
}

#[test]
fn a_hook_that_panics_fails_only_that_mount() {
    let server = hooked(Clients::local(), |request| {
        assert_ne!(request.path, Path::new("/panic"));
        Some(Export::new(request.path, memory()))
    });
    let client = server.client(Tcp);
    client.call(&MountArgs { path: mount::Path::new(b"/panic") });
    assert!(!server.remove("/panic").unwrap());
    client.mount("/calm").unwrap();
}

#[test]
fn mounts_add_no_export_past_the_bound() {
    let known = Arc::new(memory());
    let restored = (1..4096).map(|index| Export::new(format!("/{index}"), memory()).hook_only());
    let builder = restored.fold(builder(), |builder, export| builder.export(export));
    let server = TestServer::start(builder.on_mount(Clients::local(), move |request| {
        let store =
            if request.path == Path::new("/known") { known.clone() } else { Arc::new(memory()) };
        std::future::ready(Some(Export::shared(request.path, store)))
    }));
    let client = server.client(Tcp);
    let last = client.mount("/known").unwrap();
    assert_eq!((client.mount("/new"), client.mount("/known")), (Err(REFUSED), Ok(last)));
    server.remove("/1").unwrap();
    client.mount("/new").unwrap();
}

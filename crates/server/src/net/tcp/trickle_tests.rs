//! Whole connections in virtual time, among clients that trickle and stores that never answer.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pacenfs_xdr::gss::{InitResults, Service, Step};
use pacenfs_xdr::mount::{self, MountArgs, MountOk};
use pacenfs_xdr::nfs::{
    CreateArgs, CreateHow, Created, DirOp, Handle, NullArgs, ReadArgs, SetAttr, Stable, Status,
    WriteArgs,
};
use pacenfs_xdr::rpc::{Arguments, Auth, Body, Header, LAST_FRAGMENT, Target, Xid};
use pacenfs_xdr::{Encode, Payload, Reader, record};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::{JoinSet, spawn};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::newcomers::Newcomers;
use super::records::MAX_TRANSFER;
use super::redirects::ConnectionId;
use super::services::Services;
use super::stream::Stream;
use crate::net::admission::AdmissionControl;
use crate::net::tasks::Tasks;
use crate::rpc::{Protocol, Toy};
use crate::store::{
    self, Bytes, Caller, FileId, MemoryStore, Stability, Store, Written, async_trait,
};
use crate::{Clients, Export, Flavor, PacingConfig, PacingMode, Rule, Server};

const KIB: usize = 1 << 10;
const TOTAL: usize = 16 << 20;
/// A quarter of the largest transfer, which keeps these tests quick.
const TRANSFER: usize = 256 * KIB;
const SECOND: Duration = Duration::from_secs(1);
const JUKEBOX: u32 = Status::Jukebox as u32;

impl Stream for DuplexStream {}

/// Its reads and writes never end.
struct Hung(MemoryStore);

#[async_trait]
impl store::Wrapper for Hung {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn read(&self, _: &Caller, _: FileId, _: u64, _: u32) -> store::Result<Bytes> {
        pending().await
    }

    async fn write(
        &self,
        _: &Caller,
        _: FileId,
        _: u64,
        _: &[Bytes],
        _: Stability,
    ) -> store::Result<Written> {
        pending().await
    }
}

/// Serves `/good`, and the hung exports `/0`, `/1` and so on.
struct Site {
    server: Server,
    services: Arc<Services>,
}

impl Site {
    async fn with_hung_exports(count: usize) -> Arc<Self> {
        let store = || MemoryStore::new(1 << 30);
        let hung = (0..count).map(|number| Export::new(format!("/{number}"), Hung(store())));
        let mut builder = Server::builder().listen((Ipv4Addr::LOCALHOST, 0).into());
        for export in hung.chain([Export::new("/good", store())]) {
            let flavors = [Flavor::Sys, Flavor::Krb5, Flavor::Krb5i, Flavor::Krb5p];
            builder =
                builder.export(export.allow(Clients::anyone(), Rule::default().flavors(flavors)));
        }
        let server = builder.kerberos(Toy::kerberos()).start().await.unwrap();
        // With slots for all and no call set aside, only memory isolates one client from another.
        let usual = PacingConfig::default();
        let (mode, min_running) = (PacingMode::Off, usual.max_running);
        let config = PacingConfig { mode, min_running, tcp_total_bytes: TOTAL, ..usual };
        let tasks = Tasks::Runtime(tokio::runtime::Handle::current());
        let admission =
            AdmissionControl::start(&config, server.dispatcher(), tasks, Box::new(|| 0.0));
        let services = Arc::new(Services::new(server.dispatcher(), admission, config));
        Arc::new(Self { server, services })
    }

    fn connect(&self, host: usize) -> Client {
        let remote = SocketAddr::from((Ipv4Addr::from_bits(0xc612_0000 + host as u32), 700));
        let local = self.server.local_addr();
        let peer = self.services.dispatcher.peer(remote, local, Protocol::Tcp, MAX_TRANSFER);
        let control = Newcomers::default().add(CancellationToken::new(), 0);
        let ((near, far), id) = (io::duplex(16 * KIB), ConnectionId::default());
        spawn(Connection::new(far, peer, id, control, self.services.clone()).serve());
        Client(near)
    }

    /// A new file of one transfer's size.
    async fn file(&self, export: &str, name: &str) -> File {
        let (mut client, path) = (self.connect(0), mount::Path::new(export.as_bytes()));
        let mounted = client.exchange(&call(&MountArgs { path })).await.unwrap();
        let root = Reader::new(&mounted[4..]).read::<MountOk<'_>>().unwrap().handle;
        let attr = SetAttr { mode: Some(0o666), size: Some(TRANSFER as u64), ..SetAttr::default() };
        let at = DirOp { dir: Handle::new(root.0), name: name.as_bytes() };
        let create = call(&CreateArgs { at, how: CreateHow::Guarded { attr } });
        let created = client.exchange(&create).await.unwrap();
        File(Reader::new(&created[4..]).read::<Created<'_>>().unwrap().object.unwrap().0.into())
    }

    /// It waits for other threads, so time must not be paused.
    async fn context(&self) -> Context {
        let credential = Toy::credential(Step::Init, 0, Service::None, &[]);
        let init = Toy::message(0, Target::of::<NullArgs>(), &credential, &(&b"7"[..]).to_bytes());
        let results = self.connect(0).exchange(&framed(&init)).await.unwrap();
        Context(Reader::new(&results).read::<InitResults<'_>>().unwrap().handle.into(), 0.into())
    }

    /// Connections that move 20 KiB/s after a brisk start, and come back `after` they are closed.
    fn trickle(self: &Arc<Self>, hosts: &[usize], record: Vec<u8>, after: Duration) -> JoinSet<()> {
        let record = Bytes::from(record);
        let trickle = |&host| {
            let (site, record) = (self.clone(), record.clone());
            async move {
                loop {
                    site.connect(host).exchange_slowly(&record, 20 * KIB, 20 * KIB).await.ok();
                    sleep(after).await;
                }
            }
        };
        hosts.iter().map(trickle).collect()
    }

    fn assert_is_within_bound(&self) {
        assert!(self.services.pool.used() <= TOTAL, "{}", self.services.pool.used());
    }
}

fn call<A: Arguments>(args: &A) -> Vec<u8> {
    static XIDS: AtomicU32 = AtomicU32::new(0);
    let header = Header::call(Xid(XIDS.fetch_add(1, Relaxed)), Target::of::<A>(), Auth::default());
    framed(&[header.to_bytes(), args.to_bytes()].concat())
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&record::mark(message.len())[..], message].concat()
}

/// One for Kerberos.
struct Context(Vec<u8>, AtomicU32);

impl Context {
    /// The same call as in `record`. It has the next sequence number.
    fn protect(&self, service: Service, record: &[u8]) -> Vec<u8> {
        let mut reader = Reader::new(&record[4..]);
        let Ok(Header { xid: Xid(xid), body: Body::Call { target, .. } }) = reader.read() else {
            panic!("it is no call");
        };
        let sequence = self.1.fetch_add(1, Relaxed);
        let credential = Toy::credential(Step::Data, sequence, service, &self.0);
        framed(&Toy::message(
            xid,
            target,
            &credential,
            &Toy::body(sequence, service, reader.rest()),
        ))
    }
}

#[derive(Clone)]
struct File(Vec<u8>);

impl File {
    fn read(&self) -> Vec<u8> {
        call(&ReadArgs { file: Handle::new(&self.0), offset: 0, count: TRANSFER as u32 })
    }

    fn write(&self) -> Vec<u8> {
        let (file, data) = (Handle::new(&self.0), Payload(&[7; TRANSFER]));
        call(&WriteArgs { file, offset: 0, count: TRANSFER as u32, stable: Stable::Unstable, data })
    }
}

const READ_AND_WRITE: [fn(&File) -> Vec<u8>; 2] = [File::read, File::write];

struct Client(DuplexStream);

impl Client {
    /// Returns the reply without its RPC header.
    async fn exchange(&mut self, record: &[u8]) -> io::Result<Vec<u8>> {
        self.exchange_slowly(record, usize::MAX, 0).await
    }

    async fn exchange_slowly(
        &mut self,
        record: &[u8],
        burst: usize,
        rate: usize,
    ) -> io::Result<Vec<u8>> {
        let steps = |len: usize| {
            let ends = (0..).map(move |step: usize| len.min(burst.saturating_add(step * rate / 2)));
            ends.scan(0, move |start, end| {
                (*start < len).then(|| std::mem::replace(start, end)..end)
            })
        };
        for step in steps(record.len()) {
            if step.start > 0 {
                sleep(SECOND / 2).await;
            }
            self.0.write_all(&record[step]).await?;
        }
        let mut reply = vec![0; (self.0.read_u32().await? ^ LAST_FRAGMENT) as usize];
        for step in steps(reply.len()) {
            if step.start > 0 {
                sleep(SECOND / 2).await;
            }
            self.0.read_exact(&mut reply[step]).await?;
        }
        let mut reader = Reader::new(&reply);
        reader.read::<Header<'_>>().unwrap();
        Ok(reader.rest().into())
    }

    async fn status(&mut self, record: &[u8]) -> u32 {
        let reply = timeout(600 * SECOND, self.exchange(record)).await.unwrap().unwrap();
        Reader::new(&reply).read().unwrap()
    }

    /// How long a READ and a WRITE take.
    async fn time(&mut self, file: &File) -> Duration {
        let start = Instant::now();
        for call in READ_AND_WRITE {
            assert_eq!(self.status(&call(file)).await, 0);
        }
        start.elapsed()
    }
}

#[tokio::test(start_paused = true)]
async fn one_address_that_trickles_never_delays_another() {
    for call in READ_AND_WRITE {
        let site = Site::with_hung_exports(0).await;
        let file = site.file("/good", "file").await;
        let _crowd = site.trickle(&[1; 100], call(&file), Duration::ZERO);
        for _ in 0..8 {
            sleep(SECOND * 2 / 3).await;
            assert_eq!(site.connect(2).time(&file).await, Duration::ZERO);
            site.assert_is_within_bound();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quick_client_gets_through_a_crowd_at_its_own_address_or_at_many() {
    let (own, many): (Vec<_>, Vec<_>) = (1..=100).map(|other| (1, 1 + other)).unzip();
    // If they come straight back at its own address, nothing tells them from it: it waits its turn.
    for (hosts, after, seconds) in [(&many, 0, 3), (&own, 600, 3), (&own, 0, 30)] {
        for call in READ_AND_WRITE {
            let site = Site::with_hung_exports(0).await;
            let file = site.file("/good", "file").await;
            let _crowd = site.trickle(hosts, call(&file), after * SECOND);
            sleep(SECOND * 7 / 3).await;
            let mut quick = site.connect(1);
            let first = quick.time(&file).await;
            assert!(first <= seconds * SECOND, "{first:?} among {:?}, {after}", &hosts[..2]);
            for _ in 0..4 {
                sleep(SECOND * 2 / 3).await;
                assert_eq!(quick.time(&file).await, Duration::ZERO, "it is known by now");
                site.assert_is_within_bound();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn senders_that_are_slow_from_the_start_only_take_turns() {
    let site = Site::with_hung_exports(0).await;
    let file = site.file("/good", "file").await;
    let mut crowd = JoinSet::new();
    for _ in 0..50 {
        let (mut client, write) = (site.connect(1), file.write());
        crowd.spawn(async move { client.exchange_slowly(&write, 2 * KIB, 16 * KIB).await.is_ok() });
    }
    sleep(2 * SECOND).await;
    assert_eq!(site.connect(1).time(&file).await, Duration::ZERO);
    assert!(crowd.join_all().await.into_iter().all(|is_answered| is_answered));
    assert_eq!(site.services.pool.used(), 0);
}

#[tokio::test(start_paused = true)]
async fn more_slow_readers_than_fit_are_all_served_again_and_again() {
    let site = Site::with_hung_exports(0).await;
    let file = site.file("/good", "file").await;
    let mut crowd = JoinSet::new();
    for host in 0..80 {
        let (site, file) = (site.clone(), file.clone());
        crowd.spawn(async move {
            let mut client = site.connect(host);
            for _ in 0..2 {
                while client.exchange_slowly(&file.read(), 8 * KIB, 64 * KIB).await.is_err() {
                    client = site.connect(host);
                }
            }
        });
    }
    timeout(60 * SECOND, crowd.join_all()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn calls_do_not_excuse_a_reply_that_is_left_unread() {
    let site = Site::with_hung_exports(1).await;
    let (good, hung) = (site.file("/good", "file").await, site.file("/0", "file").await);
    let (mut client, start) = (site.connect(1), Instant::now());
    client.0.write_all(&[hung.read(), good.read()].concat()).await.unwrap();
    while client.0.write_all(&call(&NullArgs {})).await.is_ok() {
        assert!(start.elapsed() < 70 * SECOND);
        sleep(2 * SECOND).await;
    }
    assert!(start.elapsed() >= 60 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn hung_exports_leave_memory_for_another_even_on_the_same_connection() {
    const HUNG: usize = 5;
    for call in READ_AND_WRITE {
        let site = Site::with_hung_exports(HUNG).await;
        let good = site.file("/good", "file").await;
        let mut crowd = JoinSet::new();
        for export in 0..HUNG {
            for number in 0..20 {
                let file = site.file(&format!("/{export}"), &number.to_string()).await;
                let mut client = site.connect(1 + number % 4);
                crowd.spawn(async move {
                    for _ in 0..2 {
                        client.0.write_all(&call(&file)).await.unwrap();
                    }
                    pending::<()>().await;
                });
            }
            sleep(SECOND / 10).await;
            assert_eq!(site.connect(1).time(&good).await, Duration::ZERO);
        }
        assert!(site.services.pool.used() > TOTAL / 2, "they were to take all that they could");
        sleep(7 * SECOND).await;

        let (hung, mut shared) = (site.file("/0", "last").await, site.connect(1));
        let start = Instant::now();
        assert_eq!(shared.status(&call(&hung)).await, JUKEBOX);
        shared.time(&good).await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        site.assert_is_within_bound();
    }
}

#[tokio::test]
async fn kerberos_writes_to_a_hung_export_stop_at_its_share_of_memory() {
    let site = Site::with_hung_exports(1).await;
    let (context, good) = (site.context().await, site.file("/good", "file").await);
    tokio::time::pause();
    let write = |file: &File| context.protect(Service::None, &file.write());
    let mut crowd = JoinSet::new();
    for number in 0..2 * TOTAL / TRANSFER {
        let write = write(&site.file("/0", &number.to_string()).await);
        let mut client = site.connect(1 + number % 4);
        crowd.spawn(async move { client.exchange(&write).await });
    }
    sleep(20 * SECOND).await;
    assert!(site.services.pool.used() < TOTAL * 2 / 3, "{}", site.services.pool.used());

    let (hung, mut shared) = (site.file("/0", "last").await, site.connect(1));
    let start = Instant::now();
    assert_eq!(shared.status(&write(&hung)).await, JUKEBOX);
    assert_eq!(shared.status(&write(&good)).await, 0);
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn no_large_message_is_signed_or_encrypted_on_its_connections_thread() {
    let site = Site::with_hung_exports(0).await;
    let (context, mut client) = (site.context().await, site.connect(1));
    for (service, name) in [(Service::Integrity, "a"), (Service::Privacy, "b")] {
        let file = site.file("/good", name).await;
        let mut altered = context.protect(service, &file.write());
        altered[TRANSFER / 2] ^= 1;
        assert_eq!(client.exchange(&altered).await.unwrap(), b"", "a refusal has no results");
        client.exchange(&context.protect(service, &file.write())).await.unwrap();
        let reply = client.exchange(&context.protect(service, &file.read())).await.unwrap();
        let data: &[u8] = Reader::new(&reply).read().unwrap();
        let data =
            if service == Service::Privacy { Toy::unscramble(data).unwrap() } else { data.into() };
        assert!(data.ends_with(&[7; TRANSFER]), "{service:?}");
    }
    assert!((1..KIB).contains(&Toy::longest_on_this_thread()));
}

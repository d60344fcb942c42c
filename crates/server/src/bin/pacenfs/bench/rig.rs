//! Something to run loads against: a scratch folder, on a server started for it or on the user's.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use pacenfs::store::{LocalStore, MemoryStore, Store};
use pacenfs::{
    Clients, Export, PacingConfig, Rule, Server, Squash, Stats, Tls, TlsConfig, WriteBackConfig,
};
use pacenfs_client::{self as client, Credential, Route, Transport};
use pacenfs_load::{Console, Doing, Error, Event, Plan, Session, Target, Url, kernel};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::model::{Modelled, Timing};
use super::report::Run;

const EXPORT: &str = "/bench";
const OTHER_EXPORT: &str = "/other";
const HOST: &str = "localhost";
const MEMORY_LIMIT: u64 = 2 << 30;

/// Where a server of our own keeps its files.
#[derive(Clone)]
pub(super) enum Storage {
    Disk,
    Memory,
    /// In memory, at the speed of a model.
    Model(Arc<dyn Timing>),
}

/// The settings of a server of our own.
#[derive(Clone)]
pub(super) struct Setup {
    pub(super) storage: Storage,
    pub(super) pacing: PacingConfig,
    pub(super) write_back: WriteBackConfig,
    pub(super) has_drc: bool,
    /// Whether it takes only TLS, with a certificate on each side.
    pub(super) has_tls: bool,
    /// The model behind a second export.
    pub(super) other_export: Option<Arc<dyn Timing>>,
}

impl Setup {
    /// Every feature on, as `pacenfs serve` has them.
    pub(super) fn new(storage: Storage) -> Self {
        let (pacing, write_back) = Default::default();
        Self { storage, pacing, write_back, has_drc: true, has_tls: false, other_export: None }
    }
}

/// What the command line says about every rig.
pub(super) struct Site {
    pub(super) console: Rc<dyn Console>,
    pub(super) url: Option<Url>,
    pub(super) mount_port: Option<u16>,
    pub(super) transport: Transport,
    pub(super) timeout: Duration,
    pub(super) credential: Credential,
    /// For the user's server.
    pub(super) tls: Option<client::Tls>,
    /// Where the real disk is.
    pub(super) dir: PathBuf,
}

impl Site {
    /// The user's server if there is one, and otherwise one with `setup`.
    pub(super) fn rig(&self, setup: Setup) -> Result<Rig, Error> {
        self.console.check_interrupt()?;
        if let Some(url) = &self.url {
            return self.connect(url);
        }
        let (server_tls, tls) = setup.has_tls.then(throwaway_tls).transpose()?.unzip();
        let own = OwnServer::start(setup, server_tls, self)?;
        let address = own.server.local_addr();
        let mut session =
            Session::open(self.target(address, EXPORT.as_bytes(), tls), self.console.clone())?;
        session.cleans_up = false;
        Ok(Rig { session, address, own: Some(own) })
    }

    pub(super) fn describe(&self, storage: &Storage) -> String {
        match (&self.url, storage) {
            (Some(url), _) => url.to_string(),
            (None, Storage::Disk) => format!("the real disk, under {}", self.dir.display()),
            (None, Storage::Memory) => "memory".to_owned(),
            (None, Storage::Model(timing)) => format!("a model of {}", timing.describe()),
        }
    }

    /// Tries each of the host's addresses, and reports the first one's failure if all fail.
    fn connect(&self, url: &Url) -> Result<Rig, Error> {
        let mut first_error = None;
        for address in url.resolve()? {
            let target = self.target(address, &url.path, self.tls.clone());
            match Session::open(target, self.console.clone()) {
                Ok(session) => return Ok(Rig { session, address, own: None }),
                Err(error) => _ = first_error.get_or_insert(error),
            }
            self.console.check_interrupt()?;
        }
        first_error.map_or_else(|| Err("it has no address").doing("reach the host"), Err)
    }

    fn target(&self, server: SocketAddr, path: &[u8], tls: Option<client::Tls>) -> Target {
        let Self { transport, timeout, .. } = *self;
        Target {
            route: Route { server, transport, source: None, timeout, tls },
            mount_port: self.mount_port.unwrap_or(server.port()),
            path: path.to_vec(),
            credential: self.credential.clone(),
        }
    }
}

/// Both ends, with one new certificate that is its own authority.
fn throwaway_tls() -> Result<(Tls, client::Tls), Error> {
    let action = "make a certificate";
    let made = rcgen::generate_simple_self_signed([HOST.to_owned()]).doing(action)?;
    let pem = made.cert.pem() + &made.signing_key.serialize_pem();
    let server = Tls::new(&TlsConfig::new(&*pem, &*pem).client_authorities(&*pem)).doing(action)?;
    Ok((server, client::Tls::new(HOST, pem.as_bytes(), Some(pem.as_bytes())).doing(action)?))
}

pub(super) struct Rig {
    pub(super) session: Session,
    address: SocketAddr,
    own: Option<OwnServer>,
}

impl Rig {
    /// `None` for the user's server.
    pub(super) fn stats(&self) -> Option<Stats> {
        self.own.as_ref().map(|own| own.server.stats())
    }

    /// Makes a file in the [other export](Setup::other_export), and gives it the next index.
    pub(super) fn add_file_of_other_export(&mut self) -> Result<(), Error> {
        self.session.add_file_of(OTHER_EXPORT.as_bytes())
    }

    /// A run whose every call must succeed.
    pub(super) fn run(&mut self, label: &str, plan: Plan) -> Result<Run, Error> {
        self.run_watching(label, plan, |_| {})
    }

    /// The same, showing `watch` a server of our own ten times a second.
    pub(super) fn run_watching(
        &mut self,
        label: &str,
        plan: Plan,
        mut watch: impl FnMut(&Server),
    ) -> Result<Run, Error> {
        let run = self.measure(label, plan, |_, server| watch(server))?;
        run.measurement.first_fault().map_or(Ok(run), |fault| Err(fault.into()))
    }

    /// A run whose calls may fail. `watch` is also told its age. If any client uses UDP, the
    /// figures have the drops of the server's socket, with the opening volley's apart.
    pub(super) fn measure(
        &mut self,
        label: &str,
        plan: Plan,
        mut watch: impl FnMut(Duration, &Server),
    ) -> Result<Run, Error> {
        let mut clients = plan.groups.iter().flat_map(|group| &group.clients);
        let uses_udp = clients.any(|(profile, _)| profile.transport == Transport::Udp);
        let drops = || uses_udp.then(|| kernel::socket_drops(self.address)).flatten();
        let own = self.own.as_ref();
        own.iter().flat_map(|own| &own.models).for_each(|model| model.engage());
        let (before, mut opened) = (drops(), None);
        let measurement = self.session.run(label, plan, |event| match event {
            Event::Opened => opened = drops(),
            Event::Tick { elapsed, .. } => _ = own.inspect(|own| watch(elapsed, &own.server)),
        })?;
        let between = |from: Option<u64>, to: Option<u64>| Some(to?.saturating_sub(from?) as f64);
        Ok(Run::new(label, measurement)
            .with("opening_drops", between(before, opened))
            .with("later_drops", between(opened, drops())))
    }
}

/// Its fields are dropped in order: the server stops, its threads end, and its files go.
struct OwnServer {
    server: Server,
    models: Vec<Arc<Modelled>>,
    _runtime: Runtime,
    _dir: Option<TempDir>,
}

impl OwnServer {
    fn start(setup: Setup, tls: Option<Tls>, site: &Site) -> Result<Self, Error> {
        let runtime = Runtime::new().doing("start a server")?;
        let entered = runtime.enter();
        let (mut dir, mut models) = (None, Vec::new());
        let mut modelled = |path, timing| {
            let store = Arc::new(Modelled::new(MemoryStore::new(MEMORY_LIMIT), timing));
            Export::shared(path, models.push_mut(store).clone() as Arc<dyn Store>)
        };
        let export = match setup.storage {
            Storage::Memory => Export::new(EXPORT, MemoryStore::new(MEMORY_LIMIT)),
            Storage::Model(timing) => modelled(EXPORT, timing),
            Storage::Disk => {
                let action = format!("keep files under {} (see --dir)", site.dir.display());
                let made = TempDir::with_prefix_in("pacenfs-bench-", &site.dir).doing(&action)?;
                let (files, state) = (made.path().join("files"), made.path().join("state"));
                dir = Some(made);
                let store = std::fs::create_dir(&files).and_then(|()| LocalStore::open(&files));
                Export::new(EXPORT, store.doing(action)?).state_dir(state)
            }
        };
        let builder = Server::builder()
            .listen((Ipv4Addr::LOCALHOST, 0).into())
            .pacing(setup.pacing)
            .write_back(setup.write_back);
        let other = setup.other_export.map(|timing| modelled(OTHER_EXPORT, timing));
        let builder = std::iter::once(export).chain(other).fold(builder, |builder, export| {
            builder.export(export.allow(Clients::local(), Rule::default().squash(Squash::None)))
        });
        let builder = if setup.has_drc { builder } else { builder.drc_entries(0) };
        let builder = tls.into_iter().fold(builder, |builder, tls| builder.tls(tls));
        drop(entered);
        let server = runtime.block_on(builder.start()).doing("start a server")?;
        Ok(Self { server, models, _runtime: runtime, _dir: dir })
    }
}

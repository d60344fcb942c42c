//! A scratch folder on a server: made, filled, run in, and removed again.

use std::io::Write;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use pacenfs_client::{self as client, Connection, Credential, Route, Transport};
use pacenfs_xdr::mount;
use pacenfs_xdr::nfs::{self, DirOp, Failure, Handle, Procedure, Status};

use crate::block::{Block, FileIndex};
use crate::checker::Fault;
use crate::engine::{self, Event};
use crate::error::{Doing, Error};
use crate::pattern::MAX_TRANSFER;
use crate::plan::{Group, Plan, Profile, Script};
use crate::request::{Folder, Request};
use crate::script::{self, Layout};
use crate::tally::{Measurement, Tally};

/// More would not leave room for the headers in a datagram.
const MAX_UDP_TRANSFER: u32 = 60 << 10;
const UNMEASURED_DEPTH: usize = 32;
/// How long tidying up waits for a server that has already fallen silent once.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);
/// An abandoned run's CREATE can land after the REMOVE of its name.
const REMOVAL_ATTEMPTS: usize = 3;

/// The user's side of a session.
pub trait Console {
    /// Fails once the user has asked to stop.
    fn check_interrupt(&self) -> Result<(), Error>;

    /// Whether runs must record what a plot needs.
    fn wants_timeline(&self) -> bool;

    fn progress_line(&self, label: &str, time_limit: Option<Duration>) -> ProgressLine;
}

/// Shows a run's age and its figures so far. It is dropped when the run ends.
pub type ProgressLine = Box<dyn Fn(Duration, &Tally)>;

/// An export, and who to call it as.
#[derive(Clone)]
pub struct Target {
    /// Its transport carries everything but the measured calls.
    pub route: Route,
    pub mount_port: u16,
    pub path: Vec<u8>,
    pub credential: Credential,
}

/// The most bytes that a server takes in one call.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub read: u32,
    pub write: u32,
}

pub struct Session {
    target: Target,
    console: Rc<dyn Console>,
    root: Vec<u8>,
    name: String,
    folder: Folder,
    /// Whether dropping this removes the folder. A server that ends with it needs no tidying.
    pub cleans_up: bool,
}

impl Session {
    pub fn open(target: Target, console: Rc<dyn Console>) -> Result<Self, Error> {
        let root = mount(&target)?;
        let credential = target.credential.clone();
        let folder = Folder {
            credential,
            handle: Vec::new(),
            files: Vec::new(),
            names_used: 0,
            page_size: 0,
        };
        let name = format!("pacenfs-bench-{:016x}", fastrand::u64(..));
        let mut session = Self { target, console, root, name, folder, cleans_up: false };
        let transport = session.target.route.transport;
        session.folder.page_size = session.limits(transport)?.read;
        session.make_folder().doing("make a scratch folder in the export")?;
        Ok(session)
    }

    /// Asks FSINFO, whose answer can differ between transports.
    pub fn limits(&self, transport: Transport) -> Result<Limits, Error> {
        let route = Route { transport, ..self.target.route.clone() };
        let ask = || -> Result<_, Error> {
            let mut connection = Connection::open(&route, self.target.credential.clone())?;
            let info = connection.call(&nfs::FsInfoArgs { object: Handle::new(&self.root) })?;
            info.map_err(refusal(Procedure::FsInfo))
        };
        let info = ask().doing(format_args!("use NFS at {} over {transport}", route.server))?;
        let most = if transport == Transport::Udp { MAX_UDP_TRANSFER } else { MAX_TRANSFER };
        // Linux also takes zero to mean that the server did not say.
        let limit = |size| if size == 0 { 4096 } else { most.min(size) };
        Ok(Limits { read: limit(info.read_max), write: limit(info.write_max) })
    }

    pub fn create_files(&mut self, count: u32) -> Result<(), Error> {
        self.folder.files.resize(count as usize, Vec::new());
        self.run_unmeasured(
            "creating files",
            script::calls((0..count).map(FileIndex).map(Request::Create)),
        )
    }

    /// Makes a file in another export of the server, and gives it the next index. It is left there.
    pub fn add_file_of(&mut self, path: &[u8]) -> Result<(), Error> {
        let target = Target { path: path.to_vec(), ..self.target.clone() };
        let mut other = Self::open(target, self.console.clone())?;
        other.cleans_up = false;
        other.create_files(1)?;
        self.folder.files.append(&mut other.folder.files);
        Ok(())
    }

    /// Works in the export's folder `name` from now on. Tidying up removes only names that calls
    /// have created, so after listings it removes nothing there.
    pub fn move_to_existing(&mut self, name: &str, files: u32) -> Result<(), Error> {
        let what = DirOp { dir: Handle::new(&self.root), name: name.as_bytes() };
        let mut connection = self.connect()?;
        let found = connection.call(&nfs::LookupArgs { what })?.map_err(refusal(Procedure::Lookup));
        self.folder.handle =
            found.doing(format_args!("find the folder {name:?}"))?.object.0.to_vec();
        self.folder.files.resize(files as usize, Vec::new());
        Ok(())
    }

    /// Writes and commits the whole of `layout`, in calls as large as the server takes.
    pub fn fill(&mut self, layout: Layout) -> Result<(), Error> {
        let transport = self.target.route.transport;
        // Some servers advertise larger datagrams than they take.
        let most = if transport == Transport::Udp { layout.size.max(4096) } else { MAX_TRANSFER };
        let (size, end) = (self.limits(transport)?.write.min(most), layout.file_size());
        let blocks = layout.all_files().flat_map(move |file| {
            (0..end).step_by(size as usize).map(move |offset| Block {
                file,
                offset,
                count: (end - offset).min(size.into()) as u32,
            })
        });
        self.run_unmeasured("filling files", script::calls(blocks.map(script::unstable_write)))
    }

    /// Runs a script that is not measured, and must succeed.
    pub fn run_unmeasured(&mut self, label: &str, script: Script) -> Result<(), Error> {
        let measurement = self.run(label, self.unmeasured_plan(script), |_| {})?;
        measurement.first_fault().map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Runs `plan`, telling `observe` how it is going.
    pub fn run(
        &mut self,
        label: &str,
        plan: Plan,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<Measurement, Error> {
        let console = Rc::clone(&self.console);
        console.check_interrupt()?;
        self.run_with_progress(label, plan, console.wants_timeline(), |event| {
            observe(event);
            console.check_interrupt()
        })
    }

    fn run_with_progress(
        &mut self,
        label: &str,
        plan: Plan,
        keeps_timeline: bool,
        mut watch: impl FnMut(Event<'_>) -> Result<(), Error>,
    ) -> Result<Measurement, Error> {
        let show = self.console.progress_line(label, plan.time_limit);
        // Work with no time limit is given up at its first fault: a full disk will not get better.
        let stops_at_fault = plan.time_limit.is_none();
        let watch = |event: Event<'_>| {
            if let Event::Tick { elapsed, load } = event {
                show(elapsed, load);
                if stops_at_fault && let Some(&fault) = load.faults.keys().next() {
                    return Err(fault.into());
                }
            }
            watch(event)
        };
        let result = engine::run(&self.target.route, &mut self.folder, plan, keeps_timeline, watch);
        if let Err(Error::Call(client::Error::Silent(_))) = result {
            self.target.route.timeout = self.target.route.timeout.min(CLEANUP_TIMEOUT);
        }
        result
    }

    fn unmeasured_plan(&self, script: Script) -> Plan {
        let profile = Profile::new(self.target.route.transport, UNMEASURED_DEPTH);
        Plan { groups: vec![Group::load(profile, [script])], time_limit: None }
    }

    fn connect(&self) -> Result<Connection, Error> {
        Ok(Connection::open(&self.target.route, self.target.credential.clone())?)
    }

    fn entry(&self) -> DirOp<'_> {
        DirOp { dir: Handle::new(&self.root), name: self.name.as_bytes() }
    }

    fn make_folder(&mut self) -> Result<(), Error> {
        let mut connection = self.connect()?;
        let attr = nfs::SetAttr { mode: Some(0o755), ..Default::default() };
        match connection.call(&nfs::MkDirArgs { at: self.entry(), attr })? {
            // The name is random, so only a resend can find it taken.
            Ok(_) | Err(Failure { status: Status::Exist, .. }) => self.cleans_up = true,
            Err(failure) => return Err(refusal(Procedure::MkDir)(failure)),
        }
        let found = connection.call(&nfs::LookupArgs { what: self.entry() })?;
        self.folder.handle = found.map_err(refusal(Procedure::Lookup))?.object.0.to_vec();
        Ok(())
    }

    /// Removes only the names that this session made, never any that the server lists.
    fn remove_folder(&mut self) -> Result<(), Error> {
        for _ in 0..REMOVAL_ATTEMPTS {
            let files = (0..self.folder.names_used).map(FileIndex);
            let plan = self.unmeasured_plan(script::calls(files.map(Request::Remove)));
            // Ctrl-C must not stop this.
            self.run_with_progress("removing files", plan, false, |_| Ok(()))?;
            match self.connect()?.call(&nfs::RmDirArgs { what: self.entry() })? {
                Ok(_) | Err(Failure { status: Status::NoEnt, .. }) => return Ok(()),
                Err(Failure { status: Status::NotEmpty | Status::Exist, .. }) => {}
                Err(failure) => return Err(refusal(Procedure::RmDir)(failure)),
            }
        }
        Err((Procedure::RmDir, Fault::Refused(Status::NotEmpty)).into())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.cleans_up {
            return;
        }
        match self.remove_folder() {
            // It only keeps the server's list of clients tidy, so a failure is not worth a word.
            Ok(()) => drop(unmount(&self.target)),
            Err(error) => {
                let (name, mut stderr) = (&self.name, std::io::stderr());
                _ = writeln!(stderr, "warning: the folder {name} is left in the export: {error}");
            }
        }
    }
}

fn refusal<T>(procedure: Procedure) -> impl Fn(Failure<T>) -> Error {
    move |failure| Error::Fault { procedure, fault: failure.into() }
}

fn connect_to_mount(target: &Target) -> Result<Connection, client::Error> {
    let mut server: SocketAddr = target.route.server;
    server.set_port(target.mount_port);
    // As Linux does, since few servers take MOUNT under TLS.
    Connection::open(&Route { server, tls: None, ..target.route }, target.credential.clone())
}

/// The handle of the target's path.
fn mount(target: &Target) -> Result<Vec<u8>, Error> {
    let Route { server, transport, .. } = target.route;
    let (path, host, port) = (target.path.escape_ascii(), server.ip(), target.mount_port);
    let action = format!("mount {path} from {host} port {port} over {transport}");
    let mut connection = connect_to_mount(target).doing(&action)?;
    match connection.call(&mount::MountArgs { path: mount::Path::new(&target.path) }) {
        Ok(Ok(mounted)) => Ok(mounted.handle.0.to_vec()),
        Ok(Err(mount::Status::Access)) => {
            Err("MNT3ERR_ACCESS; the export must allow this machine, and be `insecure`".to_owned())
        }
        Ok(Err(status)) => Err(format!("MNT3ERR_{status:?}").to_uppercase()),
        Err(client::Error::NotRun(pacenfs_xdr::rpc::Outcome::ProgramUnavailable)) => {
            Err("MOUNT is not on that port; give its own with --mount-port".to_owned())
        }
        Err(error) => Err(error.to_string()),
    }
    .doing(action)
}

fn unmount(target: &Target) -> Result<(), client::Error> {
    connect_to_mount(target)?.call(&mount::UnmountArgs { path: mount::Path::new(&target.path) })
}

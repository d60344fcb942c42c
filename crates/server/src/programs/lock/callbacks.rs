//! Calls to clients. Each goes to the address that called us, at the port that its portmapper names.
//!
//! A client's calls go out in order, from a task that lasts only while there are any.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pacenfs_client::Credential;
use pacenfs_xdr::rpc::{Arguments, Target, Xid};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::channel::{Channel, Delivery};
use super::client_list::Contact;
use super::ports::{Ports, Route};
use super::table::MAX_CLIENT_WAITERS;
use super::tasks::Tasks;

/// All of a client's waiters can be granted at once.
const MAX_CLIENT_CALLS: usize = MAX_CLIENT_WAITERS;
const MAX_CALLS: usize = 16_384;
/// How many clients are called at once, each over one socket.
const MAX_SOCKETS: usize = 128;
/// How long a socket waits for another call. It is short, since a portmapper's answer is also the
/// proof that its host is up.
const LINGER: Duration = Duration::from_millis(500);

/// A program of a client.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Callee {
    route: Route,
    program: u32,
    version: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    Awaited,
    /// Clients need not reply to `_MSG` and `_RES` calls.
    Ignored,
}

struct Job {
    callee: Callee,
    message: Vec<u8>,
    reply: Reply,
    is_wanted: Box<dyn Fn() -> bool + Send + Sync>,
    queued: Instant,
    done: oneshot::Sender<Delivery>,
    _room: OwnedSemaphorePermit,
}

pub(super) struct Callbacks {
    ports: Ports,
    queues: Mutex<HashMap<IpAddr, mpsc::Sender<Job>>>,
    room: Arc<Semaphore>,
    sockets: Semaphore,
    failures: AtomicU64,
    tasks: Tasks,
}

/// What a client's task remembers from one call to the next.
#[derive(Default)]
struct Line {
    open: Option<(Callee, Channel)>,
    last_failure: Option<(Callee, Instant)>,
}

impl Line {
    /// One silence answers for all the calls that waited through it.
    fn has_failed(&self, job: &Job) -> bool {
        self.last_failure.is_some_and(|(callee, at)| callee == job.callee && job.queued < at)
    }
}

impl Callbacks {
    pub fn new(ports: Ports, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self {
            ports,
            queues: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_CALLS)),
            sockets: Semaphore::new(MAX_SOCKETS),
            failures: AtomicU64::new(0),
            tasks,
        })
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Queues a call at once. `is_wanted` is asked each time before it is sent.
    pub fn send<A: Arguments, F: Fn() -> bool + Send + Sync + 'static>(
        self: &Arc<Self>,
        route: Route,
        args: &A,
        reply: Reply,
        is_wanted: F,
    ) -> Outcome {
        let Target { program, version, .. } = Target::of::<A>();
        let (mut message, (done, outcome)) = (Vec::new(), oneshot::channel());
        Credential::new(0, 0).encode_call(Xid(fastrand::u32(..)), args, &mut message);
        let room = Arc::clone(&self.room).try_acquire_owned().ok();
        let is_queued = room.is_some_and(|room| {
            self.enqueue(Job {
                callee: Callee { route, program, version },
                message,
                reply,
                is_wanted: Box::new(is_wanted),
                queued: Instant::now(),
                done,
                _room: room,
            })
        });
        self.failures.fetch_add(u64::from(!is_queued), Relaxed);
        Outcome(outcome)
    }

    fn enqueue(self: &Arc<Self>, job: Job) -> bool {
        let (client, mut queues) = (job.callee.route.contact.client, self.queues.lock());
        if !self.ports.are_known() {
            return false;
        }
        let queue = queues.entry(client).or_insert_with(|| {
            let (queue, jobs) = mpsc::channel(MAX_CLIENT_CALLS);
            self.tasks.spawn(Arc::clone(self).serve(client, jobs));
            queue
        });
        queue.try_send(job).is_ok()
    }

    async fn serve(self: Arc<Self>, client: IpAddr, mut jobs: mpsc::Receiver<Job>) {
        let _socket = self.sockets.acquire().await;
        let mut line = Line::default();
        while let Some(job) = self.next(client, &mut jobs, line.open.is_some()).await {
            if !(job.is_wanted)() {
                continue;
            }
            let delivery = self.deliver(&job, &mut line).await;
            let has_failed = match delivery {
                Delivery::Failed => true,
                Delivery::Sent => job.reply == Reply::Awaited,
                Delivery::Answered { .. } => false,
            };
            if has_failed && (job.is_wanted)() {
                self.failures.fetch_add(1, Relaxed);
                if !line.has_failed(&job) {
                    line = Line { open: None, last_failure: Some((job.callee, Instant::now())) };
                }
            }
            let _ = job.done.send(delivery);
        }
    }

    async fn next(
        &self,
        client: IpAddr,
        jobs: &mut mpsc::Receiver<Job>,
        linger: bool,
    ) -> Option<Job> {
        if linger && let Ok(job) = timeout(LINGER, jobs.recv()).await {
            return job;
        }
        let mut queues = self.queues.lock();
        jobs.try_recv().inspect_err(|_| drop(queues.remove(&client))).ok()
    }

    async fn deliver(&self, job: &Job, line: &mut Line) -> Delivery {
        if line.has_failed(job) {
            return Delivery::Failed;
        }
        line.open.take_if(|(callee, channel)| *callee != job.callee || !channel.is_open());
        let channel = match &mut line.open {
            Some((_, channel)) => channel,
            closed => match self.open(job.callee).await {
                Ok(channel) => &mut closed.insert((job.callee, channel)).1,
                Err(error) => {
                    let Callee { route, program, .. } = job.callee;
                    let client = route.contact.client;
                    tracing::warn!(%client, program, "cannot call a client about locks: {error}");
                    return Delivery::Failed;
                }
            },
        };
        match job.reply {
            _ if !(job.is_wanted)() => Delivery::Failed,
            Reply::Awaited => channel.call(&job.message, &*job.is_wanted).await,
            Reply::Ignored => channel.post(&job.message).await,
        }
    }

    async fn open(&self, Callee { route, program, version }: Callee) -> std::io::Result<Channel> {
        let Route { contact: Contact { client, server }, protocol } = route;
        let port = self.ports.find(route, program, version).await?;
        Channel::open(server, SocketAddr::new(client, port), protocol).await
    }
}

/// What will become of a call. The call goes on if this is dropped.
pub(super) struct Outcome(oneshot::Receiver<Delivery>);

impl Outcome {
    pub async fn wait(self) -> Delivery {
        self.0.await.unwrap_or(Delivery::Failed)
    }
}

//! What a call costs from its bytes to its reply, with no socket: on the memory store, which shows
//! the server's own part, and on a directory.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use criterion::Criterion;
use pacenfs::store::{LocalStore, MemoryStore};
use pacenfs::unstable::{Direct, Sender};
use pacenfs::{Clients, Export, Rule, Squash};
use pacenfs_xdr::mount::{MountArgs, Path};
use pacenfs_xdr::nfs::{
    AccessArgs, CreateArgs, CreateHow, GetAttrArgs, LookupArgs, ReadArgs, Stable,
};
use pacenfs_xdr::rpc::Arguments;
use support::{Call, EXPORT, Fh, Reply, User, mode, pattern};
use tokio::runtime::Runtime;

const DRC_ENTRIES: usize = 1 << 18;
const BLOCK: u32 = 8 << 10;
/// Calls are encoded this many at a time, outside the timing. Each needs an xid of its own.
const BATCH: u64 = 32;

struct Rig {
    server: Direct,
    sender: Sender,
    runtime: Runtime,
}

impl Rig {
    fn new(export: Export) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("a runtime");
        let export = export.allow(Clients::anyone(), Rule::default().squash(Squash::None));
        let server = runtime.block_on(async { Direct::new(vec![export], DRC_ENTRIES) });
        let server = server.expect("the server");
        let sender = server.tcp_sender((Ipv4Addr::new(192, 0, 2, 1), 700).into(), 1 << 20);
        Self { server, sender, runtime }
    }

    fn call(&self, args: &impl Arguments) -> Reply {
        let reply = self.runtime.block_on(self.server.call(self.sender, &encode(args)));
        Reply(reply.expect("a reply").to_bytes())
    }

    fn measure(&self, criterion: &mut Criterion, name: &str, args: &impl Arguments) {
        self.call(args).status().expect("the call succeeds");
        let time = |count| {
            let calls: Vec<_> = (0..count).map(|_| encode(args)).collect();
            self.runtime.block_on(async {
                let started = Instant::now();
                for call in &calls {
                    black_box(self.server.call(self.sender, call).await);
                }
                started.elapsed()
            })
        };
        criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                (0..count).step_by(BATCH as usize).map(|done| time(BATCH.min(count - done))).sum()
            });
        });
    }
}

fn encode(args: &impl Arguments) -> Bytes {
    Call::new(&User::root(), args).bytes.into()
}

fn measure_calls(criterion: &mut Criterion, store: &str, export: Export) {
    let rig = Rig::new(export);
    let mounted = rig.call(&MountArgs { path: Path::new(EXPORT.as_bytes()) });
    let root = Fh::new(mounted.results::<MountArgs<'_>>().expect("MNT").handle.0);
    let how = CreateHow::Guarded { attr: mode(0o644) };
    let created = rig.call(&CreateArgs { at: root.at("file"), how });
    let file = created.results::<CreateArgs<'_>>().expect("CREATE").object.expect("a handle");
    let (file, data) = (Fh::new(file.0), pattern(BLOCK as usize));

    let name = |procedure| format!("{store}/{procedure}");
    rig.measure(criterion, &name("GETATTR"), &GetAttrArgs { object: file.arg() });
    rig.measure(criterion, &name("LOOKUP"), &LookupArgs { what: root.at("file") });
    rig.measure(criterion, &name("ACCESS"), &AccessArgs { object: file.arg(), access: 1 });
    let write = file.write(0, &data, Stable::Unstable);
    rig.call(&write).status().expect("WRITE");
    rig.measure(criterion, &name("READ"), &ReadArgs { file: file.arg(), offset: 0, count: BLOCK });
    rig.measure(criterion, &name("WRITE"), &write);
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .configure_from_args();
    measure_calls(&mut criterion, "memory", Export::new(EXPORT, MemoryStore::new(1 << 30)));

    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a scratch directory");
    let files = scratch.path().join("files");
    std::fs::create_dir(&files).expect("the export's directory");
    let export = Export::new(EXPORT, LocalStore::open(files).expect("the store"));
    measure_calls(&mut criterion, "local", export.state_dir(scratch.path().join("state")));
    criterion.final_summary();
}

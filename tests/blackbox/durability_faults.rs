//! Whichever of a store's calls fails, a client never takes lost data for durable.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pacenfs::WriteBackConfig;
use pacenfs::store::*;
use pacenfs_xdr::nfs::{Stable, Status};
use support::{Client, Fh, TestServer, Transport, builder, export};

const BLOCK: u64 = 4096;
const FAULTS: [(Error, Status); 3] = [
    (Error::NoSpace, Status::NoSpc),
    (Error::QuotaExceeded, Status::DQuot),
    (Error::Io, Status::Io),
];

/// The blocks of the one file that a test writes.
#[derive(Default)]
struct Disk {
    dirty: BTreeSet<u64>,
    durable: BTreeSet<u64>,
    calls: usize,
    /// Says of each write and commit, by its number, whether it fails.
    plan: Option<Box<dyn Fn(usize) -> Option<Error> + Send>>,
    failures: usize,
}

impl Disk {
    /// As Linux does, a failed sync drops all dirty data, and only that sync is told.
    fn call(&mut self, written: ByteRange, synced: Option<ByteRange>) -> Result<()> {
        let fault = self.plan.as_ref().and_then(|plan| plan(self.calls));
        self.calls += 1;
        if let Some(error) = fault {
            self.failures += 1;
            self.dirty.retain(|_| synced.is_none());
            return Err(error);
        }
        self.dirty.extend(written.start / BLOCK..written.end / BLOCK);
        if let Some(range) = synced {
            let blocks = range.start.div_ceil(BLOCK)..range.end / BLOCK;
            self.durable.extend(self.dirty.extract_if(.., |block| blocks.contains(block)));
        }
        Ok(())
    }
}

struct LossyStore {
    files: MemoryStore,
    disk: Arc<Mutex<Disk>>,
}

impl LossyStore {
    /// A failure takes longer to come back than a success, which may so overtake it.
    async fn call(&self, written: ByteRange, synced: Option<ByteRange>) -> Result<()> {
        let result = self.disk.lock().expect("the disk").call(written, synced);
        match result {
            Ok(()) => tokio::task::yield_now().await,
            Err(_) => tokio::time::sleep(Duration::from_millis(2)).await,
        }
        result
    }
}

#[async_trait]
impl Wrapper for LossyStore {
    fn inner(&self) -> &dyn Store {
        &self.files
    }

    async fn write(
        &self,
        _: &Caller,
        _: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let count = data.iter().map(Bytes::len).sum();
        let range = ByteRange::at(offset, count as u64);
        self.call(range, (stability != Stability::Unstable).then_some(range)).await?;
        Ok(Written::new(count, stability))
    }

    async fn commit(&self, _: &Caller, _: FileId, range: ByteRange) -> Result<()> {
        self.call(ByteRange::at(0, 0), Some(range)).await
    }
}

struct Setting {
    server: TestServer,
    disk: Arc<Mutex<Disk>>,
    file: Fh,
}

/// What a client made of the replies that it got.
#[derive(Default)]
struct Account {
    errors: Vec<Status>,
    new_verifiers: usize,
    durable: usize,
}

impl Setting {
    fn new(
        config: WriteBackConfig,
        plan: impl Fn(usize) -> Option<Error> + Send + 'static,
    ) -> Self {
        let disk = Arc::<Mutex<Disk>>::default();
        let store = LossyStore { files: MemoryStore::new(1 << 20), disk: Arc::clone(&disk) };
        let server = TestServer::start(builder().export(export(store)).write_back(config));
        let (client, root) = server.mounted(Transport::Tcp);
        let file = client.create(root, "f").expect("CREATE");
        *disk.lock().expect("the disk") = Disk { plan: Some(Box::new(plan)), ..Disk::default() };
        Self { server, disk, file }
    }

    fn believe(&self, block: u64, account: &mut Account) {
        let is_durable = self.disk.lock().expect("the disk").durable.contains(&block);
        assert!(is_durable, "block {block} was acknowledged, and is lost");
        account.durable += 1;
    }

    /// Writes four blocks from `first`, one of them stable, and commits them.
    fn round(&self, client: &Client, first: u64, account: &mut Account) {
        let (stable, data) =
            ([Stable::DataSync, Stable::FileSync][first as usize / 4 % 2], [7; BLOCK as usize]);
        let mut unstable = Vec::new();
        for (block, asked) in
            (first..).zip([Stable::Unstable, Stable::Unstable, stable, Stable::Unstable])
        {
            match client.write_as(self.file, block * BLOCK, &data, asked) {
                Ok(ok) if ok.committed == Stable::Unstable => unstable.push((block, ok.verifier)),
                Ok(_) => self.believe(block, account),
                Err(status) => account.errors.push(status),
            }
        }
        let (offset, count) =
            if first.is_multiple_of(3) { (0, 0) } else { (first * BLOCK, 4 * BLOCK) };
        match client.commit(self.file, offset, count as u32) {
            Ok(ok) => {
                let (kept, resent): (Vec<_>, Vec<_>) =
                    unstable.iter().partition(|(_, old)| *old == ok.verifier);
                account.new_verifiers += resent.len();
                kept.into_iter().for_each(|&(block, _)| self.believe(block, account));
            }
            Err(status) => account.errors.push(status),
        }
    }

    fn rounds(&self, transport: Transport, firsts: impl Iterator<Item = u64>) -> Account {
        let (client, mut account) = (self.server.client(transport), Account::default());
        firsts.for_each(|first| self.round(&client, first, &mut account));
        account
    }

    fn failures(&self) -> usize {
        self.disk.lock().expect("the disk").failures
    }
}

#[test]
fn each_failing_call_gives_its_client_the_error() {
    const CALLS: usize = 10;
    for (failing, (error, status)) in (0..=CALLS).flat_map(|call| FAULTS.map(|fault| (call, fault)))
    {
        let setting = Setting::new(WriteBackConfig::default(), move |call| {
            (call == failing).then_some(error)
        });
        let account = setting.rounds(Transport::Tcp, [0, 4].into_iter());
        if failing < CALLS {
            assert_eq!(account.errors, [status], "call {failing}");
        } else {
            assert_eq!(
                (setting.failures(), account.durable),
                (0, 8),
                "a call was never made to fail"
            );
        }
    }
}

/// Here one client's sync, or one in the background, meets the error of another's data.
#[test]
fn clients_that_share_a_file_never_take_lost_data_for_durable() {
    for dirty_limit in [1 << 30, 8 * BLOCK] {
        let mut config = WriteBackConfig::default();
        config.dirty_limit = dirty_limit;
        let setting = Setting::new(config, |call| (call % 23 == 22).then_some(FAULTS[call % 3].0));
        let accounts: Vec<Account> = thread::scope(|scope| {
            let clients = [
                (0, Transport::Tcp),
                (1, Transport::Udp),
                (2, Transport::Tcp),
                (3, Transport::Udp),
            ]
            .map(|(index, transport)| {
                let (setting, firsts) =
                    (&setting, (0..150).map(move |round| 16 * round + 4 * index));
                scope.spawn(move || setting.rounds(transport, firsts))
            });
            clients.into_iter().map(|client| client.join().expect("the client's checks")).collect()
        });
        assert!(setting.failures() > 50);
        assert!(accounts.iter().map(|account| account.new_verifiers).sum::<usize>() > 0);
        assert!(accounts.iter().map(|account| account.durable).sum::<usize>() > 300);
    }
}

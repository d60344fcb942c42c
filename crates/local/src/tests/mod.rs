//! What only the local store has to get right. The shared suite covers the trait's contract.

#[cfg(not(portable))]
mod by_handle;
mod confinement;
mod descriptors;
mod durability;
#[cfg(not(portable))]
mod fast_path;
mod identity;
mod ids;
mod listing;
mod modes;
mod pool;
#[cfg(portable)]
mod portable;
mod races;
mod recorded;
mod walks;

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use pacenfs_store::suite::{Subject, name};
use pacenfs_store::{Attributes, FileId, Result, SetAttributes, Store};
use tempfile::TempDir;

use super::config::Tuning;
use super::wanted::Search;
use super::{LocalConfig, LocalStore};

/// Longer than any test.
const FOR_EVER: Duration = Duration::from_secs(3600);

/// A store over `export/` in a temporary directory, which also has an `outside/`.
struct Fixture {
    subject: Subject,
    local: Arc<LocalStore>,
    config: LocalConfig,
    top: TempDir,
}

impl Deref for Fixture {
    type Target = Subject;

    fn deref(&self) -> &Subject {
        &self.subject
    }
}

/// The usual settings, with a budget of descriptors that other tests do not share. Root searches as
/// any other user does.
fn usual() -> Tuning {
    Tuning { usage: Box::leak(Box::default()), use_open_by_handle: false, ..Tuning::default() }
}

/// Every call finds its file from the root.
fn distrustful() -> Tuning {
    Tuning { trust: Duration::ZERO, ..usual() }
}

/// Nothing expires, however slow the machine.
fn retentive() -> Tuning {
    Tuning {
        trust: FOR_EVER,
        node_idle: FOR_EVER,
        writer_idle: FOR_EVER,
        absence: FOR_EVER,
        ..usual()
    }
}

/// As on an old kernel, or a simple file system.
fn without_features() -> Tuning {
    Tuning {
        use_openat2: false,
        use_kernel_handles: false,
        use_unnamed_files: false,
        ..distrustful()
    }
}

impl Fixture {
    fn new(tuning: Tuning) -> Self {
        Self::within(tempfile::tempdir().unwrap(), LocalConfig::default(), tuning)
    }

    fn within(top: TempDir, config: LocalConfig, tuning: Tuning) -> Self {
        fs::create_dir_all(top.path().join("export")).unwrap();
        fs::create_dir_all(top.path().join("outside")).unwrap();
        let local = LocalStore::open_tuned(&top.path().join("export"), &config, tuning).unwrap();
        fs::create_dir_all(top.path().join("state")).unwrap();
        local.open_state(&top.path().join("state")).unwrap();
        let local = Arc::new(local);
        Self { subject: Subject::new(local.clone()), local, config, top }
    }

    /// Drops the store, runs `meanwhile` on the export's path, and opens it again.
    fn restart(self, meanwhile: impl FnOnce(&Path)) -> Self {
        let Self { subject, local, config, top } = self;
        let tuning = local.tree().tuning;
        let backend = Arc::clone(&local.backend);
        drop((subject, local));
        // A job that is still running would outlive the store, as it cannot outlive a process.
        while Arc::strong_count(&backend) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        drop(backend);
        meanwhile(&top.path().join("export"));
        Self::within(top, config, tuning)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.top.path().join("export").join(relative)
    }

    /// Makes a file, and the directories above it, behind the store's back. Its data is its path.
    fn plant(&self, relative: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), relative).unwrap();
    }

    async fn planted(&self, relative: &str) -> FileId {
        self.plant(relative);
        self.id(relative).await
    }

    fn move_on_disk(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn mode_on_disk(&self, relative: &str) -> u32 {
        fs::symlink_metadata(self.path(relative)).unwrap().mode() & 0o7777
    }

    fn chmod_on_disk(&self, relative: &str, mode: u32) {
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(mode)).unwrap();
    }

    async fn id(&self, relative: &str) -> FileId {
        let mut id = self.root;
        for part in relative.split('/') {
            id = self.local.lookup(&self.caller, id, &name(part)).await.unwrap().id;
        }
        id
    }

    async fn try_stat(&self, id: FileId) -> Result<Attributes> {
        self.local.attributes(&self.caller, id).await
    }

    async fn text(&self, id: FileId) -> String {
        String::from_utf8(self.read(id, 0, 4096).await).unwrap()
    }

    fn search(&self) -> Arc<Search> {
        self.local.backend.searches.of(self.local.tree().root.volume.file_system)
    }

    fn walks(&self) -> u64 {
        self.search().walks.load(SeqCst)
    }

    fn forget_descriptors(&self) {
        self.local.tree().nodes.evict(|_| true);
    }

    /// How many of the process's descriptors are for files inside the export.
    fn open_descriptors(&self) -> usize {
        let export = self.path("").canonicalize().unwrap();
        let links = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let targets = links.filter_map(|link| fs::read_link(link.path()).ok());
        targets.filter(|target| target.starts_with(&export) && *target != export).count()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_local_store_passes_every_case() {
    let dir = tempfile::tempdir().unwrap();
    let report = pacenfs_store::suite::check(LocalStore::open(dir.path()).unwrap()).await;
    assert_eq!(report.skipped, []);
}

fn with_mode(mode: u32) -> SetAttributes {
    SetAttributes::default().with_mode(mode)
}

async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so().await {
        assert!(Instant::now() < deadline, "it never became true that {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Runs the calling test again in a process of its own, and says whether this is that process.
fn has_own_process() -> bool {
    const MARK: &str = "PACENFS_TEST_HAS_OWN_PROCESS";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", std::thread::current().name().unwrap()])
        .env(MARK, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    false
}

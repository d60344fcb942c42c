//! The real `pacenfs` binary, and other programs, as child processes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, getegid, geteuid, kill_process};
use tempfile::TempDir;

use crate::{Client, Transport, wait_until};

/// Whether the tests run as the superuser.
pub fn is_root() -> bool {
    geteuid().is_root()
}

/// The binary that `PACENFS_BIN` names, or else one built now, in the profile and the target
/// directory of the running program.
pub fn binary() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("PACENFS_BIN").map_or_else(build, PathBuf::from));
    &PATH
}

fn build() -> PathBuf {
    // The running program is TARGET/PROFILE/deps/NAME, or under examples/ beside that.
    let this = std::env::current_exe().expect("the path of this program");
    let profile_dir = this.ancestors().nth(2).expect("the profile's directory");
    let profile = profile_dir.file_name().filter(|name| *name != "debug");
    let output = Command::new(env!("CARGO"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--package=pacenfs", "--message-format=json-render-diagnostics"])
        .args([OsStr::new("--profile"), profile.unwrap_or(OsStr::new("dev"))])
        .args([Path::new("--target-dir"), profile_dir.parent().expect("the target directory")])
        .output()
        .expect("run cargo");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary")
}

/// Whom a process runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    /// The user.
    pub uid: u32,
    /// The group.
    pub gid: u32,
}

impl Account {
    /// The account that the tests run as.
    pub fn current() -> Self {
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw() }
    }

    /// The current account, or a made-up one if that is root.
    pub fn ordinary() -> Self {
        if is_root() { Self { uid: 54321, gid: 54321 } } else { Self::current() }
    }

    /// A new directory of this account's, which is removed on drop.
    pub fn temp_dir(self) -> TempDir {
        let dir = tempfile::tempdir().expect("make a temporary directory");
        std::os::unix::fs::chown(&dir, Some(self.uid), Some(self.gid)).expect("chown");
        dir
    }

    /// `pacenfs`, to be run as this account.
    pub fn pacenfs(self) -> Command {
        if self == Self::current() {
            return Command::new(binary());
        }
        // Through a descriptor, since the account may not be able to reach the target directory.
        static OPENED: LazyLock<File> =
            LazyLock::new(|| File::open(binary()).expect("open the binary"));
        let mut command = Command::new(format!("/proc/self/fd/{}", OPENED.as_raw_fd()));
        command.arg0("pacenfs").uid(self.uid).gid(self.gid).current_dir("/");
        command
    }
}

/// A child process with its output in files. It is killed on drop.
pub struct Process {
    child: Child,
    command: Command,
    output: TempDir,
    /// Its account and its `XDG_STATE_HOME`, if [`serve`](Self::serve) started it.
    home: Option<(Account, TempDir)>,
}

impl Process {
    /// Starts any program.
    #[track_caller]
    pub fn spawn(mut command: Command) -> Self {
        let output = tempfile::tempdir().expect("make a temporary directory");
        let create = |name| File::create(output.path().join(name)).expect("create a file");
        command.stdin(Stdio::null()).stdout(create("stdout")).stderr(create("stderr"));
        let child = command.spawn().unwrap_or_else(|error| panic!("run {command:?}: {error}"));
        Self { child, command, output, home: None }
    }

    /// Starts `pacenfs serve ARGS` with a state directory of its own, on a free port unless `args`
    /// has `--listen`, and waits until it listens.
    #[track_caller]
    pub fn serve(account: Account, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let mut args: Vec<_> = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
        if !args.iter().any(|arg| arg == "--listen") {
            args.extend(["--listen".into(), "127.0.0.1:0".into()]);
        }
        let mut process = Self::try_serve(&args, account, account.temp_dir());
        assert!(process.is_running(), "the server exited");
        process
    }

    /// Returns once the server listens or has exited.
    #[track_caller]
    fn try_serve(args: &[OsString], account: Account, state_home: TempDir) -> Self {
        let mut command = account.pacenfs();
        command.arg("serve").args(args).env("XDG_STATE_HOME", state_home.path());
        let mut process = Self::spawn(command);
        process.home = Some((account, state_home));
        wait_until("the server says that it listens", || {
            !process.is_running() || process.stdout().contains('\n')
        });
        process
    }

    /// Kills the server if it still runs, and starts it with the same arguments, state and port.
    #[must_use]
    #[track_caller]
    pub fn restart(mut self) -> Self {
        let mut args: Vec<_> = self.command.get_args().skip(1).map(OsStr::to_owned).collect();
        let flag = args.iter().position(|arg| arg == "--listen").expect("a server");
        args[flag + 1] = self.addr().to_string().into();
        self.kill();
        // Another test's socket may have been given the port meanwhile.
        wait_until("the server has its port back", || {
            let (account, state_home) = self.home.take().expect("a server");
            self = Self::try_serve(&args, account, state_home);
            self.is_running() || !self.stderr().contains("in use")
        });
        assert!(self.is_running(), "the server exited");
        self
    }

    /// The address in the server's first line.
    #[track_caller]
    pub fn addr(&self) -> SocketAddr {
        let stdout = self.stdout();
        let words = stdout.lines().next().unwrap_or_default().split(' ');
        words.rev().find_map(|word| word.parse().ok()).expect("the first line has an address")
    }

    /// A new client of the server.
    #[track_caller]
    pub fn client(&self, transport: Transport) -> Client {
        Client::connect(self.addr(), transport)
    }

    /// The directory that the server was given as `XDG_STATE_HOME`.
    pub fn state_home(&self) -> &Path {
        self.home.as_ref().expect("a server").1.path()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("ask after a child").is_none()
    }

    /// Sends it a signal.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        assert!(self.is_running(), "the process has exited");
        kill_process(Pid::from_child(&self.child), signal).expect("send a signal");
    }

    /// Waits until it exits.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process exits", || !self.is_running());
        self.child.wait().expect("wait for a child")
    }

    /// Ends it with SIGKILL, if it still runs.
    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("kill a child");
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        self.read_output("stdout")
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        self.read_output("stderr")
    }

    fn read_output(&self, name: &str) -> String {
        let bytes = fs::read(self.output.path().join(name)).expect("read a child's output");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{:?} said:\n{}{}", self.command, self.stdout(), self.stderr());
        }
    }
}

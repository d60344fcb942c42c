//! A shell that mounts and unmounts one mount point when it is told to.
//!
//! It lasts as long as the mount, since by the end `sudo` may have forgotten the password, and there
//! may be no terminal to ask on. If this process is killed, it ends and leaves the mount to be revived.

use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::options::{ClientSystem, MountOptions};

/// Its arguments are the options, the source, the mount point, and the flag that detaches.
const SCRIPT: &str = r#"trap '' HUP INT QUIT TERM
echo "pacenfs-status 0"
while read -r step; do
    case $step in
    mount) mount -t nfs -o "$1" "$2" "$3" ;;
    unmount) umount "$3" ;;
    detach) umount "$4" "$3" ;;
    *) exit ;;
    esac </dev/null 2>&1
    printf '\npacenfs-status %s\n' $?
done"#;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Mount,
    Unmount,
    /// Takes it off its mount point even if it is in use.
    Detach,
}

pub(super) struct Shell {
    child: Child,
    output: BufReader<PipeReader>,
}

impl Shell {
    /// Each error is a cause to show to the user.
    pub fn start(options: &MountOptions, point: &Path) -> Result<Self, String> {
        let uses_sudo = options.uses_sudo();
        let spawn = || -> io::Result<_> {
            let (output, input) = io::pipe()?;
            let mut command = Command::new(if uses_sudo { "sudo" } else { "/bin/sh" });
            command.args(uses_sudo.then_some("/bin/sh")).args(["-c", SCRIPT, "pacenfs-mount"]);
            command.args([options.to_string(), options.source()]).arg(point);
            command.arg(if ClientSystem::THIS == ClientSystem::Linux { "-l" } else { "-f" });
            command.current_dir("/").stdin(Stdio::piped()).stdout(input.try_clone()?).stderr(input);
            Ok(Self { child: command.spawn()?, output: BufReader::new(output) })
        };
        let mut shell = spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound if uses_sudo => {
                "that needs root, and sudo is not installed; run this as root".into()
            }
            _ => format!("cannot run a shell: {error}"),
        })?;
        match shell.answer() {
            Err(said) if uses_sudo => Err(format!("that needs root, and sudo failed: {said}")),
            started => started.map(|()| shell),
        }
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// The error is what the command said.
    pub fn run(&mut self, step: Step) -> Result<(), String> {
        self.tell(match step {
            Step::Mount => "mount\n",
            Step::Unmount => "unmount\n",
            Step::Detach => "detach\n",
        });
        self.answer()
    }

    /// If it has ended, its answer says so.
    fn tell(&mut self, line: &str) {
        self.child.stdin.as_mut().map(|input| input.write_all(line.as_bytes()));
    }

    fn answer(&mut self) -> Result<(), String> {
        let (mut said, mut status) = (Vec::new(), None);
        for line in (&mut self.output).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            status = line.trim().strip_prefix("pacenfs-status ").map(String::from);
            if status.is_some() {
                break;
            }
            said.extend(line.split_whitespace().map(String::from));
        }
        match status.as_deref() {
            Some("0") => Ok(()),
            _ if !said.is_empty() => Err(said.join(" ").trim_end_matches('.').into()),
            Some(status) => Err(format!("the command exited with {status}")),
            None => Err("it ended without a word".into()),
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // Closing its input would not do while a child that is starting has a copy.
        self.tell("exit\n");
        self.child.wait().ok();
    }
}

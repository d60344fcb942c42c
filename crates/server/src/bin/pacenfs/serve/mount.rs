//! `pacenfs mount`: a server that mounts its one export on this machine, and unmounts it at the end.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pacenfs::{Error, Mount, MountOptions, MountPoint, Server};

use super::state_dir;
use super::stores::Opened;
use crate::config::{Config, Hosts, Origin, resolve_existing};
use crate::failure::Failure;

/// How often the server looks whether the last user of a detached mount has gone.
const DRAIN_PERIOD: Duration = Duration::from_millis(50);
/// How long a mount has to answer before it is taken to hang, however short `stop_timeout` is.
const MIN_PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) const EXAMPLES: &str = "\
Examples:
  pacenfs mount ~/share ~/view --read-only
  pacenfs mount --memory ~/scratch
  pacenfs mount s3://bucket/prefix ~/bucket

It runs until Ctrl-C, and then unmounts. On Linux it uses sudo unless it runs as root.";

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
#[command(override_usage = "pacenfs mount [OPTIONS] <DIR|--memory> <MOUNTPOINT>")]
#[command(mut_arg("config", |it| it.hide(true)), mut_arg("landlock", |it| it.hide(true)))]
#[command(mut_arg("listen", |it| it.help("Where to listen [default: a free port of loopback]")))]
pub(crate) struct MountArgs {
    #[command(flatten)]
    serve: super::Args,

    /// The directory to mount it on
    #[arg(help_heading = None::<&str>)]
    mountpoint: PathBuf,
}

pub(crate) fn run(MountArgs { mut serve, mountpoint }: MountArgs) -> Result<(), Failure> {
    let point = MountPoint::look_at(mountpoint)?;
    // Before the source is looked at, since that would hang inside a mount that has no server.
    if let Some(dir) = serve.dir.as_ref().and_then(|dir| std::path::absolute(dir).ok())
        && dir.starts_with(point.path())
        && dir.components().all(|part| part != std::path::Component::ParentDir)
    {
        return Err(covers("the source", &dir, &point));
    }
    if matches!(serve.origin()?, Origin::File(_)) {
        return Err(Failure::usage(
            "mount takes a directory, a bucket or --memory; serve takes a file",
        ));
    }
    let left_behind = point.server().filter(|server| server.ip().is_loopback());
    serve.overrides.for_local_mount(left_behind.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()));
    super::serve(serve, Some(Mounting { point, mount: None }))
}

fn covers(what: &str, path: &Path, point: &MountPoint) -> Failure {
    let point = point.path();
    Failure::usage(format!(
        "a mount on {point:?} would cover {what} {path:?}; choose another place"
    ))
}

/// Serving does not depend on anyone reading this.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub(super) struct Mounting {
    point: MountPoint,
    mount: Option<Mount>,
}

impl Mounting {
    /// Refuses what cannot work, before a bucket is taken or a password is asked for.
    pub fn check(&self, config: &Config) -> Result<(), Failure> {
        let (point, export) = (self.point.path(), &config.exports[0]);
        if config.settings.landlock {
            return Err(Failure::usage("--landlock forbids mounting; use it with serve"));
        }
        if let Some(dir) = export.directory().map(resolve_existing) {
            if dir.starts_with(point) {
                return Err(covers("the source", &dir, &self.point));
            } else if point.starts_with(&dir) {
                let remedy = "choose a mount point outside it";
                return Err(Failure::usage(format!(
                    "{point:?} is inside the source {dir:?}; {remedy}"
                )));
            }
        }
        let state = state_dir::root(config.settings.state_dir.as_deref());
        if let Some(state) = state.ok().filter(|state| resolve_existing(state).starts_with(point)) {
            return Err(covers("the state directory", &state, &self.point));
        }
        let Some(mounted) = self.point.source() else { return Ok(()) };
        let is_served = self.point.server().is_some_and(|server| {
            TcpListener::bind(server).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        });
        let remedy = if mounted != MountOptions::new(config.address(), export.name()).source() {
            "unmount that first"
        } else if is_served {
            "its port is taken, so its server may still run"
        } else if config.address().port() == 0 {
            "to revive it give its --port, or else unmount it"
        } else {
            return Ok(());
        };
        let cause = format!("it is busy: {mounted} is mounted there; {remedy}");
        Err(Failure::new(format!("cannot mount on {point:?}: {cause}")))
    }

    /// A standby's server can start more than once, but it mounts only the first time.
    pub async fn attach(
        &mut self,
        server: &Server,
        config: &Config,
        opened: &[Opened],
    ) -> Result<(), Failure> {
        if self.mount.is_some() {
            return Ok(());
        }
        let (export, address, point) =
            (config.exports[0].name(), server.local_addr(), self.point.path());
        // Every account on this machine can reach a mount. With `--allow`, it is meant to be shared.
        if config.rules().all(|rule| rule.hosts == Hosts::Local) {
            for each in opened {
                let made = each.make_memory_private().await;
                made.map_err(|error| Failure::new(format!("cannot mount on {point:?}: {error}")))?;
            }
        }
        let read_only = config.rules().all(|rule| rule.options.read_only);
        let options = MountOptions::new(address, &export).read_only(read_only);
        if options.uses_sudo() {
            let _ = writeln!(
                io::stderr(),
                "Linux lets only root mount, so that step runs through sudo."
            );
        }
        let mount = self.mount.insert(options.mount(point).await?);
        let done = if mount.was_revived() { "Revived the mount of" } else { "Mounted" };
        say(&format!("{done} {} on {}, served on {address}", export.display(), point.display()));
        if self.point.source().is_some() && !mount.was_revived() {
            say("The mount that was left there could not be revived, and has been replaced.");
        }
        say("Ctrl-C unmounts it.");
        Ok(())
    }

    /// Waits until someone else has unmounted it.
    pub async fn gone(&self) {
        match &self.mount {
            Some(mount) => mount.gone().await,
            None => std::future::pending().await,
        }
    }

    /// Serves those who still use it for half of the time that a stop may take.
    pub async fn detach(self, server: Option<&Server>, config: &Config) -> Result<(), Failure> {
        // Without a server, `umount` would wait for one. Dropping the mount only detaches it.
        let (Some(mount), Some(server)) = (self.mount, server) else { return Ok(()) };
        // The kernel keeps its connection while anything uses the mount, but not through five idle
        // minutes. This call brings it back.
        let (point, probed) = (self.point.path(), self.point.path().to_owned());
        let probe = tokio::task::spawn_blocking(move || rustix::fs::statvfs(probed));
        let patience = (config.settings.stop_timeout / 4).max(MIN_PROBE_TIMEOUT);
        let is_busy = if tokio::time::timeout(patience, probe).await.is_err() {
            // A plain `umount` would hang as well.
            tracing::warn!("{point:?} does not answer; detaching it");
            drop(mount);
            true
        } else {
            match mount.unmount().await {
                Err(busy @ Error::Detached { .. }) => {
                    tracing::warn!("{busy}; serving the programs that use it until they let go");
                    true
                }
                unmounted => unmounted.map(|()| false)?,
            }
        };
        // A container or a lazy unmount may still use it. Other clients' connections would hide that.
        let is_waited_for = is_busy || config.rules().all(|rule| rule.hosts == Hosts::Local);
        let drained = async {
            while is_waited_for && server.stats().pacing.connections > 0 {
                tokio::time::sleep(DRAIN_PERIOD).await;
            }
        };
        tokio::time::timeout(config.settings.stop_timeout / 2, drained).await.map_err(|_| {
            let effect = "programs that have files open there now hang until they are killed";
            Failure::new(format!("{point:?} was still busy when it was unmounted; {effect}"))
        })?;
        say(&format!("Unmounted {}", point.display()));
        Ok(())
    }
}

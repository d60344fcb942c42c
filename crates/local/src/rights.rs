//! What a caller may do with a file. The file system decides, asked by a thread that is the caller
//! for that moment.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use pacenfs_os::fs::{Access, Right};
use pacenfs_store::{Attributes, Caller, Error, FileKind, Permissions, Result};
use rustix::fs::FileType;

use super::abandoned::Topic;
use super::access_cache::{Answer, Version};
use super::acl;
use super::backend::Backend;
use super::clock::{Moment, has_settled};
use super::node::Node;
use super::query::describe;
use super::store::LocalStore;
use super::writers::Writer;

/// Spares a busy file a system call for each ACCESS, and is shorter than a remount takes.
const WRITABLE_FOR: Duration = Duration::from_millis(10);

impl LocalStore {
    /// A file that no one may change can count as writable: the change then fails with the reason.
    pub(super) async fn permissions_on(
        &self,
        caller: &Caller,
        file: &Attributes,
    ) -> Result<Permissions> {
        if file.kind == FileKind::Symlink || controls(caller, file) {
            return Ok(caller.permissions_by_mode(file));
        }
        self.judge(&self.node(file.id).await?, caller, file).await
    }

    pub(super) async fn access_limit_on(
        &self,
        caller: &Caller,
        file: &Attributes,
    ) -> Result<Permissions> {
        let mut may = Permissions::from_bits(0o7);
        if !matches!(file.kind, FileKind::Regular | FileKind::Directory) {
            return Ok(may);
        }
        let node = self.node(file.id).await?;
        // On a local file system the mode says it all for these two.
        let is_root = self.backend.acting.only_user().is_none();
        if is_root && controls(caller, file) && !node.volume.is_local() {
            may = self.judge(&node, caller, file).await?;
        }
        may.write = may.write && !self.with_node(node, |_, node| is_frozen(node)).await?;
        Ok(may)
    }

    async fn judge(
        &self,
        node: &Arc<Node>,
        caller: &Caller,
        file: &Attributes,
    ) -> Result<Permissions> {
        // Where asking takes a thread, those who read a file that is being written are spared too.
        let is_writing = |writer: Arc<Writer>| !writer.is_parked && writer.was_opened_by(caller);
        let ignores_writes = !node.volume.is_local()
            || file.kind == FileKind::Regular
                && self.tree().writers.peek(node.id).is_some_and(is_writing);
        let version = node.access.version(file, ignores_writes);
        if let Some(may) = node.access.get(caller, version) {
            return Ok(may);
        }
        if node.volume.is_local() {
            return self.backend.judge(node, caller, file, version);
        }
        let (backend, node) = (Arc::clone(&self.backend), Arc::clone(node));
        let (caller, file) = (caller.clone(), *file);
        Box::pin(self.read_off_thread(Topic::of(file.id), move |_| {
            backend.judge(&node, &caller, &file, version)
        }))
        .await
    }
}

impl Backend {
    fn judge(
        &self,
        node: &Node,
        caller: &Caller,
        shown: &Attributes,
        version: Version,
    ) -> Result<Permissions> {
        let until = self.tree.trust_from_now();
        let will_keep = version.changed.is_none_or(|it| has_settled((it.seconds, it.nanoseconds)));
        let by_list = |file| acl::permissions(&node.fd, caller, file);
        let real = describe(node.id, &self.tree.status(&node.fd)?);
        let may = match self.ask(node, caller, &real) {
            Err(Error::Unsupported) => by_list(shown)?,
            asked if (real.mode, real.uid, real.gid) == (shown.mode, shown.uid, shown.gid) => {
                asked?
            }
            // A wrapper shows another mode or owner. What that adds or takes away counts too.
            asked => {
                let (asked, real, shown) = (asked?, by_list(&real)?, by_list(shown)?);
                let pick = |asked: bool, real: bool, shown: bool| shown && (asked || !real);
                Permissions {
                    read: pick(asked.read, real.read, shown.read),
                    write: pick(asked.write, real.write, shown.write),
                    execute: pick(asked.execute, real.execute, shown.execute),
                }
            }
        };
        if will_keep {
            node.access.insert(Answer { caller: caller.clone(), version, until, may });
        }
        Ok(may)
    }

    /// Fails with `Unsupported` if no thread can become `caller`, or the system cannot be asked.
    fn ask(&self, node: &Node, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        if self.acting.only_user().is_some_and(|user| user != caller) {
            return Err(Error::Unsupported);
        }
        let (fd, can_run) = (&node.fd, file.is_dir() || file.mode & 0o111 != 0);
        let ask = || -> Result<Permissions> {
            let mut may = Permissions {
                read: is_granted(fd.check(Right::READ_OK))?,
                write: is_granted(fd.check(Right::WRITE_OK))?,
                execute: can_run && is_granted(fd.check(Right::EXEC_OK))?,
            };
            // A FUSE daemon may allow whatever it is asked, and decide when the file is opened.
            let can_open = file.is_dir() || file.kind == FileKind::Regular;
            if may.read && can_open && !node.volume.is_local() && !opens(node)? {
                may.read = false;
                may.execute &= file.is_dir() && caller.permissions_by_mode(file).execute;
            }
            Ok(may)
        };
        let identity = self.acting.identity_for(caller);
        let asked = identity.and_then(|identity| self.acting.as_user(identity.as_ref(), ask));
        let mut may = asked.map_err(|_| Error::Unsupported)??;
        let by_list = || acl::permissions(fd, caller, file);
        if !may.write && file.mode & 0o022 != 0 && is_frozen(node)? {
            may.write = by_list()?.write;
        }
        // That option is about this machine's programs, and a client has its own.
        if !may.execute && can_run && !file.is_dir() && fd.is_on_noexec_mount()? {
            may.execute = by_list()?.execute && (may.read || node.volume.is_local());
        }
        Ok(may)
    }
}

fn controls(caller: &Caller, file: &Attributes) -> bool {
    caller.is_root() || caller.uid == file.uid
}

/// Whether this thread can open `node` for reading. The descriptor is kept, since the file system
/// may refuse the server what it allows the caller.
fn opens(node: &Node) -> Result<bool> {
    is_granted(node.fd.open(Access::Read).map(|opened| {
        if node.kind == FileType::RegularFile {
            node.reader.get_or_init(|| opened);
        }
    }))
}

/// Whether no one may write to `node`, whatever their rights. An append-only directory takes new
/// names, but a client cannot append to a file.
fn is_frozen(node: &Node) -> Result<bool> {
    let (now, is_file) = (Moment::now(), node.kind == FileType::RegularFile);
    if now >= node.writable_until.get() {
        match node.fd.check(Right::WRITE_OK).map_err(Error::from) {
            Err(Error::ReadOnly) => return Ok(true),
            Err(Error::NotPermitted) => return Ok(node.fd.is_protected()?),
            _ => node.writable_until.advance(now.plus(WRITABLE_FOR)),
        }
    }
    Ok(is_file && node.is_protected()?)
}

fn is_granted(checked: io::Result<()>) -> Result<bool> {
    match checked.map_err(Error::from) {
        Ok(()) => Ok(true),
        Err(Error::AccessDenied | Error::NotPermitted | Error::ReadOnly) => Ok(false),
        // No name was looked up, so it is the file that has gone.
        Err(Error::NotFound) => Err(Error::Stale),
        Err(error) => Err(error),
    }
}

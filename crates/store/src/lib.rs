//! The [`Store`] trait of pacenfs, and a store in memory. Use it as `pacenfs::store`.

mod acl;
mod attributes;
mod by_path;
mod caller;
mod change;
mod convert;
mod error;
mod file_acls;
mod filter;
mod locks;
mod memory;
mod name;
#[cfg(feature = "nfsserve")]
mod nfsserve;
mod no_commit;
mod notices;
mod paths;
mod posix;
mod quota;
mod recall;
#[doc(hidden)]
pub mod spare;
#[cfg(any(test, feature = "suite"))]
pub mod suite;
mod types;
mod view;
mod wrapper;

use std::any::Any;
use std::io;
use std::path::Path;

pub use acl::{Acl, AclKind, AclTag};
pub use async_trait::async_trait;
pub use attributes::{Attributes, Device, FileId, FileKind, SetAttributes, SetTime, Timestamp};
pub use by_path::{ByPath, PathStore};
pub use bytes::Bytes;
pub use caller::{Caller, Permissions};
pub use change::{Change, Changed, PendingChange};
pub use error::{Error, Result};
#[doc(hidden)]
pub use file_acls::FileAcls;
pub use filter::Filter;
pub use locks::{FileLocks, LockKind};
pub use memory::MemoryStore;
pub use name::Name;
#[doc(hidden)]
pub use no_commit::checked_commit;
pub use notices::{CommitReason, Idle};
pub use paths::WithPaths;
pub use quota::{Quota, QuotaOwner, QuotaUsage};
#[doc(hidden)]
pub use recall::Witness;
pub use recall::{CallId, Recalled};
pub use types::{
    ByteRange, Capabilities, Cookie, DirEntry, DirPage, Listing, NewFile, Space, Stability, Written,
};
#[doc(hidden)]
pub use view::View;
pub use wrapper::Wrapper;

#[cfg(feature = "nfsserve")]
pub use self::nfsserve::NfsServeStore;

/// A tree of files. Six methods make a read-only store, with [`capabilities`](Self::capabilities)
/// that [say so](Capabilities::read_only()). If you know your files by path, [`PathStore`] is less work.
///
/// A writable store adds [`create`](Self::create), [`write`](Self::write),
/// [`set_attributes`](Self::set_attributes), [`remove`](Self::remove),
/// [`remove_dir`](Self::remove_dir), [`rename`](Self::rename) and [`space`](Self::space). Under
/// [`#[async_trait]`](macro@async_trait), each method that returns a `Future` is written `async fn`.
///
/// The server checks export rules, names, file kinds and permissions before it calls a store, and
/// builds what the protocol adds (weak cache consistency, create modes, `.` and `..`) on top. A
/// store uses the [`Caller`] for ownership, quotas and auditing.
///
/// These stay with the store:
///
/// - An id that it does not have, with that volume and generation, gets [`Error::Stale`].
/// - A `dir` of another kind gets [`Error::NotDirectory`].
/// - It sets the times. Every change moves [`Attributes::changed`], and one of a file's data or a
///   directory's entries moves [`Attributes::modified`] too.
///
/// Calls run concurrently, and are first polled on the task that read them from the network. So a
/// method should answer at once when it can, and must never block its thread. The calls of one
/// connection share that task, so spawn what takes much computing. A call runs to its end even if
/// its client goes away. If it panics, that call fails and the server goes on.
///
/// An [`io::Error`] becomes the nearest [`Error`] through `?`.
///
/// A change need not be durable when its method returns: the server follows it with
/// [`commit`](Self::commit) before it tells a client so.
#[async_trait]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a store",
    note = "implement `Store` for it, under `#[async_trait]`",
    note = "a `PathStore` becomes a store through `ByPath::new`"
)]
#[allow(unused_variables, reason = "the defaults show implementers the parameters' names")]
pub trait Store: Send + Sync + 'static {
    /// The top directory.
    fn root(&self) -> FileId;

    /// What this store can do. Asked once. The default is writable, so a store that takes no change
    /// must answer [`Capabilities::read_only()`].
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Whether clients are offered [`acl`](Self::acl) and [`set_acl`](Self::set_acl). A
    /// [`Wrapper`] must say so itself.
    fn has_acls(&self) -> bool {
        false
    }

    /// The `LocalStore` whose ids this one uses, as a [`Wrapper`] of one does. The server asks
    /// it which mounts a file lies behind, to hide them and to find
    /// exports inside this one. A wrapper that makes ids of its own must answer `None`.
    fn as_local(&self) -> Option<&dyn Any> {
        None
    }

    /// Offers the export's state directory, before the store is served.
    /// A store may keep files of its own there, and may block to read them. An error refuses the
    /// export. If the directory is removed under the running server, it is made and offered again.
    /// It is never offered while another server has it.
    fn open_state(&self, dir: &Path) -> io::Result<()> {
        Ok(())
    }

    #[doc(hidden)]
    fn view(&self) -> view::View {
        view::View::of(self)
    }

    /// A file's current attributes, or [`Error::Stale`] if it is gone.
    async fn attributes(&self, caller: &Caller, id: FileId) -> Result<Attributes>;

    /// The file that has `name` in `dir`, or [`Error::NotFound`]. A symbolic link is never followed.
    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<Attributes>;

    /// The directory that holds `dir`. It is not asked of the root.
    ///
    /// A store that cannot know answers [`Error::Unsupported`]. A lookup of `..` then fails, which
    /// the Linux client does not send.
    async fn parent(&self, caller: &Caller, dir: FileId) -> Result<FileId>;

    /// The next entries of `dir`, without `.` and `..`: at least one, unless the page is the last.
    ///
    /// An entry that is in the directory throughout a listing must come exactly once, whatever else
    /// is added or removed between pages, the entry that gave the cookie included.
    async fn read_dir(&self, caller: &Caller, dir: FileId, listing: Listing) -> Result<DirPage>;

    /// Up to `count` bytes of a regular file. No bytes means the end of the file. The server reads
    /// no further than [`Attributes::size`].
    async fn read(&self, caller: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes>;

    /// The target of a symbolic link.
    async fn read_link(&self, caller: &Caller, id: FileId) -> Result<Vec<u8>> {
        Err(Error::Unsupported)
    }

    /// What `caller`, who is neither root nor the owner, may do with `file`. The default reads the
    /// mode; a store with access control lists applies them here.
    async fn permissions(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        Ok(caller.permissions_by_mode(file))
    }

    /// The most that ACCESS may promise `caller`, even root or the owner: no writing, say, to an
    /// immutable file. The store's other methods must enforce it. The default is no limit.
    async fn access_limit(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        Ok(Permissions::from_bits(0o7))
    }

    /// One of a file's access control lists. The access list is `None` if the mode says it all, and
    /// only a directory is asked for a default list.
    async fn acl(&self, caller: &Caller, id: FileId, kind: AclKind) -> Result<Option<Acl>> {
        Ok(None)
    }

    /// Replaces or removes one of a file's lists. It is not asked of a symbolic link.
    ///
    /// A new access list sets the nine permission bits to its [`mode`](Acl::mode), and a later
    /// change of mode [changes the list](Acl::with_mode). [`permissions`](Self::permissions) must
    /// [apply](Acl::permissions) it from now on.
    ///
    /// A file that is made in a directory with a default list gets only the permission bits that
    /// the list's mode has too, and that list as its access list. A new directory also gets it as
    /// its default list.
    async fn set_acl(
        &self,
        caller: &Caller,
        id: FileId,
        kind: AclKind,
        acl: Option<&Acl>,
    ) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// The size and use of the file system that holds `id`. The default is all zeros, which does
    /// only for a read-only store: programs that look before they write find it full.
    async fn space(&self, caller: &Caller, id: FileId) -> Result<Space> {
        Ok(Space::default())
    }

    /// The quota of `owner` on the file system that holds `id`, if it has one. The server asks only
    /// for the caller's own, for that of one of its groups, or on behalf of root.
    async fn quota(&self, caller: &Caller, id: FileId, owner: QuotaOwner) -> Result<Option<Quota>> {
        Ok(None)
    }

    /// Applies `change`. A new size also sets the modification time, unless `change` has one. On a
    /// symbolic link it changes the link itself, and the mode may be ignored.
    async fn set_attributes(
        &self,
        caller: &Caller,
        id: FileId,
        change: &SetAttributes,
    ) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// Writes the pieces of `data` one after another from `offset`, leaving a hole if that is past
    /// the end. The write is short only if space ran out on the way, and an empty one leaves the size.
    ///
    /// As in `write(2)`, a caller other than root clears set-user-id, and set-group-id if the group
    /// may execute the file.
    ///
    /// A store may reach less than the `stability` asked for; the server then commits.
    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        Err(Error::ReadOnly)
    }

    /// Makes durable what was written to `range` before this call, with the size needed to read it.
    ///
    /// [`ByteRange::ALL`] is allowed on every kind of file, and covers all its attributes. On a
    /// directory it covers the entries, with the new symbolic links and special files among them.
    ///
    /// [`CommitReason::current`] says why it is called: each new file is committed while it is
    /// still empty, for example.
    ///
    /// [`Error::TryLater`] must mean that nothing is lost. If a change or a stable write waits for
    /// the commit, the server holds that reply and calls again.
    ///
    /// The default is for a store whose every change is durable once it is made, and which reports
    /// each write as [`Stability::File`]. It does nothing. If the server needs it for a write that
    /// was reported as less, it fails with [`Error::Io`].
    async fn commit(&self, caller: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        no_commit::default_commit(std::any::type_name::<Self>())
    }

    /// Makes a new file, or fails with [`Error::Exists`]. A kind that the store lacks gets
    /// [`Error::Unsupported`]. `initial` always has a mode, and may have a size. Its times must be
    /// kept exactly, since a resent exclusive create is recognised by them.
    ///
    /// The file belongs to the caller unless `initial` says otherwise. If `dir` is set-group-id, the
    /// file gets its group, and a new directory that bit too. No umask applies.
    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        Err(Error::ReadOnly)
    }

    /// Removes a name of anything but a directory, which gets [`Error::IsDirectory`].
    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// Removes an empty directory, or fails with [`Error::NotEmpty`] or [`Error::NotDirectory`].
    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// Moves a name atomically, with the rules and errors of `rename(2)`. The file keeps its id.
    ///
    /// A file that has the new name is replaced, under the conditions of [`remove`](Self::remove)
    /// or, if a directory is moved, of [`remove_dir`](Self::remove_dir). If both names are of one
    /// file, nothing happens. Moving a directory below itself is [`Error::Invalid`].
    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// Gives `id`, which is not a directory, one more name.
    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// A shortcut for a store that can make `change`, [`commit`](Self::commit) it and read the
    /// attributes in one step. With the default, `None`, the server calls those methods in turn.
    ///
    /// The server offers only a change that could share its commit with no other, and may drop the
    /// future unpolled. A [`Wrapper`] never passes this on, so the methods that it overrides see
    /// every change.
    fn change_durably<'a>(
        &'a self,
        caller: &'a Caller,
        change: Change<'a>,
    ) -> Option<PendingChange<'a>> {
        None
    }

    /// For a store that sets [`Capabilities::remembers_calls`]: whether it has made the change that
    /// `call` asked for. The server asks before each change, and answers a resend from this.
    ///
    /// [`set_attributes`](Self::set_attributes), [`create`](Self::create), [`remove`](Self::remove),
    /// [`remove_dir`](Self::remove_dir), [`rename`](Self::rename), [`link`](Self::link),
    /// [`set_acl`](Self::set_acl) and [`change_durably`](Self::change_durably) find the id in
    /// [`Caller::call`]. If they succeed, they must record it in the same atomic step as the change,
    /// so that a crash keeps both or neither. Keep it for six minutes of serving.
    async fn recall(&self, caller: &Caller, call: CallId) -> Result<Option<Recalled>> {
        Ok(None)
    }

    /// Has [`recall`](Self::recall) answer for `to` what it did for `from`, and nothing for `from`,
    /// in one atomic and durable step. If `from` is unknown, nothing changes.
    ///
    /// The server asks when a client resends a call from a new port, as behind NAT. With the default,
    /// which does nothing, such a call runs again.
    async fn move_call(&self, caller: &Caller, from: CallId, to: CallId) -> Result<()> {
        Ok(())
    }

    /// For a store that another machine can take over: what [`keep_lock_holders`](Self::keep_lock_holders)
    /// was last given for `export`, or no bytes. It must return at once.
    ///
    /// With the default, `None`, the server lists the clients that hold locks in its state directory.
    fn lock_holders(&self, export: u64) -> Option<Bytes> {
        None
    }

    /// Durably replaces the list of clients that hold locks through the export whose handles have
    /// the id `export`. The next server lets them reclaim their locks.
    async fn keep_lock_holders(&self, export: u64, list: Bytes) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// For a store that another machine can take over: whether this one has stopped for good, and
    /// tells every call to try later. It must return at once.
    ///
    /// The server then sends no reply to a change that fails, since it may have been made. The
    /// client sends it again, and the successor can [`recall`](Self::recall) it.
    fn has_ended(&self) -> bool {
        false
    }

    /// For a store whose files others use too: a new owner of locks on `id`, through which the
    /// server takes every lock that a client has there, none of them above `strongest`.
    ///
    /// With the default, `None`, locks exclude only the clients of this server.
    async fn open_locks(
        &self,
        id: FileId,
        strongest: LockKind,
    ) -> Result<Option<Box<dyn FileLocks>>> {
        Ok(None)
    }

    /// A hint that `range` will be read soon. It must return at once.
    fn read_ahead(&self, id: FileId, range: ByteRange) {}

    /// A hint to start writing `range` out, so that a later commit has little left to do. It
    /// promises nothing, and must return at once.
    fn write_behind(&self, id: FileId, range: ByteRange) {}

    /// Stands in for `close`, which NFS lacks: a regular file that was created, read, written or
    /// resized has been left alone for [`Capabilities::idle_after`]. Only a store that sets that is told.
    ///
    /// A client may still have the file open. Its calls can resume at any time, even during the
    /// notice, and another notice then follows this one. A [`commit`](Self::commit) may come later,
    /// and the file may have been removed.
    ///
    /// Notices come early at shutdown, which waits for them, and when
    /// more than 4,096 files are in use.
    async fn idle(&self, id: FileId) {}

    /// The same notice as [`idle`](Self::idle), for work that can fail, such as an upload. The
    /// server calls both.
    ///
    /// After any error but [`Error::Stale`] it is called again, in 1 s at first and at last once a
    /// minute. A shutdown, or the removal of the export, tries once more and reports the error.
    async fn try_idle(&self, id: FileId, notice: Idle) -> Result<()> {
        Ok(())
    }
}

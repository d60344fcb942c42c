//! Stores that know their files by path.

mod adapter;
mod claims;
mod log;
mod table;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use self::adapter::ByPath;
use crate::{
    Attributes, Bytes, Capabilities, Error, Idle, Name, NewFile, Result, SetAttributes, Space,
    Stability, async_trait, no_commit,
};

/// A tree of files that are known by their paths. [`ByPath`] makes a [`Store`](crate::Store) of it.
/// Three methods make a read-only tree.
///
/// A path is relative, such as `a/b`, and the root's is empty. It has no `.` or `..`, and leads
/// through no symbolic link that [`stat`](Self::stat) has shown. While a path is being made, moved
/// or removed, no other call runs on it or below it. Other calls run concurrently, and must not block.
#[async_trait]
#[allow(unused_variables, reason = "the defaults show implementers the parameters' names")]
pub trait PathStore: Send + Sync + 'static {
    /// The default is read-only. A writable tree starts from [`Capabilities::default`].
    fn capabilities(&self) -> Capabilities {
        Capabilities::read_only()
    }

    /// What is at `path`, or [`Error::NotFound`]. Start from [`Attributes::of_kind`]: the id does
    /// not matter. Clients keep what they have read or listed until `changed` or `modified` moves.
    async fn stat(&self, path: &Path) -> Result<Attributes>;

    /// All the names in a directory, in any order.
    async fn list(&self, dir: &Path) -> Result<Vec<Name>>;

    /// Up to `count` bytes of a regular file. No bytes means the end of the file.
    async fn read(&self, path: &Path, offset: u64, count: u32) -> Result<Bytes>;

    /// The target of a symbolic link.
    async fn read_link(&self, path: &Path) -> Result<Vec<u8>> {
        Err(Error::Unsupported)
    }

    /// The size and use of the whole. The default is all zeros, which does only if it is read-only.
    async fn space(&self) -> Result<Space> {
        Ok(Space::default())
    }

    /// Makes a file where there is none. `initial` has a mode, an owner and a group. Its times, if
    /// any, must be kept exactly.
    async fn create(&self, path: &Path, file: NewFile<'_>, initial: &SetAttributes) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// Writes all of `data`, and says how durable it is.
    async fn write(&self, path: &Path, offset: u64, data: Bytes) -> Result<Stability> {
        Err(Error::ReadOnly)
    }

    /// As [`Store::set_attributes`](crate::Store::set_attributes).
    async fn set_attributes(&self, path: &Path, change: &SetAttributes) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// Removes a file, or a directory that has been found empty.
    async fn remove(&self, path: &Path) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// Moves a file or a whole directory, in place of whatever is at `to`. The move has been
    /// checked against the rules of `rename(2)`.
    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// As [`Store::commit`](crate::Store::commit), for the whole file or directory. The default
    /// does only if each change is durable at once, and each write says [`Stability::File`].
    async fn commit(&self, path: &Path) -> Result<()> {
        no_commit::default_commit(std::any::type_name::<Self>())
    }

    /// As [`Store::try_idle`](crate::Store::try_idle). A move or removal of the file waits for it.
    /// Listings of its directory wait behind that, and other changes there behind those.
    /// [`Error::NotFound`] says that the file has gone, and is not tried again.
    async fn idle(&self, path: &Path, notice: Idle) -> Result<()> {
        Ok(())
    }
}

//! In POSIX no process shares another's descriptors.

use std::io;

pub fn run<T>(_: impl FnOnce() -> T) -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Only Linux has them.
pub enum UserNamespace {}

impl UserNamespace {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn run<T>(&self, _: impl FnOnce() -> T) -> io::Result<T> {
        match *self {}
    }
}

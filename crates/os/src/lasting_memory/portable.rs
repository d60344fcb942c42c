//! macOS allows so few segments that a server should take none.

use std::io;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub enum Segment {}

impl Segment {
    pub fn find(_name: u32) -> Option<Self> {
        None
    }

    pub fn make(_name: u32) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn is_removed(&self) -> bool {
        match *self {}
    }

    pub fn remove(&self) {
        match *self {}
    }
}

impl Deref for Segment {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        match *self {}
    }
}

pub fn remove_abandoned(_unused_for: Duration) {}

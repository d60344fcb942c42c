//! What a server has yet to finish.

use std::fmt;

/// The work that is left at one moment. It is shown as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The exports with writes that are not yet durable, in the order of their paths.
    pub unflushed: Vec<Unflushed>,
    /// Each procedure that has calls running, such as `READ`, and how many. The removal of an
    /// export waits for no call, and lists none.
    pub running: Vec<(&'static str, u64)>,
}

/// An export's writes that were acknowledged as unstable, and are not yet durable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unflushed {
    /// The export's path.
    pub export: String,
    /// How many files have such writes.
    pub files: u64,
    /// How much data they hold.
    pub bytes: u64,
}

impl fmt::Display for Backlog {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.unflushed.is_empty() {
            out.write_str("all acknowledged writes are flushed")?;
        }
        for (index, Unflushed { export, files, bytes }) in self.unflushed.iter().enumerate() {
            let before = if index == 0 { "not flushed: " } else { ", " };
            let plural = if *files == 1 { "" } else { "s" };
            write!(out, "{before}{bytes} bytes in {files} file{plural} of {export}")?;
        }
        for (index, (procedure, calls)) in self.running.iter().enumerate() {
            let before = if index == 0 { "; calls still running: " } else { ", " };
            write!(out, "{before}{calls} {procedure}")?;
        }
        Ok(())
    }
}

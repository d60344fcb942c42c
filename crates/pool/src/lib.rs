//! The one pool of threads in a process, which grows and shrinks with the load.
//!
//! It runs jobs, which may block, and tasks, which must not. A job counts against a [`Budget`], so
//! that jobs which hang hold up no other budget's. An [`Executor`] runs tasks and watches their
//! [`Socket`]s.
//!
//! The pattern is leader and followers. Idle threads wait in one poller, and the thread that gets
//! an event polls its task. That thread then runs the job that the task asked for, and polls the
//! task again, so a lone call wakes no second thread. An event that comes meanwhile wakes another.

mod budget;
mod executor;
mod identity;
mod jobs;
mod readiness;
mod schedule;
mod socket;
#[cfg(test)]
mod tests;
mod threads;

pub use budget::Budget;
pub use executor::Executor;
pub use identity::{Restore, restore_later};
pub use jobs::Length;
pub use socket::Socket;

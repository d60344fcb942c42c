//! What is served, to whom, and under which file handles.
//!
//! An [`Export`] describes; once it is served it is a [`Served`]. [`Exports`] holds the current
//! [`Table`] of those, which never changes, so calls read it without a lock. A call's [`Visitor`]
//! finds its export there, and gets a [`Grant`] if a [`Rule`] admits it.

mod answers;
mod backing;
mod bypass;
mod choice;
mod clients;
mod crossing;
mod definition;
mod file_paths;
mod grant;
mod guest;
pub(crate) mod handle;
mod handle_version;
mod handovers;
mod hook;
mod idle;
pub(crate) mod journal;
pub(crate) mod key_file;
mod lookups;
mod mounting;
mod mounts;
mod mounts_file;
mod nesting;
mod origin;
mod overlap;
mod path;
mod place;
mod protection;
mod refusal;
mod rules;
mod served;
mod set;
mod spelling;
mod stand_in;
mod state_folder;
mod state_keeper;
mod table;
mod timeout;
mod trust;
mod unfinished;

pub(crate) use backing::{Backing, ExportKey};
pub use bypass::find_bypasses;
pub use clients::Clients;
pub(crate) use clients::{Account, Client, Undecided};
pub(crate) use crossing::{Found, Visitor};
pub use definition::Export;
pub(crate) use file_paths::{FilePaths, push_name};
pub(crate) use grant::Grant;
pub(crate) use handle::{HandleBytes, HandleVersion};
pub(crate) use hook::{Hook, UnmountHook};
pub use hook::{MountRequest, Unmounted};
pub(crate) use lookups::Remembered;
pub(crate) use mounts::Mounted;
pub use origin::Origin;
pub(crate) use overlap::Watch;
pub use path::MountPath;
pub use protection::{Channel, Flavor};
pub(crate) use protection::{Errand, Expected, Proof, Protection, Shortfall};
pub(crate) use refusal::{Refusal, Refused};
pub(crate) use rules::Share;
pub use rules::{Rule, Squash};
pub(crate) use served::Served;
pub use set::Exports;
pub(crate) use set::Timeouts;
pub(crate) use state_folder::StateFolder;
pub(crate) use state_keeper::StateKeeper;
pub(crate) use table::{Placement, Table};

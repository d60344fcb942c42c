//! The settings of the whole server. Each is declared once, in `table`, and is thereby a flag and
//! a key of the file: `--state-dir` is `state_dir`.

mod given;
mod kind;
mod table;
mod values;

pub(crate) use self::given::Given;
pub(super) use self::table::SETTINGS;
pub(crate) use self::values::{LogSettings, Settings};

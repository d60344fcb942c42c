//! The settings of the whole server. Each is defined once, as a flag that takes one value, and is
//! thereby also a key of the file: `--state-dir` is `state_dir`.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, PossibleValue, RangedU64ValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum, ValueHint};
use pacenfs::Portmap;
use pacenfs::{DEFAULT_DRC_ENTRIES, MAX_DRC_ENTRIES};

use super::Line;
use super::bucket::BucketFlags;
use super::locking::LockFlags;
use super::report::expected_one_of;
use super::tuning::{PacingFlags, StoreFlags, WriteBackFlags};
use crate::logging::LogFlags;

#[derive(Args, Clone, Debug, PartialEq)]
#[command(about = None, long_about = None)]
pub(crate) struct Settings {
    /// Where to listen, on TCP and UDP; port 0 picks a free one [default: 127.0.0.1:2049]
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,

    /// What answers for the server on port 111, which file locks and mounts without a port need
    #[arg(long, value_name = "MODE", value_enum, ignore_case = true, default_value_t = PortmapFlag::Auto)]
    pub portmap: PortmapFlag,

    /// Where the keys that sign file handles are kept [default: $XDG_STATE_HOME/pacenfs]
    #[arg(long, value_name = "PATH")]
    pub state_dir: Option<PathBuf>,

    /// Have the kernel confine the server to its exports and state; adding an export then needs a restart
    #[arg(long, value_name = "BOOL", default_value_t = false, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub landlock: bool,

    /// Replies kept for clients that resend a call; 0 turns the cache off
    #[arg(long, value_name = "N", default_value_t = DEFAULT_DRC_ENTRIES, help_heading = "Tuning")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=MAX_DRC_ENTRIES as u64))]
    pub drc_entries: usize,

    /// Serve Prometheus metrics, a health check and `pacenfs top` over HTTP, such as on 127.0.0.1:9049
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_address, help_heading = "Watching")]
    pub metrics: Option<SocketAddr>,

    #[command(flatten)]
    pub log: LogFlags,

    #[command(flatten)]
    pub store: StoreFlags,

    #[command(flatten)]
    pub write_back: WriteBackFlags,

    #[command(flatten)]
    pub pacing: PacingFlags,

    #[command(flatten)]
    pub locks: LockFlags,

    #[command(flatten)]
    #[cfg_attr(not(feature = "s3"), allow(dead_code, reason = "every build knows the same keys"))]
    pub bucket: BucketFlags,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub(crate) enum PortmapFlag {
    /// The system's rpcbind, if one runs and the server's port is 2049
    Auto,
    /// The server itself; needs root
    #[value(alias = "builtin")]
    BuiltIn,
    /// The system's rpcbind, which must run
    Rpcbind,
    /// Nothing
    Off,
}

impl From<PortmapFlag> for Portmap {
    fn from(flag: PortmapFlag) -> Self {
        match flag {
            PortmapFlag::Auto => Self::Auto,
            PortmapFlag::BuiltIn => Self::BuiltIn,
            PortmapFlag::Rpcbind => Self::Rpcbind,
            PortmapFlag::Off => Self::Off,
        }
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "expected an address and a port, such as 0.0.0.0:2049 or [::]:2049")
}

fn command() -> Command {
    Settings::augment_args(Command::new("settings").no_binary_name(true))
}

/// One setting.
pub(super) struct Key {
    /// As the file spells it.
    pub name: String,
    flag: Arg,
}

impl Key {
    pub fn all() -> Vec<Self> {
        let key = |flag: &Arg| {
            Some(Self { name: flag.get_long()?.replace('-', "_"), flag: flag.clone() })
        };
        command().get_arguments().filter_map(key).collect()
    }

    pub fn is_path(&self) -> bool {
        use ValueHint::{AnyPath, DirPath, FilePath};
        matches!(self.flag.get_value_hint(), AnyPath | DirPath | FilePath)
    }

    /// Why `value` was refused, without clap's talk of flags.
    fn explain(&self, value: &str, error: &clap::Error) -> String {
        let choices = self.flag.get_possible_values();
        let choices = choices.iter().filter(|choice| !choice.is_hide_set());
        let choices: Vec<_> = choices.map(PossibleValue::get_name).collect();
        match error.source() {
            _ if !choices.is_empty() => expected_one_of(value, &choices),
            Some(cause) => cause.to_string(),
            None => error.kind().to_string(),
        }
    }
}

/// The settings that a file or the command line gives, by key. Each value is valid on its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Given(BTreeMap<String, (OsString, Option<Line>)>);

impl Given {
    pub(super) fn set(&mut self, key: &Key, value: OsString, line: Line) -> Result<(), String> {
        let alone = Self([(key.name.clone(), (value.clone(), Some(line)))].into());
        alone.parse().map_err(|error| key.explain(&value.to_string_lossy(), &error))?;
        self.override_with(&alone);
        Ok(())
    }

    pub(super) fn override_with(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// Where the file gives `key`, unless a flag overrides it.
    pub fn line_of(&self, key: &str) -> Option<Line> {
        self.0.get(key)?.1
    }

    pub fn values(&self) -> impl Iterator<Item = (&str, &OsString)> {
        self.0.iter().map(|(key, (value, _))| (key.as_str(), value))
    }

    /// With defaults for what is not given.
    pub(super) fn parse(&self) -> Result<Settings, clap::Error> {
        let flags = self.values().map(|(key, value)| {
            let mut flag = OsString::from(format!("--{}=", key.replace('_', "-")));
            flag.push(value);
            flag
        });
        Settings::from_arg_matches(&command().try_get_matches_from(flags)?)
    }

    /// The keys whose meaning differs, however each is spelled.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let meaning = |given: &Self, key: &str| {
            let mut alone = given.clone();
            alone.0.retain(|name, _| name == key);
            alone.parse().ok()
        };
        let keys = Key::all().into_iter().map(|key| key.name);
        keys.filter(|key| meaning(self, key) != meaning(other, key)).collect()
    }
}

/// On a command line it has the flags of [`Settings`], and keeps those that were typed.
impl Args for Given {
    fn augment_args(command: Command) -> Command {
        Settings::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Settings::augment_args_for_update(command)
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |Key { name, flag }| {
            let id = flag.get_id().as_str();
            let value = matches.get_raw(id)?.next()?.to_owned();
            (matches.value_source(id)? == ValueSource::CommandLine).then_some((name, (value, None)))
        };
        Ok(Self(Key::all().into_iter().filter_map(typed).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|typed| self.override_with(&typed))
    }
}

#[cfg(test)]
mod tests {
    use pacenfs::{PacingConfig, WriteBackConfig};

    use super::*;

    #[test]
    fn the_defaults_are_the_librarys() {
        let settings = Given::default().parse().unwrap();
        assert_eq!(settings.pacing.to_config(), PacingConfig::default());
        assert_eq!(settings.write_back.to_config(), WriteBackConfig::default());
        assert_eq!(settings.locks.to_config(), pacenfs::LockConfig::default());
    }

    #[test]
    fn every_setting_takes_one_value_as_a_key_must() {
        for key in Key::all() {
            assert!(matches!(key.flag.get_action(), ArgAction::Set), "{}", key.name);
        }
    }
}

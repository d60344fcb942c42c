//! The settings as a file or the command line gives them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use clap::builder::{OsStringValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, ValueHint};

use super::table::{SETTINGS, Setting};
use super::values::Settings;
use crate::config::report::Line;

/// The text of each setting that was given, by key. Each value is valid on its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Given(BTreeMap<&'static str, (OsString, Option<Line>)>);

impl Given {
    pub fn set(
        &mut self,
        setting: &'static Setting,
        value: OsString,
        line: Line,
    ) -> Result<(), String> {
        (setting.set)(&mut Settings::default(), &value)?;
        self.0.insert(&setting.key, (value, Some(line)));
        Ok(())
    }

    pub fn default_to(&mut self, key: &'static str, value: String) {
        self.0.entry(key).or_insert((value.into(), None));
    }

    pub fn override_with(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// Where the file gives `key`, unless a flag overrides it.
    pub fn line_of(&self, key: &str) -> Option<Line> {
        self.0.get(key)?.1
    }

    pub fn values(&self) -> impl Iterator<Item = (&str, &OsString)> {
        self.0.iter().map(|(key, (value, _))| (*key, value))
    }

    /// With defaults for what is not given.
    pub fn parse(&self) -> Result<Settings, String> {
        self.parse_only(&SETTINGS)
    }

    fn parse_only(&self, wanted: &[Setting]) -> Result<Settings, String> {
        let mut settings = Settings::default();
        for setting in wanted {
            if let Some((value, _)) = self.0.get(&*setting.key) {
                (setting.set)(&mut settings, value)?;
            }
        }
        Ok(settings)
    }

    /// The keys whose meaning differs, however each is spelled.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let changed =
            SETTINGS.chunks(1).filter(|one| self.parse_only(one) != other.parse_only(one));
        changed.flatten().map(|setting| &*setting.key).collect()
    }
}

/// On a command line it has a flag for each setting, and keeps those that were typed.
impl Args for Given {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

fn flag(setting: &'static Setting) -> Arg {
    let flag = setting.flag.clone().value_parser(setting).hide_short_help(true);
    match &*setting.key {
        "listen" => flag.hide_short_help(false),
        "landlock" | "take_over" => {
            flag.num_args(0..=1).require_equals(true).default_missing_value("true")
        }
        _ if setting.is_path => flag.value_hint(ValueHint::AnyPath),
        _ => flag,
    }
}

/// Checks a flag's value, and keeps its text.
impl TypedValueParser for &'static Setting {
    type Value = OsString;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        value: &OsStr,
    ) -> Result<OsString, clap::Error> {
        let setting = *self;
        let check =
            move |text: OsString| (setting.set)(&mut Settings::default(), &text).map(|()| text);
        OsStringValueParser::new().try_map(check).parse_ref(command, flag, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        if self.choices.is_empty() { None } else { Some(Box::new(self.choices.iter().cloned())) }
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |setting: &'static Setting| {
            let value = matches.get_one::<OsString>(setting.flag.get_id().as_str())?;
            Some((&*setting.key, (value.clone(), None)))
        };
        Ok(Self(SETTINGS.iter().filter_map(typed).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|typed| self.override_with(&typed))
    }
}

#[cfg(test)]
mod tests {
    use pacenfs::{LockConfig, PacingConfig, WriteBackConfig};

    use super::*;

    #[test]
    fn the_defaults_are_the_librarys() {
        let settings = Given::default().parse().unwrap();
        assert_eq!(settings.pacing, PacingConfig::default());
        assert_eq!(settings.write_back, WriteBackConfig::default());
        assert_eq!(settings.locks, LockConfig::default());
    }

    #[test]
    fn no_two_settings_share_a_field() {
        let mut seen = vec![Settings::default()];
        for setting in SETTINGS.iter() {
            let choices = setting.choices.iter().map(PossibleValue::get_name);
            let mut outcomes = choices.chain(["7", "127.0.0.1:7"]).filter_map(|value| {
                let mut settings = Settings::default();
                (setting.set)(&mut settings, value.as_ref()).ok().map(|()| settings)
            });
            let changed = outcomes.find(|it| *it != Settings::default()).unwrap();
            assert!(!seen.contains(&changed), "{}", setting.key);
            seen.push(changed);
        }
    }
}

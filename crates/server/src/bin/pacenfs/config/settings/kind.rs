//! The kinds of value that a setting can have.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValue;

use crate::config::hosts::{Hosts, system_resolver};
use crate::config::report::expected_one_of;
use crate::units::{format_duration, format_size, parse_duration, parse_size};

type Parse<T> = Box<dyn Fn(&OsStr) -> Result<T, String> + Send + Sync>;
type Show<T> = Box<dyn Fn(&T) -> Option<String>>;

/// How a value is typed and shown.
pub(super) struct Kind<T> {
    /// What stands for the value in the help.
    pub name: &'static str,
    pub choices: Vec<PossibleValue>,
    pub parse: Parse<T>,
    pub show: Show<T>,
}

impl<T: 'static> Kind<T> {
    fn new(
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, String> + Send + Sync + 'static,
        show: impl Fn(&T) -> String + 'static,
    ) -> Self {
        Self {
            name,
            choices: Vec::new(),
            parse: Box::new(move |text| parse(text.to_str().ok_or("expected UTF-8")?)),
            show: Box::new(move |value| Some(show(value))),
        }
    }

    /// For a setting that is `None` unless given. Its help says what happens then.
    pub fn optional(self) -> Kind<Option<T>> {
        let Self { name, choices, parse, .. } = self;
        Kind {
            name,
            choices,
            parse: Box::new(move |text| parse(text).map(Some)),
            show: Box::new(|_| None),
        }
    }
}

impl<T: Default + PartialEq + 'static> Kind<T> {
    pub fn not_zero(self) -> Self {
        let parse = move |text: &OsStr| match (self.parse)(text)? {
            value if value == T::default() => Err("expected more than zero".into()),
            value => Ok(value),
        };
        Self { parse: Box::new(parse), ..self }
    }
}

pub(super) fn text(name: &'static str) -> Kind<String> {
    Kind::new(name, |text| Ok(text.into()), String::clone)
}

/// In a file, a relative path starts at the file's folder.
pub(super) fn path(name: &'static str) -> Kind<PathBuf> {
    let parse = |text: &OsStr| {
        if text.is_empty() { Err("expected a path".into()) } else { Ok(text.into()) }
    };
    Kind { name, choices: Vec::new(), parse: Box::new(parse), show: Box::new(|_| None) }
}

/// A port alone is on loopback. A host's name is looked up at once.
pub(super) fn address() -> Kind<SocketAddr> {
    const EXPECTED: &str = "expected an address and a port, such as 0.0.0.0:2049 or [::]:2049";
    let parse = |text: &str| {
        if let Ok(address) = text.parse() {
            return Ok(address);
        }
        let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
        let (Ok(Hosts::Name(name, _)), Ok(port)) = (Hosts::parse(host), port.parse()) else {
            return Err(EXPECTED.into());
        };
        let found =
            system_resolver(&name).map_err(|error| format!("{name} has no address: {error}"))?;
        // The same each time, and IPv4 if it has both.
        Ok((found.into_iter().min().ok_or(EXPECTED)?, port).into())
    };
    Kind::new("ADDR:PORT", parse, ToString::to_string)
}

pub(super) fn port() -> Kind<u16> {
    const EXPECTED: &str = "expected a port from 0 to 65535";
    Kind::new("PORT", |text| text.parse().map_err(|_| EXPECTED.into()), ToString::to_string)
}

pub(super) fn count() -> Kind<usize> {
    count_up_to(usize::MAX)
}

pub(super) fn count_up_to(most: usize) -> Kind<usize> {
    let parse = move |text: &str| match text.parse() {
        Ok(count) if count <= most => Ok(count),
        Ok(_) => Err(format!("expected at most {most}")),
        Err(_) => Err("expected a whole number, 0 or more".into()),
    };
    Kind::new("N", parse, ToString::to_string)
}

pub(super) fn size() -> Kind<u64> {
    Kind::new("SIZE", parse_size, |&bytes| format_size(bytes))
}

/// An amount of memory other than zero.
pub(super) fn memory() -> Kind<usize> {
    let parse = |text: &str| Ok(parse_size(text)?.try_into().unwrap_or(usize::MAX));
    Kind::new("SIZE", parse, |&bytes| format_size(bytes as u64)).not_zero()
}

pub(super) fn time() -> Kind<Duration> {
    Kind::new("TIME", parse_duration, |&time| format_duration(time))
}

pub(super) fn boolean() -> Kind<bool> {
    choice("BOOL", &[("true yes y t on 1", true), ("false no n f off 0", false)])
}

/// Each choice has a name, and after it any aliases. Case does not matter.
pub(super) fn choice<T: Copy + PartialEq + Sync>(
    name: &'static str,
    choices: &'static [(&'static str, T)],
) -> Kind<T> {
    let first = |names: &'static str| names.split(' ').next().unwrap_or(names);
    let listed = move || choices.iter().map(move |&(names, _)| first(names));
    let parse = move |text: &str| {
        let is_it = |names: &str| names.split(' ').any(|name| name.eq_ignore_ascii_case(text));
        let found = choices.iter().find(|(names, _)| is_it(names)).map(|&(_, value)| value);
        found.ok_or_else(|| expected_one_of(text, &Vec::from_iter(listed())))
    };
    let show = move |value: &T| {
        let found = choices.iter().find(|(_, it)| it == value);
        found.map(|&(names, _)| first(names)).unwrap_or_default().into()
    };
    Kind { choices: listed().map(PossibleValue::new).collect(), ..Kind::new(name, parse, show) }
}

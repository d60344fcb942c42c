//! The keys that say how clients are served.

use std::num::{NonZeroU32, NonZeroU64};

use crate::config::export::{Options, Ports, parse_id};
use crate::config::protection::{channels, flavors};
use crate::config::report::{Report, expected_one_of};
use pacenfs::Squash;

use super::table::{Table, Value};
use crate::units::parse_size;

type Setter = fn(&mut Options, &Value<'_>) -> Result<(), String>;

pub(super) const KEYS: &[(&str, Setter)] = &[
    ("read_only", |to, value| set(&mut to.read_only, value.boolean())),
    ("sync", |to, value| set(&mut to.sync, value.boolean())),
    ("squash", |to, value| set(&mut to.squash, squash(&value.text()?))),
    ("anonymous_uid", |to, value| set(&mut to.anonymous_uid, parse_id(&value.text()?))),
    ("anonymous_gid", |to, value| set(&mut to.anonymous_gid, parse_id(&value.text()?))),
    ("privileged_port", |to, value| set(&mut to.ports, value.boolean().map(privileged_port))),
    ("insecure", insecure),
    ("xprtsec", |to, value| set(&mut to.channels, channels(&value.text()?).map(Some))),
    ("sec", |to, value| set(&mut to.flavors, flavors(&value.text()?).map(Some))),
    ("uid", |to, value| set(&mut to.uid, parse_id(&value.text()?).map(Some))),
    ("look_up_groups", |to, value| set(&mut to.look_up_groups, value.boolean())),
    ("owned_by_caller", |to, value| set(&mut to.owned_by_caller, value.boolean())),
    ("acls", |to, value| set(&mut to.acls, value.boolean())),
    ("short_ids", |to, value| set(&mut to.short_ids, value.boolean())),
    ("hide_mounts", |to, value| set(&mut to.hide_mounts, value.boolean())),
    ("weight", |to, value| set(&mut to.weight, count(&value.text()?))),
    ("max_bytes_per_second", |to, value| set(&mut to.max_bytes_per_second, limit(value, rate))),
    ("max_calls_per_second", |to, value| set(&mut to.max_calls_per_second, limit(value, count))),
];

/// `options`, with what `table` changes.
pub(super) fn read(table: &Table<'_>, mut options: Options, report: &mut Report) -> Options {
    for (key, setter) in KEYS {
        if let Some(value) = table.get(key) {
            value.read(report, |value| setter(&mut options, value));
        }
    }
    let is_true = |value: &Value<'_>| value.boolean() == Ok(true);
    if let (Some(privileged), Some(insecure)) =
        (table.get("privileged_port"), table.get("insecure"))
        && is_true(&privileged) == is_true(&insecure)
    {
        report.mistake(insecure.line(), "`insecure` contradicts `privileged_port`; remove one");
    }
    options.is_squash_explicit |= table.get("squash").is_some() && options.squash != Squash::None
        || table.get("anonymous_uid").or(table.get("anonymous_gid")).is_some();
    options
}

fn privileged_port(is_required: bool) -> Ports {
    if is_required { Ports::Privileged } else { Ports::Any }
}

/// `false` takes back an inherited `true`, and loosens nothing.
fn insecure(options: &mut Options, value: &Value<'_>) -> Result<(), String> {
    if value.boolean()? {
        options.ports = Ports::Any;
    } else if options.ports == Ports::Any {
        options.ports = Ports::AsNeeded;
    }
    Ok(())
}

fn set<T>(field: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = value)
}

fn squash(text: &str) -> Result<Squash, String> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(Squash::None),
        "root" => Ok(Squash::Root),
        "all" => Ok(Squash::All),
        _ => Err(expected_one_of(text, &["root", "all", "none"])),
    }
}

pub(super) fn count(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| format!("expected a whole number from 1 to {}", u32::MAX))
}

pub(super) fn rate(text: &str) -> Result<NonZeroU64, String> {
    let bytes = parse_size(text.strip_suffix("/s").unwrap_or(text))?;
    NonZeroU64::new(bytes).ok_or_else(|| "expected more than zero, or \"unlimited\"".into())
}

pub(super) fn limit<T>(
    value: &Value<'_>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let text = value.text()?;
    if text == "unlimited" { Ok(None) } else { parse(&text).map(Some) }
}

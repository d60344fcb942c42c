//! Figures as short text. They come from the network, so any value must do.

use std::time::Duration;

use crate::units::{format_duration, format_size};

pub(super) fn count(number: f64) -> String {
    match number {
        ..99_999.5 => format!("{:.0}", number.abs()),
        ..9_999_500.0 => format!("{:.0}k", number / 1e3),
        ..9_999_500_000.0 => format!("{:.0}M", number / 1e6),
        _ => format!("{:.0}G", number / 1e9),
    }
}

pub(super) fn size(bytes: f64) -> String {
    format_size(bytes as u64)
}

pub(super) fn time(seconds: f64) -> String {
    format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub(super) fn uptime(seconds: u64) -> String {
    let clock = format!("{}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    match seconds / 86_400 {
        0 => clock,
        days => format!("{days} d {clock}"),
    }
}

//! Sizes and times as people write them.

use std::time::Duration;

use bytesize::{ByteSize, GIB, KIB, MIB};

const TOO_LARGE: &str = "the number has too many digits";

/// Reads `4096`, `8KiB`, `64 MB` or `1.5G`. A lone letter is a power of 1,024, as it is to `dd`.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    const EXPECTED: &str = "expected a size such as 4096, 8KiB or 64MB";
    let (number, unit) = split(text).ok_or(EXPECTED)?;
    // To bytesize a lone letter is a power of 1,000.
    let binary = if unit.len() == 1 && unit != "b" { "ib" } else { "" };
    let ByteSize(bytes) = format!("{number}{unit}{binary}").parse().map_err(|_| EXPECTED)?;
    let is_saturated = bytes == u64::MAX && number.parse() != Ok(bytes);
    if is_saturated { Err(TOO_LARGE.into()) } else { Ok(bytes) }
}

/// Reads `50ms`, `1.5 s` or `2min`. A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    const EXPECTED: &str = "expected a time such as 50ms, 10s or 2min";
    let (number, unit) = split(text).ok_or(EXPECTED)?;
    let unit = if unit.is_empty() { "s" } else { &unit };
    // humantime refuses some fractions, such as `0.001h`, so it reads only the unit.
    let unit = humantime::parse_duration(&format!("1{unit}")).map_err(|_| EXPECTED)?;
    let seconds = number.parse::<f64>().map_err(|_| EXPECTED)? * unit.as_secs_f64();
    // The bound is for callers, who add the time to a clock.
    let time = Duration::try_from_secs_f64(seconds).ok();
    time.filter(|&time| time <= Duration::from_nanos(u64::MAX)).ok_or_else(|| TOO_LARGE.into())
}

/// One number, and its unit in lower case: to humantime `2M` would be months.
fn split(text: &str) -> Option<(&str, String)> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let (number, unit) = (number.trim_end(), text.trim()[number.len()..].to_lowercase());
    let is_number = !number.is_empty() && number.bytes().all(|it| b"0123456789.".contains(&it));
    is_number.then_some((number, unit))
}

/// Shows a whole number of KiB, MiB or GiB as that, and any other size in decimal units.
pub(crate) fn format_size(bytes: u64) -> String {
    let is_round = |unit| bytes.is_multiple_of(unit) && (1..1024).contains(&(bytes / unit));
    match [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")].into_iter().find(|&(unit, _)| is_round(unit)) {
        Some((unit, name)) => format!("{} {name}", bytes / unit),
        None => in_thousands(bytes as f64, &["B", "kB", "MB", "GB", "TB"]),
    }
}

/// Shows a time to three digits.
pub(crate) fn format_duration(time: Duration) -> String {
    in_thousands(time.as_nanos() as f64, &["ns", "µs", "ms", "s"])
}

/// Three digits of `value`, in the largest unit that fits. Each unit is 1,000 of the one before.
fn in_thousands(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    let digits = format!("{value:.decimals$}");
    let digits = match decimals {
        0 => &digits,
        _ => digits.trim_end_matches('0').trim_end_matches('.'),
    };
    format!("{digits} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_or_decimal_as_their_unit_says() {
        let cases = [("4096", 4096), ("8KiB", 8192), ("8k", 8192), (" 64 MB ", 64_000_000)];
        for (text, bytes) in cases.into_iter().chain([("1.5G", 3 << 29), (".5kb", 500)]) {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert_eq!(parse_size("18446744073709551615"), Ok(u64::MAX));
    }

    #[test]
    fn a_time_without_a_unit_is_seconds() {
        for (text, micros) in [("50ms", 50_000), ("1.1 s", 1_100_000), ("2", 2_000_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        assert_eq!(parse_duration("2min"), Ok(Duration::from_secs(120)));
        assert_eq!(parse_duration("2M"), Ok(Duration::from_secs(120)));
        assert_eq!(parse_duration(".5"), Ok(Duration::from_millis(500)));
    }

    #[test]
    fn any_fraction_of_any_unit_is_a_time() {
        for (text, micros) in [("1.001h", 3_603_600_000), ("0.0001h", 360_000), ("5.ms", 5000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        assert_eq!(parse_duration("1.0004us"), Ok(Duration::from_micros(1)));
    }

    #[test]
    fn nonsense_and_overflow_are_refused() {
        for text in ["", ".", "KiB", "-1", "1.2.3", "8 parsecs", "1e3", "16777216TiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert!(parse_duration("5 KiB").is_err());
        assert!(parse_duration("99999999h").is_err());
    }

    #[test]
    fn figures_are_shown_in_the_unit_that_fits() {
        let sizes = [0, 100, 8192, 1 << 20, 160_000_000, 212_992, 999_999].map(format_size);
        assert_eq!(sizes, ["0 B", "100 B", "8 KiB", "1 MiB", "160 MB", "208 KiB", "1 MB"]);
        let times = [950, 12_340, 20_000_000, 1_100_000_000].map(Duration::from_nanos);
        assert_eq!(times.map(format_duration), ["950 ns", "12.3 µs", "20 ms", "1.1 s"]);
    }
}

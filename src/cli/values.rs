//! Values as people type them: durations, sizes, places and resource ids.

use std::time::Duration;

use super::failure::{Failure, Result};
use crate::source::Location;

/// Far more than any setting needs, and far less than overflows a clock.
const MAX_INTERVAL: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub fn interval(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration.is_zero() => Err("the time must be more than zero".to_owned()),
        Ok(duration) if duration > MAX_INTERVAL => Err("the time must be under 100 years".to_owned()),
        Ok(duration) => Ok(duration),
        Err(_) => Err(format!("{text:?} is not a time; write it with a unit, such as 20s, 5m, 2h or 30d")),
    }
}

pub fn size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    let bytes = digits.parse::<u64>().ok().zip(unit).and_then(|(count, unit)| count.checked_mul(unit));
    bytes.ok_or_else(|| format!("{text:?} is not a size; write a whole number and a unit, such as 500MiB"))
}

pub fn list(text: &str) -> Vec<String> {
    text.split([',', ' ']).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// As git decides it: a colon before any slash, which covers `scheme://` and `user@host:path`.
pub fn is_url(text: &str) -> bool {
    text.split('/').next().is_some_and(|first| first.contains(':'))
}

pub fn site(text: &str) -> Result<Location> {
    if text.trim().is_empty() {
        return Err(Failure::usage("the site is empty; name a file, a directory or a git URL"));
    }
    let location = Location::parse(text);
    if let Location::Git(git) = &location {
        git.check().map_err(|error| Failure::usage(format!("{error:#}")))?;
    }
    Ok(location)
}

/// A site as the agent is told it: with no relative path, because the agent runs in another directory.
pub fn location(text: &str) -> Result<String> {
    Ok(site(text)?.to_string())
}

/// A git remote: a URL as it is, and a path made absolute.
pub fn remote(text: &str) -> Result<String> {
    if is_url(text) { Ok(text.to_owned()) } else { absolute(text) }
}

pub fn absolute(path: &str) -> Result<String> {
    let absolute = std::path::absolute(path).map_err(|error| Failure::usage(format!("{path:?}: {error}")))?;
    let absolute: std::path::PathBuf = absolute.components().collect();
    let text = absolute.into_os_string().into_string();
    text.map_err(|path| Failure::usage(format!("the path {} is not UTF-8", path.display())))
}

/// A resource's id as it is, or else a path made absolute.
pub fn id_or_path(text: &str) -> Result<String> {
    if is_url(text) { Ok(text.to_owned()) } else { absolute(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units_in_any_case() {
        assert_eq!(["512", "2k", "3 MiB", "1gb"].map(|text| size(text).unwrap()), [512, 2048, 3 << 20, 1_000_000_000]);
        for text in ["", "MiB", "1.5G", "-1", "99999999999999G"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_needs_a_unit_and_a_length() {
        assert_eq!(interval("1h 30m"), Ok(Duration::from_secs(5400)));
        for text in ["60", "0s", "soon", "500000y"] {
            assert!(interval(text).is_err(), "{text}");
        }
    }

    #[test]
    fn urls_are_told_from_paths_as_git_does() {
        assert!(["https://example.com/a.git", "git@example.com:a/b.git", "file:///srv/a"].into_iter().all(is_url));
        assert!(!["site", "./a:b", "/srv/a:b"].into_iter().any(is_url));
    }
}

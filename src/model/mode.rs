//! Permission bits.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The twelve permission bits of a file. Always read and written in octal.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Mode(u32);

impl Mode {
    /// Takes the permission bits of an `st_mode`.
    pub const fn new(bits: u32) -> Self {
        Self(bits & 0o7777)
    }

    pub const fn bits(self) -> u32 {
        self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a mode; write three or four octal digits, such as 0644")]
pub struct BadMode(String);

impl FromStr for Mode {
    type Err = BadMode;

    fn from_str(text: &str) -> Result<Self, BadMode> {
        let digits = text.strip_prefix("0o").or_else(|| text.strip_prefix("0O")).unwrap_or(text);
        u32::from_str_radix(digits, 8)
            .ok()
            .filter(|bits| *bits <= 0o7777 && !digits.starts_with('+'))
            .map(Self)
            .ok_or_else(|| BadMode(text.to_owned()))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

impl fmt::Debug for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_octal() {
        for text in ["644", "0644", "0o644", "00644"] {
            assert_eq!(text.parse::<Mode>().unwrap().bits(), 0o644, "{text}");
        }
        for text in ["", "0688", "17777", "+644", "u+x", "0x1a4"] {
            assert!(text.parse::<Mode>().is_err(), "{text}");
        }
    }
}

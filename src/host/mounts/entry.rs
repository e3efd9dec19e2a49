//! What a line of `/etc/fstab` or of the kernel's table says of one file system.

use serde::{Deserialize, Serialize};

/// What is mounted, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub device: String,
    pub fstype: String,
    pub options: Vec<String>,
}

impl Entry {
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|own| own == option)
    }

    pub fn is_bind(&self) -> bool {
        self.has("bind") || self.has("rbind")
    }

    /// Without the options that would have `mount` skip it, or call a missing device a success.
    pub(super) fn unconditional(&self) -> Self {
        let mut entry = self.clone();
        entry.options.retain(|option| option != "nofail" && option != "noauto");
        entry
    }
}

/// Splits at the commas that are not in quotes.
pub fn split_options(text: &str) -> Vec<String> {
    let mut quoted = false;
    let is_separator = |letter| {
        quoted ^= letter == '"';
        letter == ',' && !quoted
    };
    text.split(is_separator).map(str::trim).filter(|option| !option.is_empty()).map(String::from).collect()
}

/// Reads a field of fstab or of the kernel's table, in which a backslash and three octal digits stand for a byte.
pub(super) fn unescape(field: &[u8]) -> String {
    let mut bytes = Vec::with_capacity(field.len());
    let mut rest = field;
    while let [first, after @ ..] = rest {
        if let [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..] = rest {
            bytes.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
            rest = after;
        } else {
            bytes.push(*first);
            rest = after;
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

//! A shell script with its arguments, as the one line that `ssh` hands to the login shell of another host.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const PRELUDE: &str = include_str!("prelude.sh");

/// The exit codes of the prelude.
pub const NO_SUDO: i32 = 96;
pub const SUDO_REFUSES: i32 = 97;
pub const NO_HOLDFAST: i32 = 98;

/// The body is fixed text. Whatever comes from a user is an argument or input, and so is never read as code.
pub struct Script {
    body: &'static str,
    arguments: Vec<OsString>,
    pub input: Option<Box<dyn Read + Send>>,
}

impl Script {
    /// `body` may call the functions of `prelude.sh`, and must call `begin`.
    pub fn new(body: &'static str) -> Self {
        Self { body, arguments: Vec::new(), input: None }
    }

    /// Runs `holdfast` as root, with the script's arguments.
    pub fn holdfast() -> Self {
        Self::new(r#"need_holdfast; begin; as_root holdfast "$@""#)
    }

    /// Runs all of `body` as root. It stops at the first command that fails.
    pub fn as_root(body: &'static str) -> Self {
        Self::new(r#"need_root; begin; as_root sh -ec "$@""#).args([body, "holdfast"])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    pub fn input(self, input: impl Read + Send + 'static) -> Self {
        Self { input: Some(Box::new(input)), ..self }
    }

    pub fn command_line(&self, mark: &str, has_password: bool) -> OsString {
        // The shell must outlive its last command, because sudo remembers a password by the parent process.
        let code = format!("{PRELUDE}{}\nexit $?", self.body);
        let fixed = [code.as_str(), "holdfast", mark, if has_password { "yes" } else { "" }].map(str::as_bytes);
        let mut line = b"exec sh -c".to_vec();
        for word in fixed.into_iter().chain(self.arguments.iter().map(|argument| argument.as_bytes())) {
            line.push(b' ');
            quote(word, &mut line);
        }
        OsString::from_vec(line)
    }
}

/// A backslash goes outside the quotes too, because fish reads it as an escape inside them.
fn quote(word: &[u8], line: &mut Vec<u8>) {
    line.push(b'\'');
    for byte in word {
        match byte {
            b'\'' | b'\\' => line.extend([b'\'', b'\\', *byte, b'\'']),
            _ => line.push(*byte),
        }
    }
    line.push(b'\'');
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn any_bytes_reach_the_script_as_they_were_given() {
        let mut random = fastrand::Rng::with_seed(17);
        let alphabet = b"'\"\\$`!*?~;&|<>(){}# \t\r\n-=a\xff";
        let mut word = || (0..random.usize(..12)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        let words: Vec<Vec<u8>> = (0..500).map(|_| word()).collect();
        let script = Script::new(r#"printf '%s\0' "$@""#).args(words.iter().cloned().map(OsString::from_vec));
        let expected: Vec<u8> = words.iter().flat_map(|word| word.iter().copied().chain([0])).collect();
        for shell in ["sh", "bash"] {
            let printed = Command::new(shell).arg("-c").arg(script.command_line("mark", false)).output().unwrap();
            assert_eq!(printed.stdout, expected, "{shell}");
        }
    }
}

//! Commands that are shown for a user to paste into a shell.

use std::borrow::Cow;

/// One word of such a command, quoted if it needs that.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or(word.into())
}

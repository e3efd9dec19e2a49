//! The output of a sensitive resource, which the history keeps sealed to the node's key.

use serde_bytes::ByteBuf;

use crate::resource::Withheld;
use crate::store::Vault;

/// Of longer output, the end is kept.
const MOST_BYTES: usize = 64 << 10;

/// The whole text of an error, if it has more than the first line that is shown.
pub fn of_error(error: &anyhow::Error) -> Option<Vec<u8>> {
    let text = error.downcast_ref().map_or_else(|| format!("{error:#}"), |Withheld(whole)| whole.clone());
    text.contains('\n').then(|| text.into_bytes())
}

/// A node with no key yet keeps nothing, since making one would be a write within a write.
pub fn seal(vault: &Vault, output: &[u8]) -> Option<ByteBuf> {
    vault.bound_key().filter(|_| !output.is_empty())?;
    let sealed = match output.len().checked_sub(MOST_BYTES) {
        Some(cut @ 1..) => vault.seal(&[format!("({cut} bytes are left out)\n").as_bytes(), &output[cut..]].concat()),
        _ => vault.seal(output),
    };
    sealed.ok().map(ByteBuf::from)
}

//! The stored tokens. Only their digests are kept; a token is 256 random bits, so a fast hash is enough.

use std::collections::HashMap;

use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{Access, TokenView};
use crate::model::Digest;
use crate::store::{Store, Table, View};

/// By name.
pub const TOKENS: Table<Token> = Table::new("tokens");

#[derive(Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub digest: Digest,
    pub read_only: bool,
    pub created: Timestamp,
}

impl Token {
    pub fn view(self) -> TokenView {
        TokenView { name: self.name, read_only: self.read_only, created: self.created }
    }
}

/// Every token's digest, so that checking one reads no database. It is read again after each change.
#[derive(Default)]
pub struct TokenCache(RwLock<Option<HashMap<Digest, Access>>>);

impl TokenCache {
    pub fn access(&self, store: &Store, digest: &Digest) -> anyhow::Result<Option<Access>> {
        if let Some(known) = &*self.0.read() {
            return Ok(known.get(digest).copied());
        }
        let mut known = self.0.write();
        let level = |token: &Token| if token.read_only { Access::ReadOnly } else { Access::Full };
        let loaded = all(store)?.iter().map(|token| (token.digest, level(token))).collect();
        Ok(known.insert(loaded).get(digest).copied())
    }

    pub fn forget(&self) {
        *self.0.write() = None;
    }
}

pub fn all(store: &Store) -> anyhow::Result<Vec<Token>> {
    let mut tokens = Vec::new();
    store.read(|reader| {
        reader.each(&TOKENS, |_, token| {
            tokens.push(token);
            Ok(())
        })
    })?;
    Ok(tokens)
}

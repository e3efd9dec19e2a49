//! API tokens. Only their digests are stored; a token is 256 random bits, so a fast hash is enough.

use std::collections::HashMap;

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{Access, Api, Code, Error, NewToken, Result, TokenRequest, TokenView, Tokens};
use crate::model::Digest;
use crate::store::{Store, Table, View};

/// By name.
const TOKENS: Table<Token> = Table::new("tokens");
const MAX_NAME: usize = 64;

#[derive(Serialize, Deserialize)]
struct Token {
    name: String,
    digest: Digest,
    read_only: bool,
    created: Timestamp,
}

impl Token {
    fn view(self) -> TokenView {
        TokenView { name: self.name, read_only: self.read_only, created: self.created }
    }
}

/// Every token's digest, so that checking one reads no database. It is read again after each change.
#[derive(Default)]
pub(super) struct Known(RwLock<Option<HashMap<Digest, Access>>>);

impl Known {
    fn access(&self, store: &Store, digest: &Digest) -> anyhow::Result<Option<Access>> {
        if let Some(known) = &*self.0.read() {
            return Ok(known.get(digest).copied());
        }
        let mut known = self.0.write();
        let level = |token: &Token| if token.read_only { Access::ReadOnly } else { Access::Full };
        let loaded = all(store)?.iter().map(|token| (token.digest, level(token))).collect();
        Ok(known.insert(loaded).get(digest).copied())
    }

    fn forget(&self) {
        *self.0.write() = None;
    }
}

fn all(store: &Store) -> anyhow::Result<Vec<Token>> {
    let mut tokens = Vec::new();
    store.read(|reader| {
        reader.each(&TOKENS, |_, token| {
            tokens.push(token);
            Ok(())
        })
    })?;
    Ok(tokens)
}

/// 256 random bits in hexadecimal.
pub fn unguessable() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).context("cannot get random bytes")?;
    Ok(hex::encode(bytes))
}

fn check_name(name: &str) -> Result<()> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    if name.len() <= MAX_NAME && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(fits) {
        return Ok(());
    }
    Err(Error::bad_request(format!(
        "{name:?} cannot name a token; use up to {MAX_NAME} letters, digits and -_.@, starting with a letter or digit"
    )))
}

impl Api {
    /// What the token with this digest allows; `None` if there is no such token.
    pub fn authenticate(&self, token: &Digest) -> Result<Option<Access>> {
        Ok(self.tokens.access(self.store(), token)?)
    }

    pub fn tokens(&self, access: Access) -> Result<Tokens> {
        access.require(Access::Control)?;
        Ok(Tokens { tokens: all(self.store())?.into_iter().map(Token::view).collect() })
    }

    pub fn create_token(&self, access: Access, TokenRequest { name, read_only }: TokenRequest) -> Result<NewToken> {
        access.require(Access::Control)?;
        check_name(&name)?;
        let secret = format!("hf_{}", unguessable()?);
        let token = Token { name, digest: Digest::of(secret.as_bytes()), read_only, created: Timestamp::now() };
        let taken = self.store().write(|writer| {
            let taken = writer.get(&TOKENS, token.name.as_bytes())?.is_some();
            if !taken {
                writer.put(&TOKENS, token.name.as_bytes(), &token)?;
            }
            Ok(taken)
        })?;
        if taken {
            let name = token.name;
            let message =
                format!("there is a token named {name}; pick another name, or run `holdfast token revoke {name}`");
            return Err(Error::new(Code::Refused, message));
        }
        self.tokens.forget();
        Ok(NewToken { about: token.view(), token: secret })
    }

    pub fn revoke_token(&self, access: Access, name: &str) -> Result<TokenView> {
        access.require(Access::Control)?;
        let revoked = self.store().write(|writer| {
            let token = writer.get(&TOKENS, name.as_bytes())?;
            writer.delete(&TOKENS, name.as_bytes())?;
            Ok(token)
        })?;
        self.tokens.forget();
        revoked
            .map(Token::view)
            .ok_or_else(|| Error::not_found(format!("there is no token named {name:?}; see `holdfast token list`")))
    }
}

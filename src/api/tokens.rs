//! Making, listing, checking and revoking API tokens.

use anyhow::Context;
use jiff::Timestamp;

use super::token_table::{TOKENS, Token, all};
use super::{Access, Api, Code, Error, NewToken, Result, TokenRequest, TokenView, Tokens};
use crate::model::Digest;
use crate::store::View;

const MAX_NAME: usize = 64;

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

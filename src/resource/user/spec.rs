//! A user's declaration. No objection to a hash or a key quotes it.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::account::{Hash, Keys, Wanted};
use crate::host::accounts::numeric;
use crate::host::authorized_keys::{keys_in, text_of};
use crate::host::users::check_name;
use crate::model::{Capabilities, Field, FieldError, Fields, KindSchema, Shape};

pub const SCHEMA: KindSchema = KindSchema {
    kind: "user",
    section: "users",
    about: "Local users.",
    name_is: "a login name",
    shorthand: None,
    capabilities: Capabilities::NONE,
    canonical: check_name,
    fields: &[
        Field::presence("Whether the user exists; present by default."),
        Field::new("uid", Shape::Int, "The user's number."),
        Field::new("group", Shape::Text, "The primary group, by name or number."),
        Field::new("groups", Shape::List, "Exactly the other groups that the user is in.")
            .warn_if_null("the user stays in every group; write `[]` for none"),
        Field::new("extra_groups", Shape::List, "Groups that the user is in, whatever others it has."),
        Field::new("comment", Shape::Text, "The full name, or other words about the account."),
        Field::new("expires", Shape::Text, "The day from which nobody can log in, as 2030-01-31, or never."),
        Field::new("home", Shape::Text, "The home directory. An old one is neither moved nor removed."),
        Field::new("shell", Shape::Text, "The login shell."),
        Field::new("system", Shape::Bool, "Create it as a system account, which gets no home unless one is declared."),
        Field::new("password_hash", Shape::Text, "As in /etc/shadow; \"!\" allows no password.")
            .warn_if_null("the old password goes on working; write \"!\" for none"),
        Field::new("ssh_keys", Shape::List, "Exactly the lines of ~/.ssh/authorized_keys.")
            .warn_if_null("the keys that are there go on working; write `[]` for none"),
    ],
};

#[derive(Debug)]
pub struct Spec {
    pub name: String,
    /// `None` if the user is to be absent.
    pub wanted: Option<Wanted>,
}

pub fn parse(name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
    if fields.text("state") == Some("absent") {
        if name == "root" {
            return Err(vec![FieldError::at("state", "root cannot be removed")]);
        }
        return Ok(Spec { name: name.into(), wanted: None });
    }
    let mut errors = Vec::new();
    let uid = fields.account_id("uid").map_err(|error| errors.push(error)).unwrap_or_default();
    let group = fields.text("group");
    let groups = fields.list("groups");
    errors.extend(group.filter(|group| numeric(group).is_none()).and_then(|group| misnamed("group", group)));
    for field in ["groups", "extra_groups"] {
        errors.extend(fields.list(field).unwrap_or_default().iter().filter_map(|group| misnamed(field, group)));
    }
    let comment = fields.text("comment").map(str::trim);
    if comment.is_some_and(|comment| comment.contains(breaks_an_entry)) {
        errors.push(FieldError::at("comment", "`comment` must be one line with no colon"));
    }
    let expires = fields.text("expires").map(str::parse).transpose();
    let expires = expires.map_err(|why| errors.push(FieldError::at("expires", why))).unwrap_or_default();
    for field in ["home", "shell"] {
        if fields.text(field).is_some_and(|path| !path.starts_with('/') || path.contains(breaks_an_entry)) {
            errors
                .push(FieldError::at(field, format!("`{field}` must be an absolute path with no colon or line break")));
        }
    }
    let hash = fields.text("password_hash").map(str::trim);
    if hash.is_some_and(|hash| !hash.starts_with(['$', '!', '*']) || hash.contains(breaks_an_entry)) {
        let message = "this is not a password hash; make one with `openssl passwd -6`, or write \"!\" for no password";
        errors.push(FieldError::at("password_hash", message));
    }
    let keys = fields.list("ssh_keys");
    for (index, entry) in keys.unwrap_or_default().iter().enumerate() {
        if !keys_in(entry).iter().all(|line| is_public_key(line)) {
            let message = format!("entry {} is not a public key; give the whole line from a .pub file", index + 1);
            errors.push(FieldError::at("ssh_keys", message));
        }
    }
    let wanted = Wanted {
        uid,
        group: group.map(String::from),
        groups: groups.map(|groups| groups.iter().cloned().collect()),
        memberships: fields
            .list("extra_groups")
            .unwrap_or_default()
            .iter()
            .map(|group| (group.clone(), true))
            .collect(),
        comment: comment.map(String::from),
        expires,
        home: fields.text("home").map(|home| PathBuf::from(home).components().collect()),
        shell: fields.text("shell").map(String::from),
        system: fields.bool("system") == Some(true),
        hash: hash.map(|hash| Hash(hash.into())),
        keys: keys.map(|entries| Keys(Some(text_of(&entries.iter().flat_map(|entry| keys_in(entry)).collect())))),
        ..Wanted::default()
    };
    if errors.is_empty() { Ok(Spec { name: name.into(), wanted: Some(wanted) }) } else { Err(errors) }
}

fn misnamed(field: &'static str, group: &str) -> Option<FieldError> {
    check_name(group).err().map(|why| FieldError::at(field, why))
}

fn breaks_an_entry(c: char) -> bool {
    c == ':' || c.is_control()
}

/// Somewhere after its options, it has a key type and then a whole key of that type. sshd is the judge of the rest.
fn is_public_key(line: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    words.windows(2).any(|pair| STANDARD.decode(pair[1]).is_ok_and(|blob| is_whole(pair[0], &blob)))
}

/// A key is its type and further strings, each after its length. A certificate has bare numbers among them.
fn is_whole(key_type: &str, blob: &[u8]) -> bool {
    fn string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let (length, rest) = bytes.split_first_chunk()?;
        rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    }
    let Some((_, mut rest)) = string(blob).filter(|(named, rest)| *named == key_type.as_bytes() && !rest.is_empty())
    else {
        return false;
    };
    while let Some((_, later)) = string(rest) {
        rest = later;
    }
    rest.is_empty() || key_type.contains("-cert-")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Value;

    const BLOB: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

    fn with_keys(entries: &[&str]) -> Result<Vec<u8>, Vec<FieldError>> {
        let fields = Fields::default().with("ssh_keys", Value::List(entries.iter().map(|e| e.to_string()).collect()));
        parse("ann", &fields).map(|spec| spec.wanted.unwrap().keys.unwrap().0.unwrap())
    }

    #[test]
    fn keys_as_people_paste_them_give_the_same_file() {
        let clean = with_keys(&[&format!("ssh-ed25519 {BLOB} a"), &format!("ssh-ed25519 {BLOB} b")]).unwrap();
        let pasted = format!("\u{feff}ssh-ed25519  {BLOB} b\r\n\r\n# old\nssh-ed25519\t{BLOB} a\n");
        assert_eq!(with_keys(&[&pasted]).unwrap(), clean);
        let with_options = format!("command=\"a  b\" ssh-ed25519 {BLOB}\n");
        assert_eq!(with_keys(&[&with_options]).unwrap(), with_options.as_bytes());
    }

    #[test]
    fn a_key_that_is_cut_anywhere_or_is_of_another_type_is_refused() {
        for length in 0..BLOB.len() {
            assert!(with_keys(&[&format!("ssh-ed25519 {} a", &BLOB[..length])]).is_err(), "{length}");
        }
        assert!(with_keys(&[&format!("ssh-rsa {BLOB}")]).is_err());
    }

    #[test]
    fn a_private_key_or_a_plain_password_is_refused_without_being_quoted() {
        let errors = with_keys(&["-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2"]).unwrap_err();
        assert!(errors[0].message.contains("entry 1") && !errors[0].message.contains("hunter2"));
        for hash in ["hunter2", "", "$6$hunter2\nroot:x", "$6$hunter2:0"] {
            let errors = parse("ann", &Fields::default().with("password_hash", Value::Text(hash.into()))).unwrap_err();
            assert!(!errors[0].message.contains("hunter2"));
        }
    }
}

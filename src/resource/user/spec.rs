//! A user's declaration. No objection to a hash or a key quotes it.

use std::path::PathBuf;

use super::account::{Hash, Keys, Wanted};
use crate::host::accounts::numeric;
use crate::host::authorized_keys::{keys_in, text_of};
use crate::host::users::check_name;
use crate::model::{Field, FieldError, Fields, KindSchema, Shape};

pub const SCHEMA: KindSchema = KindSchema {
    kind: "user",
    section: "users",
    about: "Local users.",
    name_is: "a login name",
    shorthand: None,
    merges: None,
    canonical: check_name,
    fields: &[
        Field::new("state", Shape::Keyword(&["present", "absent"]), "Whether the user exists; present by default."),
        Field::new("uid", Shape::Int, "The user's number."),
        Field::new("group", Shape::Text, "The primary group, by name or number."),
        Field::new("groups", Shape::List, "Exactly the other groups that the user is in."),
        Field::new("home", Shape::Text, "The home directory. An old one is neither moved nor removed."),
        Field::new("shell", Shape::Text, "The login shell."),
        Field::new("system", Shape::Bool, "Create it as a system account, which gets no home unless one is declared."),
        Field::new("password_hash", Shape::Text, "As in /etc/shadow; \"!\" allows no password."),
        Field::new("ssh_keys", Shape::List, "Exactly the lines of ~/.ssh/authorized_keys."),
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
    let (group, groups) = (fields.text("group"), fields.list("groups"));
    errors.extend(group.filter(|group| numeric(group).is_none()).and_then(|group| misnamed("group", group)));
    errors.extend(groups.unwrap_or_default().iter().filter_map(|group| misnamed("groups", group)));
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
        home: fields.text("home").map(|home| PathBuf::from(home).components().collect()),
        shell: fields.text("shell").map(String::from),
        comment: None,
        system: fields.bool("system") == Some(true),
        hash: hash.map(|hash| Hash(hash.into())),
        keys: keys.map(|entries| Keys(Some(text_of(&entries.iter().flat_map(|entry| keys_in(entry)).collect())))),
    };
    if errors.is_empty() { Ok(Spec { name: name.into(), wanted: Some(wanted) }) } else { Err(errors) }
}

fn misnamed(field: &'static str, group: &str) -> Option<FieldError> {
    check_name(group).err().map(|why| FieldError::at(field, why))
}

fn breaks_an_entry(c: char) -> bool {
    c == ':' || c.is_control()
}

/// Somewhere after its options, it has a key type and then something more. sshd is the judge of the rest.
fn is_public_key(line: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    words.windows(2).any(|pair| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| pair[0].starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Value;

    fn with_keys(entries: &[&str]) -> Result<Vec<u8>, Vec<FieldError>> {
        let fields = Fields::default().with("ssh_keys", Value::List(entries.iter().map(|e| e.to_string()).collect()));
        parse("ann", &fields).map(|spec| spec.wanted.unwrap().keys.unwrap().0.unwrap())
    }

    #[test]
    fn keys_as_people_paste_them_give_the_same_file() {
        let clean = with_keys(&["ssh-ed25519 AAAA a", "ssh-rsa BBBB b"]).unwrap();
        assert_eq!(with_keys(&["\u{feff}ssh-rsa  BBBB b\r\n\r\n# old\nssh-ed25519\tAAAA a\n"]).unwrap(), clean);
        assert_eq!(with_keys(&["command=\"a  b\" ssh-rsa CCCC"]).unwrap(), b"command=\"a  b\" ssh-rsa CCCC\n");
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

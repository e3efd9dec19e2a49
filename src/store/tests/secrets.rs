//! The node's key, sealed data and redaction.
#![expect(deprecated, reason = "the node's key is an X25519 key")]

use std::process::Command;

use super::*;
use crate::model::Digest;
use crate::store::{NoKey, keys};

const SECRET: &str = "correct-horse-battery";

fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().expect("the age package is needed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn a_sealed_blob_leaves_neither_its_bytes_nor_their_plain_digest() {
    let scratch = Scratch::new();
    let store = scratch.open();
    for bytes in [SECRET.to_owned(), SECRET.repeat(7000)].map(String::into_bytes) {
        let content = import(&store, &bytes, true);
        assert_eq!(content, store.vault().content(&bytes).unwrap());
        assert_eq!(content.digest, store.vault().keyed(&Digest::of(&bytes)).unwrap());
        assert_ne!(content.digest, Digest::of(&bytes));
        assert!(read_blob(&store, &content).unwrap() == bytes);
    }
    let at_hand = store.vault().content(&SECRET.repeat(2).into_bytes()).unwrap();
    store.write(|writer| writer.put_blob(&at_hand, SECRET.repeat(2).as_bytes())).unwrap();
    assert_eq!(read_blob(&store, &at_hand).unwrap(), SECRET.repeat(2).as_bytes());
    assert!(store.verify().unwrap().needs_key);
    drop(store);
    assert_eq!(find(&fs::read(scratch.database()).unwrap(), SECRET), None);
}

#[test]
fn a_missing_or_foreign_key_is_never_replaced_and_the_right_one_works_again() {
    let scratch = Scratch::new();
    let key_file = scratch.state().join(keys::KEY_FILE);
    let content = import(&scratch.open(), SECRET.as_bytes(), true);
    fs::rename(&key_file, scratch.path("own.key")).unwrap();
    let store = scratch.open();
    let sealed = store.vault().seal(b"undo").unwrap();
    let is_locked = || {
        let vault = store.vault();
        let errors = [
            vault.unseal(&sealed).err(),
            vault.content(b"x").err(),
            vault.decrypt(&sealed).err(),
            vault.public_keys().err(),
        ];
        errors.iter().all(|error| error.as_ref().is_some_and(|error| error.is::<NoKey>()))
            && read_blob(&store, &content).is_err()
    };
    assert!(is_locked() && !key_file.exists());
    store.verify().unwrap();
    keys::create(&scratch.state(), &[age::x25519::Identity::generate()]).unwrap();
    assert!(is_locked());
    fs::rename(scratch.path("own.key"), &key_file).unwrap();
    assert_eq!(store.vault().unseal(&sealed).unwrap(), b"undo");
    assert_eq!(read_blob(&store, &content).unwrap(), SECRET.as_bytes());
}

#[test]
fn keys_and_files_pass_both_ways_with_the_age_program() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let (key_file, public) = (scratch.state().join(keys::KEY_FILE), store.vault().public_keys().unwrap().age);
    run(Command::new("age-keygen").arg("-o").arg(scratch.path("admin.key")));
    let admin = String::from_utf8(run(Command::new("age-keygen").arg("-y").arg(scratch.path("admin.key")))).unwrap();
    fs::write(scratch.path("recipients"), format!("\u{feff}# nodes\r\n {public} # edge-1\r\n\r\n{admin}")).unwrap();
    let listed = keys::recipients("recipients", &fs::read_to_string(scratch.path("recipients")).unwrap()).unwrap();
    let ours = keys::encrypt(&listed, SECRET.as_bytes()).unwrap();
    assert_eq!((keys::count_recipients(&ours), keys::count_recipients(b"words")), (Some(2), None));
    fs::write(scratch.path("ours.age"), &ours).unwrap();
    assert_eq!(
        run(Command::new("age").args(["-d", "-i"]).arg(&key_file).arg(scratch.path("ours.age"))),
        SECRET.as_bytes()
    );
    let with_crlf = String::from_utf8(ours).unwrap().replace('\n', "\r\n");
    assert_eq!(keys::decrypt(&scratch.path("admin.key"), with_crlf.as_bytes()).unwrap(), SECRET.as_bytes());

    fs::write(scratch.path("clear"), "theirs").unwrap();
    let theirs = |to: &str| run(Command::new("age").args(["-r", to.trim()]).arg(scratch.path("clear")));
    assert_eq!(store.vault().decrypt(&theirs(&public)).unwrap(), b"theirs");
    assert_eq!(store.vault().redact("not theirs"), "not [redacted]");
    assert!(store.vault().decrypt(&theirs(&admin)).unwrap_err().is::<keys::NotARecipient>());
}

#[test]
fn a_bad_recipients_file_is_named_by_line_and_never_quoted() {
    for (text, expected) in
        [("# none\n", "lists no key"), ("\nage1nope\n", ":2 is not"), ("AGE-SECRET-KEY-1QQ", "private key")]
    {
        let error = keys::recipients("recipients", text).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("1QQ"), "{error}");
    }
}

#[test]
fn redaction_covers_lines_quoting_and_overlaps() {
    let store = Store::in_memory().unwrap();
    let vault = store.vault();
    ["{\r\n  first line\r\n  second \"line\"\r\n}\r\n", "abcdef\n", "defghi", "", "\n"]
        .iter()
        .for_each(|it| vault.learn(it));
    assert_eq!(vault.redact("3: first line {ok}"), "3: [redacted] {ok}");
    assert_eq!(vault.redact(r#"got "second \"line\"""#), r#"got "[redacted]""#);
    assert_eq!(vault.redact("<abcdefghi> é abcdef"), "<[redacted]> é [redacted]");
}

//! A repository's key file, in the form that apt reads. Pure.

const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const END: &str = "-----END PGP PUBLIC KEY BLOCK-----";
const PRIVATE: &str = "this is a private key, which must never be in a site; export the public one with `gpg --export`";

pub struct Key {
    /// apt tells an armored key from a binary one by this alone, and vendors name their files either way.
    pub extension: &'static str,
    pub bytes: Vec<u8>,
}

impl Key {
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        // The first byte of an OpenPGP packet gives its type, in an old form or a new one.
        match bytes.first() {
            Some(0x98..=0x9a | 0xc6) => return Ok(Self { extension: "gpg", bytes: bytes.to_vec() }),
            Some(0x94..=0x96 | 0xc5) => return Err(PRIVATE),
            Some(0xfe | 0xff) => return Err("this file is in UTF-16, as PowerShell's `>` writes; use `gpg --output`"),
            _ if bytes.get(8..12) == Some(b"KBXf") => {
                return Err("apt cannot read a GnuPG keybox; write the key to a file with `gpg --export`");
            }
            _ => {}
        }
        let text = String::from_utf8_lossy(bytes);
        if text.contains("PRIVATE KEY BLOCK") {
            return Err(PRIVATE);
        }
        let mut armored = String::new();
        for block in text.split(BEGIN).skip(1) {
            let (inner, _) = block.split_once(END).ok_or("this key is cut off before its END line")?;
            let lines: Vec<_> = inner.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            let (headers, data): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.contains(':'));
            armored += &[&[BEGIN][..], &headers, &[""], &data, &[END, ""]].concat().join("\n");
        }
        if armored.is_empty() {
            return Err("this file holds no OpenPGP public key, armored or binary");
        }
        Ok(Self { extension: "asc", bytes: armored.into_bytes() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_armored_key_is_the_same_however_it_was_saved() {
        let clean = format!("{BEGIN}\nComment: a\n\nmDME\nZm9v\n=abcd\n{END}\n");
        let pasted = format!("Our key:\n  {}", clean.replace('\n', " \n\n  "));
        for saved in [clean.clone(), format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean.trim().into(), pasted] {
            let key = Key::parse(saved.as_bytes()).unwrap();
            assert_eq!((key.extension, &key.bytes[..]), ("asc", clean.as_bytes()), "{saved:?}");
        }
    }

    #[test]
    fn what_is_no_public_key_is_refused_with_its_cause() {
        for (bytes, cause) in [
            (&b"<html>404</html>"[..], "no OpenPGP public key"),
            (b"", "no OpenPGP public key"),
            (BEGIN.as_bytes(), "cut off"),
            (b"-----BEGIN PGP PRIVATE KEY BLOCK-----", "private"),
            (b"\xff\xfe-\0", "UTF-16"),
            (b"\x94\x58\x04", "private"),
            (b"\0\0\0\x20\x01\x01\0\x02KBXf", "keybox"),
        ] {
            assert!(Key::parse(bytes).err().unwrap().contains(cause), "{cause}");
        }
    }
}

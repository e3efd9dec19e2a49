//! Digests, password hashes and Base64.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE};
use base64ct::{Base64ShaCrypt, Encoding};
use minijinja::Value;
use sha2::Digest;
use uuid::Uuid;

use super::call::{Argument, Call, Entry};
use crate::render::budget::{self, Outcome, invalid};

pub(super) const FILTERS: &[Entry] = &[
    ("hash", |call| hash(call, &call.take(["hashtype"])?[0].text_or("sha1")?)),
    ("checksum", |call| hash(call, "sha1")),
    ("sha1", |call| hash(call, "sha1")),
    ("md5", |call| hash(call, "md5")),
    ("to_uuid", to_uuid),
    ("password_hash", password_hash),
    ("b64encode", encode),
    ("b64decode", decode),
];

/// The namespace in which Ansible makes UUIDs.
const UUID_NAMESPACE: &str = "361e6d51-faec-444a-9079-341386da8e2e";

/// A secret may be bytes that are not text.
fn bytes(call: &Call) -> Outcome<Vec<u8>> {
    call.value.as_bytes().map_or_else(|| call.subject().text().map(String::into_bytes), |bytes| Ok(bytes.to_vec()))
}

fn hash(call: &Call, algorithm: &str) -> Outcome {
    let bytes = bytes(call)?;
    budget::read(bytes.len() + 256)?;
    Ok(Value::from(match algorithm.to_lowercase().as_str() {
        "md5" => hex::encode(md5::Md5::digest(bytes)),
        "sha1" => hex::encode(sha1::Sha1::digest(bytes)),
        "sha224" => hex::encode(sha2::Sha224::digest(bytes)),
        "sha256" => hex::encode(sha2::Sha256::digest(bytes)),
        "sha384" => hex::encode(sha2::Sha384::digest(bytes)),
        "sha512" => hex::encode(sha2::Sha512::digest(bytes)),
        _ => return Err(invalid("`hash` takes md5, sha1, sha224, sha256, sha384 or sha512")),
    }))
}

fn to_uuid(call: &mut Call) -> Outcome {
    let [namespace] = call.take(["namespace"])?;
    let namespace = Uuid::try_parse(&namespace.text_or(UUID_NAMESPACE)?).map_err(|_| namespace.wrong("a UUID"))?;
    let digest = sha1::Sha1::new().chain_update(namespace).chain_update(bytes(call)?).finalize();
    let uuid = uuid::Builder::from_sha1_bytes(std::array::from_fn(|index| digest[index])).into_uuid();
    Ok(Value::from(uuid.to_string()))
}

fn password_hash(call: &mut Call) -> Outcome {
    let [scheme, salt, _, rounds] = call.take(["hashtype", "salt", "salt_size", "rounds"])?;
    let is_sha512 = match scheme.text_or("sha512")?.trim_end_matches("_crypt") {
        "sha512" => true,
        "sha256" => false,
        _ => return Err(invalid("`password_hash` takes sha512 or sha256; keep another kind of hash as a secret")),
    };
    if salt.given().is_none() {
        return Err(invalid(
            "`password_hash` without a salt would differ at every rendering; \
             write `password_hash('sha512', (node | hash('sha256'))[:16])`",
        ));
    }
    let salt = salt.text()?;
    if salt.len() > 16 || !salt.chars().all(|letter| letter.is_ascii_alphanumeric() || "./".contains(letter)) {
        return Err(invalid("a salt has up to 16 letters, digits, dots and slashes"));
    }
    // The defaults are those of passlib, which Ansible uses.
    let rounds = rounds.count_or(if is_sha512 { 656_000 } else { 535_000 })?;
    let password = bytes(call)?;
    budget::read(rounds.saturating_add(password.len()).saturating_mul(64 + 2 * password.len()))?;
    let params = sha_crypt::Params::new(rounds as u32).map_err(|_| invalid("`rounds` is at least 1000"))?;
    let digest = match is_sha512 {
        true => sha_crypt::sha512_crypt(&password, salt.as_bytes(), params).to_vec(),
        false => sha_crypt::sha256_crypt(&password, salt.as_bytes(), params).to_vec(),
    };
    // The format takes one byte from each third of the digest in turn, and rotates each such group one step further.
    let third = digest.len() / 3;
    let mut shuffled = Vec::new();
    for index in 0..third {
        let mut group = [2 * third, third, 0].map(|start| digest[start + index]);
        if is_sha512 {
            group.rotate_right(index % 3)
        } else {
            group.rotate_left(index % 3)
        }
        shuffled.extend(group);
    }
    shuffled.extend(&digest[3 * third..]);
    let rounds = if rounds == 5000 { String::new() } else { format!("rounds={rounds}$") };
    let id = if is_sha512 { 6 } else { 5 };
    Ok(Value::from(format!("${id}${rounds}{salt}${}", Base64ShaCrypt::encode_string(&shuffled))))
}

fn is_utf16(encoding: &Argument) -> Outcome<bool> {
    match encoding.text_or("utf-8")?.to_lowercase().replace(['-', '_'], "").as_str() {
        "utf8" | "ascii" => Ok(false),
        "utf16le" => Ok(true),
        _ => Err(invalid("`encoding` takes utf-8 or utf-16-le")),
    }
}

fn encode(call: &mut Call) -> Outcome {
    let [encoding, for_urls] = call.take(["encoding", "urlsafe"])?;
    let bytes = match is_utf16(&encoding)? {
        true => call.subject().text()?.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        false => bytes(call)?,
    };
    budget::make(bytes.len() / 3, 4)?;
    Ok(Value::from(if for_urls.flag_or(false) { BASE64_URL_SAFE } else { BASE64_STANDARD }.encode(bytes)))
}

/// What does not decode to text can still be the whole `content` of a file.
fn decode(call: &mut Call) -> Outcome {
    let [encoding, _] = call.take(["encoding", "urlsafe"])?;
    let mut text = call.subject().text()?.replace('-', "+").replace('_', "/");
    text.retain(|letter| !letter.is_whitespace() && letter != '=');
    let bytes = BASE64_STANDARD_NO_PAD.decode(text).map_err(|_| invalid("`b64decode` was not given Base64"))?;
    if is_utf16(&encoding)? {
        let units: Vec<u16> = bytes.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]])).collect();
        return String::from_utf16(&units).map(Value::from).map_err(invalid);
    }
    Ok(String::from_utf8(bytes).map_or_else(|binary| Value::from_bytes(binary.into_bytes()), Value::from))
}

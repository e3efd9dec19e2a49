//! `random` and `shuffle`. With the same seed they choose as Python does, so a host keeps what Ansible gave it.

use minijinja::Value;
use rand_mt::Mt;
use sha2::{Digest, Sha512};

use super::call::{Argument, Call, Entry};
use super::support::{number_in, text_meets_number};
use crate::render::budget::{self, Outcome, invalid};

pub(super) const FILTERS: &[Entry] = &[("random", random), ("shuffle", shuffle)];

/// Python seeds with a big number: the seed itself, or the bytes of text followed by their SHA-512.
fn generator(call: &Call, seed: &Argument) -> Outcome<Mt> {
    let name = call.name;
    let unseeded =
        || invalid(format!("`{name}` without a seed would differ at every rendering; write `{name}(seed=node)`"));
    let big_endian = match seed.given().ok_or_else(unseeded)?.as_str() {
        Some(text) => [text.as_bytes(), &Sha512::digest(text)].concat(),
        None => seed.int()?.unsigned_abs().to_be_bytes().to_vec(),
    };
    budget::read(4096 + 4 * big_endian.len())?;
    let word = |bytes: &[u8]| bytes.iter().fold(0, |word, byte| word << 8 | u32::from(*byte));
    let mut key: Vec<u32> = big_endian.rchunks(4).map(word).collect();
    while key.len() > 1 && key.pop_if(|word| *word == 0).is_some() {}
    Ok(Mt::new_with_key(key))
}

/// A number below `limit`: as many bits as that has, drawn until they fit.
fn below(generator: &mut Mt, limit: u64) -> Outcome<u64> {
    let bits = limit.checked_ilog2().ok_or_else(|| invalid("there is nothing to choose from"))? + 1;
    loop {
        let low = u64::from(generator.next_u32() >> 32u32.saturating_sub(bits));
        let high = if bits > 32 { u64::from(generator.next_u32() >> (64 - bits)) } else { 0 };
        if high << 32 | low < limit {
            return Ok(high << 32 | low);
        }
    }
}

fn random(call: &mut Call) -> Outcome {
    let [start, step, seed] = call.take(["start", "step", "seed"])?;
    let mut generator = generator(call, &seed)?;
    if number_in(&call.value).is_some_and(|_| !call.is_ansible()) {
        return Err(text_meets_number(&call.value, "`random`"));
    }
    if !call.value.is_number() {
        let items = call.subject().items()?;
        return Ok(items[below(&mut generator, items.len() as u64)? as usize].clone());
    }
    let start = i128::from(start.int_or(0)?);
    let step = i128::from(step.int_or(1)?.max(1));
    let choices = (i128::from(call.subject().int()?) - start + step - 1) / step;
    Ok(Value::from(start + step * i128::from(below(&mut generator, u64::try_from(choices).unwrap_or(0))?)))
}

fn shuffle(call: &mut Call) -> Outcome {
    let [seed] = call.take(["seed"])?;
    let mut generator = generator(call, &seed)?;
    let mut items = call.subject().items()?;
    for last in (1..items.len()).rev() {
        items.swap(last, below(&mut generator, last as u64 + 1)? as usize);
    }
    Ok(Value::from(items))
}

//! Filters for sizes, powers and times.

use jiff::Timestamp;
use minijinja::Value;

use super::call::{Call, Entry};
use crate::render::budget::{self, Outcome, invalid};

pub(super) const FILTERS: &[Entry] = &[
    ("human_readable", human_readable),
    ("human_to_bytes", human_to_bytes),
    ("filesizeformat", |call| {
        let [is_binary] = call.take(["binary"])?;
        Ok(minijinja_contrib::filters::filesizeformat(call.subject().float()?, Some(is_binary.flag_or(false))).into())
    }),
    ("pow", |call| real(call.subject().float()?.powf(call.take(["y"])?[0].float()?))),
    ("log", |call| {
        let number = call.subject().float()?;
        real(match base(call)? {
            None => number.ln(),
            Some(10.0) => number.log10(),
            Some(base) => number.ln() / base.ln(),
        })
    }),
    ("root", |call| {
        let number = call.subject().float()?;
        real(base(call)?.filter(|base| *base != 2.0).map_or(number.sqrt(), |base| number.powf(base.recip())))
    }),
    ("strftime", strftime),
];

/// Each is 1024 times the one before.
const UNITS: &str = "BKMGTPEZY";

fn base(call: &Call) -> Outcome<Option<f64>> {
    let [base] = call.take(["base"])?;
    base.given().map(|_| base.float()).transpose()
}

fn real(number: f64) -> Outcome {
    if number.is_finite() { Ok(Value::from(number)) } else { Err(invalid("the result is not a number")) }
}

fn power_of(unit: &str) -> Outcome<usize> {
    let power = unit.chars().next().and_then(|letter| UNITS.find(letter.to_ascii_uppercase()));
    power.ok_or_else(|| invalid(format!("a unit starts with one of the letters {UNITS}")))
}

fn human_readable(call: &mut Call) -> Outcome {
    let [is_bits, unit] = call.take(["isbits", "unit"])?;
    let size = call.subject().float()?;
    let power = match unit.given() {
        Some(_) => power_of(&unit.text()?)?,
        None => (1..UNITS.len()).take_while(|power| size >= 1024f64.powi(*power as i32)).count(),
    };
    let name = if is_bits.flag_or(false) { "bits" } else { "Bytes" };
    let unit = if power == 0 { name.to_owned() } else { format!("{}{}", &UNITS[power..=power], &name[..1]) };
    Ok(Value::from(format!("{:.2} {unit}", size / 1024f64.powi(power as i32))))
}

fn human_to_bytes(call: &mut Call) -> Outcome {
    let [usual_unit, _] = call.take(["default_unit", "isbits"])?;
    let text = call.subject().text()?;
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number: f64 = number.trim().parse().map_err(|_| invalid("`human_to_bytes` takes a size such as 10M"))?;
    let after_letter = unit.trim_end().chars().skip(1).collect::<String>().to_lowercase();
    let is_word = ["byte", "bit"].iter().any(|word| unit.to_lowercase().contains(word));
    if !is_word && !matches!(after_letter.as_str(), "" | "b" | "ib") {
        return Err(invalid("`human_to_bytes` takes a size such as 10M"));
    }
    let power = power_of(&if unit.is_empty() { usual_unit.text_or("B")? } else { unit.to_owned() })?;
    Ok(Value::from((number * 1024f64.powi(power as i32)).round_ties_even() as i128))
}

fn strftime(call: &mut Call) -> Outcome {
    let [second, is_utc] = call.take(["second", "utc"])?;
    if second.given().is_none() || !is_utc.flag_or(false) {
        return Err(invalid("a rendering must be repeatable, so write `strftime(seconds, utc=true)`"));
    }
    let format = call.subject().text()?;
    budget::make(format.len(), 64)?;
    let time = Timestamp::from_second(second.float()? as i64).map_err(invalid)?;
    jiff::fmt::strtime::format(format, time).map(Value::from).map_err(invalid)
}

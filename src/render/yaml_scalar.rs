//! Unquoted scalars as Ansible reads them, by the rules of YAML 1.1.

use minijinja::Value;

/// What YAML 1.1 reads an unquoted scalar as; `None` if that is text.
pub(super) fn read(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::from(()),
        "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Value::from(true),
        "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Value::from(false),
        ".nan" | ".NaN" | ".NAN" => Value::from(f64::NAN),
        _ => {
            let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
            let sign = if text.starts_with('-') { -1 } else { 1 };
            if matches!(unsigned, ".inf" | ".Inf" | ".INF") {
                return Some(Value::from(f64::INFINITY * f64::from(sign)));
            }
            let starts_well = unsigned.starts_with(|first: char| first.is_ascii_digit()) || text.starts_with('.');
            let digits = (starts_well && text.len() <= 64).then(|| unsigned.replace('_', ""))?;
            match integer(&digits) {
                Some(whole) => Value::from(whole * i128::from(sign)),
                None => Value::from(float(&digits)? * f64::from(sign)),
            }
        }
    })
}

fn integer(digits: &str) -> Option<i128> {
    let parse = |digits: &str, radix| i128::from_str_radix(digits, radix).ok().filter(|_| !digits.contains(['+', '-']));
    match digits.split_at_checked(2) {
        Some(("0x", hexadecimal)) => parse(hexadecimal, 16),
        Some(("0b", binary)) => parse(binary, 2),
        _ if digits.starts_with('0') => parse(digits, 8),
        // `1:30` counts in sixties.
        _ => digits.split(':').enumerate().try_fold(0, |sum: i128, (index, part)| {
            let part = parse(part, 10).filter(|number| index == 0 || (*number < 60 && part.len() <= 2))?;
            sum.checked_mul(60)?.checked_add(part)
        }),
    }
}

/// It needs a point, and a sign in its exponent.
fn float(digits: &str) -> Option<f64> {
    let has_sign = digits.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.starts_with(['+', '-']));
    digits.parse().ok().filter(|_| digits.contains('.') && has_sign)
}

/// A date, perhaps with a time. Templates see it as text.
pub(super) fn is_time(text: &str) -> bool {
    let shape: String =
        text.chars().take(19).map(|letter| if letter.is_ascii_digit() { '0' } else { letter }).collect();
    matches!(shape.as_str(), "0000-00-00" | "0000-00-00T00:00:00" | "0000-00-00 00:00:00")
}

//! A file of plain values that is not a part of a site, such as a node's facts.

use super::{Faults, shape, yaml};
use crate::render::value;

/// Reads JSON, or else YAML as a site's is read. `name` is for the error.
pub fn plain_data(name: &str, text: &str) -> Result<serde_json::Value, String> {
    let text = text.trim_start_matches('\u{feff}');
    // JSON would make 24.1 of the version 24.10, which the YAML reader keeps as it is written.
    let has_fraction = |map: &serde_json::Map<String, serde_json::Value>| map.values().any(serde_json::Value::is_f64);
    if let Ok(json) = serde_json::from_str::<serde_json::Value>(text)
        && !json.as_object().is_some_and(has_fraction)
    {
        return Ok(json);
    }
    let mut faults = Faults::default();
    let parsed = yaml::parse(&name.into(), text, &mut faults);
    match faults.into_vec().first() {
        Some(fault) => Err(format!("{}: {}", fault.place, fault.message)),
        None => Ok(parsed.map(|yaml| value::json(&shape::literal(&yaml))).unwrap_or_default()),
    }
}

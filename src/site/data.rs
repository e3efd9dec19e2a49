//! A file of plain values that is not a part of a site, such as a node's facts.

use super::{Faults, shape, yaml};
use crate::render::value;

/// Reads JSON, or else YAML as a site's is read. `name` is for the error.
pub fn plain_data(name: &str, text: &str) -> Result<serde_json::Value, String> {
    let text = text.trim_start_matches('\u{feff}');
    if let Ok(json) = serde_json::from_str(text) {
        return Ok(json);
    }
    let mut faults = Faults::default();
    let parsed = yaml::parse(&name.into(), text, &mut faults);
    match faults.into_vec().first() {
        Some(fault) => Err(format!("{}: {}", fault.place, fault.message)),
        None => Ok(parsed.map(|yaml| value::json(&shape::literal(&yaml))).unwrap_or_default()),
    }
}

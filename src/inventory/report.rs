//! A module report: as a provisioner posts it, as it is kept, and as `status` shows it.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::model::Digest;

const MAX_NAME_BYTES: usize = 255;
const MAX_REASON_BYTES: usize = 16 * 1024;
const MAX_WAITED_BYTES: usize = 4096;
pub(super) const MAX_WAITS_FOR: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ModuleStatus {
    Applied,
    Waiting,
    Failed,
    Removed,
}

/// What a provisioner says about one module on one node.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ModuleReport {
    pub node: String,
    pub module: String,
    pub status: ModuleStatus,
    /// Why it failed. Anyone who may see the status sees the first line.
    pub reason: Option<String>,
    /// The values that it waits for.
    #[schema(required = false)]
    pub waits_for: Vec<String>,
    /// The digest of the templates that the report is about. Without it, a report never counts as applied.
    pub templates: Option<String>,
    /// An RFC 3339 time; by default, when the report arrives.
    #[schema(value_type = Option<String>)]
    pub at: Option<Timestamp>,
}

/// Says which field of a report is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadReport(pub(super) String);

impl ModuleReport {
    /// Reads a posted body.
    pub fn parse(body: &[u8]) -> Result<Self, BadReport> {
        let fields =
            serde_json::from_slice(body).map_err(|error| BadReport(format!("the report is not JSON: {error}")))?;
        let Value::Object(fields) = fields else {
            return Err(BadReport("the report must be a JSON object with `node`, `module` and `status`".into()));
        };
        let mut fields = Posted(fields);
        let report = Self {
            node: fields.name("node")?,
            module: fields.name("module")?,
            status: fields.status()?,
            reason: fields.text("reason", MAX_REASON_BYTES)?,
            waits_for: fields.waits_for()?,
            templates: fields.text("templates", MAX_NAME_BYTES)?,
            at: fields.at()?,
        };
        match fields.0.keys().next() {
            Some(unknown) => Err(bad(
                &format!("{:.64}", unknown.escape_debug().to_string()),
                "is not known; the fields are node, module, status, reason, waits-for, templates and at",
            )),
            None => Ok(report),
        }
    }
}

fn bad(field: &str, problem: &str) -> BadReport {
    BadReport(format!("the report's field `{field}` {problem}"))
}

/// The fields that have not been read yet.
struct Posted(Map<String, Value>);

impl Posted {
    /// A blank counts as left out, since that is what a script's unset variable gives.
    fn text(&mut self, field: &str, limit: usize) -> Result<Option<String>, BadReport> {
        match self.0.remove(field) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) if text.len() > limit => Err(bad(field, &format!("is over {limit} bytes long"))),
            Some(Value::String(text)) => Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())),
            Some(_) => Err(bad(field, "must be a string")),
        }
    }

    fn name(&mut self, field: &str) -> Result<String, BadReport> {
        let name = self.text(field, MAX_NAME_BYTES)?.ok_or_else(|| bad(field, "is missing"))?;
        if name.contains(char::is_control) { Err(bad(field, "holds a control character")) } else { Ok(name) }
    }

    fn status(&mut self) -> Result<ModuleStatus, BadReport> {
        match self.name("status")?.to_ascii_lowercase().as_str() {
            "applied" => Ok(ModuleStatus::Applied),
            "waiting" => Ok(ModuleStatus::Waiting),
            "failed" => Ok(ModuleStatus::Failed),
            "removed" => Ok(ModuleStatus::Removed),
            _ => Err(bad("status", "must be applied, waiting, failed or removed")),
        }
    }

    fn waits_for(&mut self) -> Result<Vec<String>, BadReport> {
        let names: Option<Vec<String>> = serde_json::from_value(self.0.remove("waits-for").unwrap_or_default())
            .map_err(|_| bad("waits-for", "must be a list of strings"))?;
        let names = names.unwrap_or_default();
        if names.len() > MAX_WAITS_FOR || names.iter().any(|name| name.len() > MAX_WAITED_BYTES) {
            let limit = format!("may hold {MAX_WAITS_FOR} names of up to {MAX_WAITED_BYTES} bytes");
            return Err(bad("waits-for", &limit));
        }
        Ok(names)
    }

    fn at(&mut self) -> Result<Option<Timestamp>, BadReport> {
        let at = self.text("at", MAX_NAME_BYTES)?.map(|text| text.parse()).transpose();
        at.map_err(|_| bad("at", "must be an RFC 3339 time, such as 2026-01-02T03:04:05Z"))
    }
}

/// What a report says, apart from when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Finding {
    pub status: ModuleStatus,
    pub reason: Option<String>,
    pub waits_for: Vec<String>,
}

impl Finding {
    pub fn plain(status: ModuleStatus) -> Self {
        Self { status, reason: None, waits_for: Vec::new() }
    }

    pub fn failed(reason: &str) -> Self {
        Self { reason: Some(reason.to_owned()), ..Self::plain(ModuleStatus::Failed) }
    }
}

/// The last report to arrive about a module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Kept {
    pub finding: Finding,
    pub templates: Option<String>,
    pub at: Timestamp,
    pub arrived: Timestamp,
}

impl Kept {
    pub fn is_on(&self, digest: &Digest) -> bool {
        self.templates.as_ref().is_some_and(|text| text.parse::<Digest>().as_ref() == Ok(digest))
    }

    /// Scripts give whole seconds, so within that second the time of arrival tells which came first.
    pub fn is_older_than(&self, time: Timestamp) -> bool {
        let slack = if self.at.subsec_nanosecond() == 0 { SignedDuration::from_secs(1) } else { SignedDuration::ZERO };
        self.at < time && (time.duration_since(self.at) >= slack || self.arrived < time)
    }
}

/// A report's status, or `pending` when there is none yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ModuleState {
    Pending,
    Applied,
    Waiting,
    Failed,
    Removed,
}

impl ModuleState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Applied => "applied",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::Removed => "removed",
        }
    }
}

/// One provisioned module: what was sent, beside what was reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ModuleDelivery {
    pub module: String,
    /// The digest in the newest send.
    pub wanted: Option<Digest>,
    /// The digest in the last report.
    pub templates: Option<String>,
    pub status: ModuleState,
    pub waits_for: Vec<String>,
    /// Lines after the first may quote a command's output.
    pub reason: Option<String>,
    #[schema(value_type = Option<String>)]
    pub at: Option<Timestamp>,
    /// Another program places its files.
    pub external: bool,
}

impl ModuleDelivery {
    pub(super) fn new(module: String, wanted: Option<Digest>, external: bool, report: Option<Kept>) -> Self {
        let status = match report.as_ref().map(|report| report.finding.status) {
            None => ModuleState::Pending,
            Some(ModuleStatus::Applied) => ModuleState::Applied,
            Some(ModuleStatus::Waiting) => ModuleState::Waiting,
            Some(ModuleStatus::Failed) => ModuleState::Failed,
            Some(ModuleStatus::Removed) => ModuleState::Removed,
        };
        let (templates, waits_for, reason, at) = report
            .map(|Kept { finding, templates, at, .. }| (templates, finding.waits_for, finding.reason, Some(at)))
            .unwrap_or_default();
        Self { module, wanted, templates, status, waits_for, reason, at, external }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(field: &str, value: Value) -> Result<ModuleReport, BadReport> {
        let mut report = json!({"node": "n", "module": "web", "status": "failed"});
        report[field] = value;
        ModuleReport::parse(report.to_string().as_bytes())
    }

    #[test]
    fn a_malformed_report_names_its_field() {
        for (field, value) in [
            ("node", Value::Null),
            ("node", json!("a\0b")),
            ("module", json!("")),
            ("module", json!(7)),
            ("status", json!("done")),
            ("status", Value::Null),
            ("reason", json!("x".repeat(MAX_REASON_BYTES + 1))),
            ("waits-for", json!("key")),
            ("waits-for", json!(vec!["key"; MAX_WAITS_FOR + 1])),
            ("templates", json!(["a"])),
            ("at", json!("yesterday")),
            ("template", json!("abc")),
        ] {
            let error = with(field, value).unwrap_err().to_string();
            assert!(error.contains(&format!("`{field}`")), "{field}: {error}");
        }
        assert!(ModuleReport::parse(b"{").unwrap_err().to_string().contains("not JSON"));
        assert!(ModuleReport::parse(b"[]").unwrap_err().to_string().contains("object"));
    }

    #[test]
    fn blanks_nulls_and_letter_case_are_read_as_meant() {
        let plain = with("reason", Value::Null).unwrap();
        for (field, value) in
            [("status", json!("FAILED")), ("templates", json!("")), ("at", json!("")), ("waits-for", Value::Null)]
        {
            assert_eq!(with(field, value).unwrap(), plain, "{field}");
        }
        assert_eq!(with("at", json!("2026-01-02T04:04:05+01:00")).unwrap().at, "2026-01-02T03:04:05Z".parse().ok());
    }
}

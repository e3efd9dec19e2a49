//! `node.yaml`: what a node tells the fleet about itself, and the reading of it as untrusted input.

use anyhow::{Context, Result, anyhow, ensure};
use git2::{Oid, Repository};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::flatten::flatten;
use super::identity::Identity;
use crate::git::headline;
use crate::inventory::DeliveryState;
use crate::model::yaml::Dialect;
use crate::model::{Facts, RevisionNo};
use crate::store::signing::{self, Signer};

pub const FILE: &str = "node.yaml";

/// For the report, and for the commit and the tree that lead to it.
const LARGEST_OBJECT: usize = 64 << 10;
/// A larger fact is left out of the report, which must stay readable.
const LARGEST_FACT: usize = 8 << 10;
/// The lines of a failure's output that a report holds, and the characters of each.
const OUTPUT_LINES: usize = 20;
const OUTPUT_WIDTH: usize = 200;

/// The start of the line that has the facts, as JSON.
const FACTS: &str = "facts: ";
/// The start of the last line, which signs every byte before it.
const SIGNATURE: &str = "signature: ";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    pub node: String,
    /// The revision in force.
    pub revision: Option<RevisionNo>,
    /// The site's commit in force.
    pub commit: Option<String>,
    pub ready: bool,
    pub delivery: DeliveryState,
    /// Only its first line is published.
    pub reason: Option<String>,
    /// The other lines of a failure's reason, if the site asks for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The site's commit that `delivery` is about. After a rollback or a refusal it is not the one in force, and a
    /// commit that changes nothing for this node still counts as delivered.
    pub delivery_commit: Option<String>,
    pub holding: Option<Holding>,
    /// Those that the revision in force names. `None` leaves them as they were last reported.
    #[serde(default)]
    pub facts: Option<Facts>,
}

/// A newer commit that the node has seen and does not take yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub commit: String,
    pub reason: String,
    /// When the node's window opens, by its own clock, if that is what it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opens: Option<Timestamp>,
}

impl NodeState {
    /// With each reason cut to what anyone may see.
    pub(super) fn public(&self) -> Self {
        let holding = self.holding.clone().map(|held| Holding { reason: headline(&held.reason), ..held });
        Self {
            reason: self.reason.as_deref().map(headline),
            output: self.output.as_deref().map(last_lines),
            holding,
            ..self.clone()
        }
    }

    /// Where it stands in a rollout, leaving aside repairs and the wording of reasons.
    pub(super) fn stage(&self) -> impl PartialEq + '_ {
        (self.delivery, &self.delivery_commit, self.holding.as_ref().map(|held| &held.commit))
    }
}

/// All of `node.yaml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub state: NodeState,
    /// When its delivery, or the commit that it holds for, last changed, by its own clock.
    pub since: Option<Timestamp>,
    pub identity: Identity,
    /// The public key whose signature it bears.
    #[serde(default)]
    pub signer: Option<String>,
}

impl Published {
    /// The text of `node.yaml`.
    pub(super) fn signed_by(&self, signer: Option<&Signer>) -> Result<String> {
        let text = self.to_yaml();
        let signature = signer.map(|signer| signer.sign(&text)).transpose()?;
        Ok(text + &signature.map(|signature| format!("{SIGNATURE}{signature}\n")).unwrap_or_default())
    }

    pub(super) fn to_yaml(&self) -> String {
        let field = |out: &mut String, depth, key: &str, value: &str| {
            Dialect::Mirror.field(out, &"  ".repeat(depth), key, value);
        };
        let (state, mut out) = (&self.state, String::new());
        let optional = |out: &mut String, depth, key, value: Option<&str>| match value {
            Some(value) => field(out, depth, key, value),
            None => out.push_str(&format!("{}{key}: null\n", "  ".repeat(depth))),
        };
        field(&mut out, 0, "node", &state.node);
        field(&mut out, 0, "machine", &self.identity.machine);
        field(&mut out, 0, "database", &self.identity.database);
        optional(&mut out, 0, "revision", state.revision.map(|number| number.to_string()).as_deref());
        optional(&mut out, 0, "commit", state.commit.as_deref());
        field(&mut out, 0, "ready", &state.ready.to_string());
        optional(&mut out, 0, "since", self.since.map(|at| format!("{at:.3}")).as_deref());
        out.push_str("delivery:\n");
        field(&mut out, 1, "state", state.delivery.as_str());
        optional(&mut out, 1, "commit", state.delivery_commit.as_deref());
        optional(&mut out, 1, "reason", state.reason.as_deref());
        state.output.iter().for_each(|output| field(&mut out, 1, "output", output));
        if let Some(held) = &state.holding {
            out.push_str("holding:\n");
            field(&mut out, 1, "commit", &held.commit);
            field(&mut out, 1, "reason", &held.reason);
            held.opens.iter().for_each(|opens| field(&mut out, 1, "opens", &opens.to_string()));
        }
        out + &state.facts.as_ref().and_then(facts_line).unwrap_or_default()
    }

    /// The subject of the commit that brings it.
    pub(super) fn subject(&self) -> String {
        let state = &self.state;
        let what = match (&state.holding, &state.delivery_commit, state.revision) {
            (Some(held), ..) => format!("holding before commit {:.12}", held.commit),
            (_, Some(commit), _) => format!("commit {commit:.12} {}", state.delivery.as_str()),
            (_, _, Some(revision)) if state.delivery != DeliveryState::Failed => {
                format!("revision {revision} {}", state.delivery.as_str())
            }
            _ => format!("delivery {}", state.delivery.as_str()),
        };
        format!("Node: {what}, {}", if state.ready { "ready" } else { "not ready" })
    }

    /// Reads the report in a commit. No error quotes it, and nothing large is loaded.
    pub fn read(repo: &Repository, commit: Oid) -> Result<Self> {
        let odb = repo.odb()?;
        let small = |id, what: &str| {
            let (size, _) = odb.read_header(id).map_err(|_| anyhow!("its branch is too large to fetch, or damaged"))?;
            ensure!(size <= LARGEST_OBJECT, "{what} is larger than {} KiB", LARGEST_OBJECT >> 10);
            Ok(id)
        };
        let commit = repo.find_commit(small(commit, "its commit")?).ok().context("its commit is malformed")?;
        let tree = repo.find_tree(small(commit.tree_id(), "its tree")?).ok().context("its tree is malformed")?;
        let entry = tree.get_name(FILE).context("its branch has no node.yaml")?;
        let blob = repo.find_blob(small(entry.id(), FILE)?).ok().context("node.yaml is not a file")?;
        let text = str::from_utf8(blob.content()).ok().context("node.yaml is not text")?;
        Self::from_yaml(text).map_err(|error| anyhow!("node.yaml is malformed: {error}"))
    }

    /// Unknown fields are passed over, since a newer agent may have written them.
    fn from_yaml(text: &str) -> Result<Self> {
        let fields = flatten(text)?;
        let facts = text.lines().find_map(|line| serde_json::from_str(line.strip_prefix(FACTS)?).ok());
        let signer = signer_of(text);
        let text = |key: &str| fields.get(key).map(|text| headline(text));
        let commit = |key: &str| match fields.get(key) {
            Some(id) if id.len() != 40 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Err(anyhow!("{key} is not a commit id"))
            }
            id => Ok(id.map(|id| id.to_ascii_lowercase())),
        };
        let delivery = text("delivery.state").context("it has no delivery.state")?;
        let delivery = DeliveryState::ALL.into_iter().find(|state| state.as_str().eq_ignore_ascii_case(&delivery));
        let state = NodeState {
            node: fields.get("node").cloned().context("it names no node")?,
            revision: text("revision").and_then(|number| number.parse().ok()).map(RevisionNo),
            commit: commit("commit")?,
            ready: text("ready").is_some_and(|ready| ready.eq_ignore_ascii_case("true")),
            delivery: delivery.context("delivery.state is not a state")?,
            reason: text("delivery.reason"),
            output: fields.get("delivery.output").map(|output| last_lines(output)),
            delivery_commit: commit("delivery.commit")?,
            holding: commit("holding.commit")?.map(|commit| Holding {
                commit,
                reason: text("holding.reason").unwrap_or_default(),
                opens: text("holding.opens").and_then(|at| at.parse().ok()),
            }),
            facts,
        };
        let identity =
            Identity { machine: text("machine").unwrap_or_default(), database: text("database").unwrap_or_default() };
        Ok(Self { state, since: text("since").and_then(|at| at.parse().ok()), identity, signer })
    }
}

/// The end of a program's output, short and with nothing that steers a terminal.
fn last_lines(output: &str) -> String {
    let lines = output.lines().skip(output.lines().count().saturating_sub(OUTPUT_LINES));
    let fit = |line: &str| headline(&line.replace('\t', " ")).chars().take(OUTPUT_WIDTH).collect();
    lines.map(fit).collect::<Vec<String>>().join("\n")
}

fn facts_line(facts: &Facts) -> Option<String> {
    // JSON leaves some characters bare that YAML does not allow.
    let is_bare =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}'..='\u{ffff}');
    let fits = |json: String| json.len() <= LARGEST_FACT && !json.contains(is_bare);
    let facts: serde_json::Map<_, _> = facts.clone().into_iter().filter(|(_, fact)| fits(fact.to_string())).collect();
    (!facts.is_empty()).then(|| format!("{FACTS}{}\n", serde_json::Value::Object(facts)))
}

fn signer_of(text: &str) -> Option<String> {
    let (signed, last_line) = text.split_at(text.strip_suffix('\n')?.rfind('\n')? + 1);
    signing::signer_of(signed, last_line.strip_prefix(SIGNATURE)?.strip_suffix('\n')?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_read_back_as_written_with_only_the_first_line_of_its_reason() {
        let state = NodeState {
            node: "null".into(),
            revision: Some(RevisionNo(3)),
            commit: Some("1".repeat(40)),
            delivery: DeliveryState::Failed,
            reason: Some("check:up: \"no\"\nthe command's output".into()),
            output: None,
            delivery_commit: Some("a".repeat(40)),
            holding: Some(Holding {
                commit: "b".repeat(40),
                reason: "waiting for canary-1".into(),
                opens: Some(Timestamp::UNIX_EPOCH),
            }),
            ready: true,
            facts: Some([("interfaces".to_owned(), serde_json::json!({"eth0": ["192.0.2.1"], "a: \"b": []}))].into()),
        };
        let identity = Identity { machine: "00e1".into(), database: "ab".into() };
        let report = Published { state: state.public(), since: Some(Timestamp::UNIX_EPOCH), identity, signer: None };
        assert!(!report.to_yaml().contains("output"));
        assert_eq!(Published::from_yaml(&report.to_yaml()).unwrap(), report);
    }

    #[test]
    fn a_signature_holds_for_the_very_bytes_that_were_signed() {
        let signer = crate::store::Store::in_memory().unwrap().vault().signer().unwrap();
        let report =
            Published { state: NodeState { node: "a".into(), ..NodeState::default() }, ..Published::default() };
        let text = report.signed_by(Some(&signer)).unwrap();
        assert_eq!(Published::from_yaml(&text).unwrap().signer, Some(signer.public.clone()));
        for changed in [text.replace("node: a", "node: b"), format!("{text}ready: true\n"), format!("x: 1\n{text}")] {
            assert_eq!(Published::from_yaml(&changed).unwrap().signer, None, "{changed}");
        }
    }

    #[test]
    fn malformed_reports_are_refused_without_being_quoted() {
        let deep = format!("node: {}", "[".repeat(5000));
        for (text, why) in [
            ("", "no delivery.state"),
            ("just words", "no delivery.state"),
            ("a: [b\n", "not YAML"),
            ("a: &x [1]\nb: *x\n", "alias"),
            (&deep, "it is n"),
            ("node: a\ndelivery: {state: splendid}", "not a state"),
            ("node: a\ndelivery: {state: applied, commit: main}", "delivery.commit is not a commit id"),
        ] {
            let error = Published::from_yaml(text).unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }

    #[test]
    fn a_report_from_a_newer_agent_is_read_and_its_reason_cannot_steer_a_terminal() {
        let text = "\u{feff}node: a\r\nnew: [1]\r\ndelivery: {state: Failed, reason: \"\\e[2Jx\\ny\"}\r\n";
        assert_eq!(Published::from_yaml(text).unwrap().state.reason.unwrap(), "\u{fffd}[2Jx");
    }
}

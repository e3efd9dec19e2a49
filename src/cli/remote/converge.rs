//! `plan` and `apply` on other hosts. A site on this machine is sent along, and an `apply` is confirmed.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::confirm::{Confirmer, time_to_settle};
use super::flags::{Line, Request};
use super::pack::{self, Packed};
use super::script::Script;
use super::several::{self, Doing, Ended};
use super::ssh::{Answer, Link, NoAnswer, Ssh};
use crate::api::Code;
use crate::cli::failure::{Exit, Failure, Result};
use crate::cli::output::{PLAIN, first_line};
use crate::cli::report::{self, Wording};
use crate::cli::values;
use crate::model::{Outcome, Report, shell_word};

const DEFAULT_WINDOW: &str = "2m";

/// The first argument is the site's path in the archive, and the others are for `holdfast`.
const WITH_SITE: &str = r#"need_holdfast; make_scratch
mkdir "$scratch/site" && tar -xzmp --no-same-owner -f - -C "$scratch/site" || exit 1
site=$scratch/site/$1; shift
begin; as_root holdfast "$@" "${site%/}" </dev/null"#;

/// The same for every host.
struct Job<'a> {
    typed: &'a Line,
    /// What the host is given, less a site that is sent.
    line: Line,
    site: Option<Packed>,
    /// How long the host waits for a confirmation, if it does.
    window: Option<Duration>,
}

pub fn run(request: &Request, json: bool) -> Result {
    let typed = &request.line;
    let text = |id| typed.value(id).map(|value| value.to_string_lossy());
    let site = text("SITE").map(|site| pack::pack(&values::site(&site)?)).transpose()?.flatten();
    let (mut line, mut window) = (typed.with_flag("json", None), None);
    if site.is_some() {
        line = line.without("SITE").with_flag("sent", None);
    }
    if typed.name() == "apply" && !request.no_confirm {
        let time = text("confirm").unwrap_or(DEFAULT_WINDOW.into());
        window = Some(values::interval(&time).map_err(Failure::usage)?);
        line = line.with_flag("confirm", Some(&time));
    }
    let job = Job { typed, line, site, window };
    several::on_each(request, Ssh::new(request.ask_sudo)?, json, |link, doing| match job.answer(link, doing) {
        Ok(answer) => job.describe(link, &answer, json).unwrap_or_else(Ended::from),
        Err(no_answer) => no_answer.into(),
    })
}

impl Job<'_> {
    fn start(&self, link: &Link, doing: Doing) -> Result<Answer, NoAnswer> {
        let script = match &self.site {
            Some(site) => Script::new(WITH_SITE).args([&site.root]).input(site.archive.clone()),
            None => Script::holdfast(),
        };
        let work = if self.typed.name() == "plan" { "planning" } else { "applying" };
        link.run_noting_start(script.args(self.line.words()), || doing(work))
    }

    /// The final answer, after any confirmation.
    fn answer(&self, link: &Link, doing: Doing) -> Result<Answer, NoAnswer> {
        let started = self.start(link, doing);
        let Some(window) = self.window else { return started };
        let confirmer = Confirmer::new(link, self.typed, window);
        let confirm = |revision| {
            doing("confirming over a new connection");
            confirmer.confirm(revision).map_err(NoAnswer::Other)
        };
        let settle = |answer: Answer| match answer.json::<Value>().ok().filter(|it| !it["confirm_by"].is_null()) {
            Some(report) => {
                std::thread::sleep(time_to_settle(&report, window));
                report["revision"].as_u64().map_or(Ok(answer), confirm)
            }
            None => Ok(answer),
        };
        if !matches!(started, Err(NoAnswer::Lost(_))) {
            return settle(started?);
        }
        // A good revision may break connections too, as when it restarts the network.
        doing("the connection was lost; making a new one");
        let revision = confirmer.awaited_revision().map_err(NoAnswer::Other)?;
        let confirmed = confirm(revision)?;
        if confirmed.exit() == Exit::Failed {
            return Ok(confirmed);
        }
        // That revision could have been somebody else's. If it was ours, applying the site again finds it in force.
        let again = settle(self.start(&link.unshared(), doing)?)?;
        let was_ours =
            again.exit() == confirmed.exit() && again.json::<Value>().is_ok_and(|it| it["revision"] == revision);
        Ok(if was_ours { confirmed } else { again })
    }

    fn describe(&self, link: &Link, answer: &Answer, json: bool) -> Result<Ended> {
        let result: Value = answer.json().map_err(|Failure(mut error)| {
            if error.code == Code::NoAgent {
                error.message = format!(
                    "no agent runs on {}, so nothing there could take back a change that locks you out\n\
                     Start it with `systemctl start holdfast`, or give --no-confirm.",
                    link.host
                );
            }
            error
        })?;
        let mut report = Report::deserialize(&result)?;
        let has = |id| self.typed.has(id);
        let wording = if self.typed.name() == "plan" {
            let site = self.typed.value("SITE").map(|site| format!(" {}", shell_word(&site.to_string_lossy())));
            let replace = if has("replace") { " --replace" } else { "" };
            Wording::Plan { apply: format!("holdfast apply{}{replace}", site.unwrap_or_default()) }
        } else {
            // `--json` has made the host give them.
            report.resources.iter_mut().filter(|_| !has("diff")).for_each(|line| line.diff = None);
            Wording::Apply { whole: has("all") || has("diff") }
        };
        let mut ended = Ended { note: note(&report), result: json.then_some(result), ..Ended::new(answer.exit()) };
        report::describe(ended.text.about_host(&link.host), &report, &wording);
        ended.text.block(0, PLAIN, &answer.err);
        Ok(ended)
    }
}

fn note(report: &Report) -> String {
    let (revision, summary) = (report.revision, report.summary);
    let reason = report.reason.as_deref().map(|reason| format!(": {}", first_line(reason))).unwrap_or_default();
    match report.outcome {
        Outcome::Planned if summary.failed > 0 => format!("{} failed", summary.failed),
        Outcome::Planned if summary.changed + summary.waiting == 0 => "nothing to change".to_owned(),
        Outcome::Planned if summary.waiting == 0 => format!("{} to change", summary.changed),
        Outcome::Planned => format!("{} to change, {} waiting", summary.changed, summary.waiting),
        Outcome::Applied => format!("revision {revision}, {} changed", summary.changed),
        Outcome::Waiting => format!("revision {revision} waits{reason}"),
        Outcome::Failed => format!("revision {revision} failed{reason}"),
        Outcome::RolledBack => format!("revision {revision} was rolled back{reason}"),
    }
}

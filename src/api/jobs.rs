//! Notices about scheduled jobs whose last run failed.

use anyhow::Result;

use super::{Access, Api, Cause, ResourceView};
use crate::engine;
use crate::host::systemd;
use crate::model::{Cancel, Id, Notice, Topic};
use crate::resource::{COMPOSITES, FailedRun};

/// Reading a journal takes a process or two, so only this many failures come with theirs.
const WITH_JOURNAL: usize = 5;

impl Api {
    /// The host is asked each time, so this is true with no agent too. A site with no jobs costs nothing.
    pub(super) fn failed_jobs(&self, access: Access) -> Vec<Notice> {
        self.ask_about_jobs(access).unwrap_or_else(|error| {
            tracing::warn!("cannot tell whether a scheduled job has failed: {error:#}");
            Vec::new()
        })
    }

    /// The failed jobs of these resources. Only a composite can have one, so the host is not asked about others.
    pub fn failed_jobs_of(&self, access: Access, resources: &[ResourceView]) -> Vec<Cause> {
        if resources.iter().all(|resource| resource.parts.is_empty()) {
            return Vec::new();
        }
        let is_theirs = |notice: &&Notice| resources.iter().any(|it| notice.job.as_ref() == Some(&it.id));
        self.failed_jobs(access).iter().filter(is_theirs).map(Cause::of_job).collect()
    }

    fn ask_about_jobs(&self, access: Access) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        for kind in COMPOSITES {
            let parts: Vec<Id> = self.agent.board(|board| {
                board.rows.iter().map(|row| &row.id).filter(|id| kind.runs_by_itself(id)).cloned().collect()
            })?;
            if parts.is_empty() || !systemd::is_running() {
                continue;
            }
            for run in kind.failed_runs(&parts)? {
                let mut message = format!("the last run of {} failed: {}", run.whole, run.how);
                if access.sees_contents() && notices.len() < WITH_JOURNAL {
                    message = format!("{message}\n{}", self.journal_of(&run));
                }
                let remedy = Some(format!("to run it again: `systemctl start {}`", run.unit));
                notices.push(Notice { topic: Topic::Job, job: Some(run.whole), message, remedy, since: run.at });
            }
        }
        Ok(notices)
    }

    fn journal_of(&self, run: &FailedRun) -> String {
        if self.has_sensitive_part(&run.whole).unwrap_or(true) {
            return format!("(the job is sensitive, so its output is only in `journalctl -u {}`)", run.unit);
        }
        self.store().vault().redact(&systemd::journal(&run.unit, &Cancel::default()))
    }

    fn has_sensitive_part(&self, whole: &Id) -> Result<bool> {
        let Some(graph) = self.agent.graph()? else { return Ok(true) };
        let Some(composite) = graph.composites.get(whole) else { return Ok(true) };
        engine::any_sensitive(self.store(), composite.parts.iter().map(|part| &graph.nodes[*part].id))
    }
}

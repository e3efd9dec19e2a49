//! Everything in a status that needs an operator, each as a [`Cause`].

use super::{Cause, Level, ModuleView, ResourceView, Situation, Status};
use crate::model::{AwaitedKey, Notice, State, Topic, WaitCause, shell_word};

/// `setbacks` are the causes that only the stored revisions tell of.
pub(super) fn gather(status: &Status, setbacks: Vec<Cause>) -> Vec<Cause> {
    let push = status.mirror.push.as_ref().and_then(|push| push.error.as_ref());
    let etcd = status.etcd.as_ref().and_then(|link| link.reason.as_ref());
    let errors = [
        (Situation::MirrorFailed, "mirror", status.mirror.error.as_ref()),
        (Situation::PushFailed, "push", push),
        (Situation::EtcdUnreachable, "etcd", etcd),
    ];
    let mut causes = setbacks;
    causes.extend(status.notices.iter().map(|notice| Cause::of_notice(notice, status)));
    causes.extend(status.troubled.iter().filter_map(Cause::of_resource));
    causes.extend(status.modules.iter().filter_map(|module| Cause::of_provisioner(module, status)));
    for (situation, label, error) in errors {
        causes.extend(error.map(|error| Cause::new(situation, label, error.clone())));
    }
    causes.extend(Cause::of_delivery(status, &causes));
    causes
}

impl Cause {
    fn of_notice(notice: &Notice, status: &Status) -> Self {
        let wait = status.waits.iter().find(|wait| wait.cause.topic() == notice.topic);
        let (situation, label) = match notice.topic {
            Topic::Uncommitted if wait.is_some_and(|wait| wait.cause == WaitCause::Confirmation) => {
                (Situation::AwaitsConfirmation, "not confirmed")
            }
            Topic::Uncommitted => (Situation::AwaitsLifeline, "lifeline"),
            Topic::Holding if wait.is_some() => (Situation::AwaitsWindow, "window"),
            Topic::Store => (Situation::Database, "database"),
            Topic::RolledBack if status.delivery.state == "failed" => (Situation::RolledBack, "rolled back"),
            Topic::RolledBack => (Situation::Rejected, "rolled back"),
            Topic::Failed => (Situation::RevisionFailed, "failed"),
            Topic::Site => (Situation::SiteRefused, "site"),
            Topic::Fetch => (Situation::FetchFailed, "fetch"),
            Topic::Holding => (Situation::Holding, "holding"),
            Topic::Drops => (Situation::Undropped, "drops"),
            Topic::Upgrade => (Situation::Note, "upgrade"),
            Topic::Watch => (Situation::Note, "watch"),
            Topic::Job => return Self::of_job(notice),
            Topic::Reboot | Topic::RebootWindow => (Situation::Note, "reboot"),
        };
        Self {
            revision: wait.and_then(|wait| wait.revision),
            until: wait.map(|wait| wait.until),
            ..Self::from_notice(situation, label, notice)
        }
    }

    pub(super) fn of_job(notice: &Notice) -> Self {
        Self::from_notice(Situation::JobFailed, "job failed", notice)
    }

    fn from_notice(situation: Situation, label: &str, notice: &Notice) -> Self {
        let is_command = |remedy: &String| remedy.starts_with("holdfast ") && !remedy.contains('\n');
        Self {
            job: notice.job.clone(),
            since: Some(notice.since),
            advice: notice.remedy.clone().filter(|remedy| !is_command(remedy)),
            command: notice.remedy.clone().filter(is_command),
            ..Self::new(situation, label, notice.message.clone())
        }
    }

    /// `None` for a resource that is well, or is only being worked on.
    pub fn of_resource(resource: &ResourceView) -> Option<Self> {
        let id = shell_word(resource.id.as_str());
        let look_closer = Some(format!("holdfast why {id}"));
        let (situation, advice, command) = match resource.state {
            State::Converged | State::Suspended | State::Pending => return None,
            State::Failed => (Situation::Failed, None, look_closer),
            State::Drifted => (Situation::Drifted, None, look_closer),
            State::Skipped => (Situation::Skipped, None, None),
            State::Waiting => {
                let key = resource.waits_for_keys.first();
                let advice = key.filter(|key| key.mapped).map(|_| "To give a node its value, on that node".to_owned());
                (Situation::Waiting, advice, key.map(AwaitedKey::command))
            }
            State::Contested => (
                Situation::Contested,
                Some("Find what else writes to it, or stop repairing it for a while".to_owned()),
                Some(format!("holdfast pause {id} --for 30m")),
            ),
        };
        Some(Self {
            id: Some(resource.id.clone()),
            part_of: resource.part_of.clone(),
            since: resource.since,
            advice,
            command,
            ..Self::new(situation, resource.state.as_str(), resource.trouble())
        })
    }

    fn of_provisioner(module: &ModuleView, status: &Status) -> Option<Self> {
        let delivery = &status.delivery;
        let is_outdated = match &module.templates {
            // After a rollback, `wanted` is of the revision that failed.
            Some(_) => module.templates != module.wanted && delivery.revision == status.revision,
            None => module.at < delivery.sent && ["pending", "silent"].contains(&delivery.state.as_str()),
        };
        let (situation, what) = match if is_outdated { "pending" } else { module.status.as_str() } {
            _ if !module.external => return None,
            "applied" => return None,
            "failed" => {
                let reason = module.reason.as_deref().unwrap_or("no reason given");
                (Situation::ProvisionerFailed, format!("reports a failure: {reason}"))
            }
            "waiting" if module.waits_for.is_empty() => (Situation::AwaitsProvisioner, "is waiting".to_owned()),
            "waiting" => (Situation::AwaitsProvisioner, format!("waits for {}", module.waits_for.join(", "))),
            _ => (Situation::AwaitsProvisioner, "has not reported on this revision".to_owned()),
        };
        let message = format!("the provisioner of {} {what}", module.module);
        Some(Self { since: module.at, ..Self::new(situation, "provisioner", message) })
    }

    /// A delivery that failed or is overdue is a cause of its own only when none of the `others` explains it.
    fn of_delivery(status: &Status, others: &[Self]) -> Option<Self> {
        let delivery = &status.delivery;
        let explains = |situation| others.iter().any(|other| other.situation == situation);
        let situation = match delivery.state.as_str() {
            _ if others.iter().any(|other| other.revision.is_some() && other.revision == delivery.revision) => {
                return None;
            }
            "failed" if others.iter().all(|other| other.level < Level::Bad) => Situation::DeliveryFailed,
            "silent"
                if ![Situation::Waiting, Situation::Drifted, Situation::AwaitsProvisioner]
                    .into_iter()
                    .any(explains) =>
            {
                Situation::Undelivered
            }
            _ => return None,
        };
        let message = delivery.reason.clone().unwrap_or_else(|| format!("it is {}", delivery.state));
        Some(Self { revision: delivery.revision, since: delivery.at, ..Self::new(situation, "delivery", message) })
    }
}

impl ResourceView {
    /// Why it is not converged, or nothing.
    pub fn trouble(&self) -> String {
        match &self.waits_for[..] {
            [] => self.reason.clone().unwrap_or_default(),
            awaited => format!("waits for {}", awaited.join(", ")),
        }
    }
}

//! How the node stands.

use jiff::Timestamp;

use super::headline::Past;
use super::{
    Access, Account, Api, Counts, DeliveryView, MirrorView, ModuleView, NodeKey, PushView, ResourceView, Result,
    Status, WindowView, setbacks,
};
use crate::inventory::{self, Delivery, ModuleDelivery};
use crate::model::{Board, Counters, DEFAULT_SILENT_AFTER, Notice, Revision, RevisionNo, Row, State, Topic, WaitCause};
use crate::resource::{KINDS, Role};
use crate::store::Incident;

/// How many troubled resources, and how many checks, a status lists.
const LISTED: usize = 100;

/// What metrics are made from.
#[derive(Debug)]
pub struct Figures {
    pub status: Status,
    pub counters: Counters,
}

impl DeliveryView {
    fn of(delivery: Delivery, access: Access) -> Self {
        Self {
            state: delivery.state.as_str().to_owned(),
            at: delivery.at,
            reason: access.reason(delivery.reason.as_deref()),
            revision: delivery.revision,
            sent: delivery.since,
            waits_for: delivery.waits_for,
            seconds: delivery.took,
        }
    }
}

impl ModuleView {
    pub(super) fn of(module: ModuleDelivery, access: Access) -> Self {
        Self {
            module: module.module,
            wanted: module.wanted.map(|digest| digest.to_string()),
            templates: module.templates,
            status: module.status.as_str().to_owned(),
            waits_for: module.waits_for,
            reason: access.reason(module.reason.as_deref()),
            at: module.at,
            external: module.external,
        }
    }
}

impl Status {
    /// The worst of the listed resources that this module declares.
    pub fn worst_trouble_in(&self, module: &str) -> Option<&ResourceView> {
        self.troubled.iter().find(|it| it.module == module || it.also_declared.iter().any(|by| by.module == module))
    }

    /// The revision that awaits confirmation.
    pub fn unconfirmed(&self) -> Option<RevisionNo> {
        self.waits.iter().find(|wait| wait.cause == WaitCause::Confirmation)?.revision
    }

    /// Whether this revision is of the site that the agent follows, and is not committed yet.
    fn is_taking(&self, revision: &Revision) -> bool {
        self.applying == Some(revision.number) && self.follows.as_ref() == Some(&revision.site)
    }

    /// The agent does not look at its source during a transaction, so what it last said of it may be older than that.
    fn forget_last_look(&mut self) {
        self.notices.retain(|notice| !matches!(notice.topic, Topic::Site | Topic::Holding));
        self.waits.retain(|wait| wait.cause != WaitCause::Window);
    }
}

/// The counts, the worst resources and the checks, in one pass over the rows.
fn survey(rows: &[Row], access: Access) -> (Counts, Vec<ResourceView>, Vec<ResourceView>) {
    let judges: Vec<_> =
        KINDS.iter().filter(|kind| kind.role() == Role::Judge).map(|kind| kind.schema().kind).collect();
    let (mut counts, mut troubled, mut checks) = (Counts::default(), Vec::new(), Vec::new());
    for row in rows {
        counts.add(row.state());
        if !row.state().is_well() && counts.of(row.state()) <= LISTED {
            troubled.push(row);
        }
        if checks.len() < LISTED && judges.contains(&row.id.kind()) {
            checks.push(ResourceView::of(row, access));
        }
    }
    troubled.sort_by_key(|row| State::ALL.iter().position(|state| *state == row.state()));
    (counts, troubled.into_iter().take(LISTED).map(|row| ResourceView::of(row, access)).collect(), checks)
}

fn notices(board: &Board, access: Access) -> Vec<Notice> {
    let shown = |notice: &Notice| Notice {
        message: access.reason(Some(&notice.message)).unwrap_or_default(),
        ..notice.clone()
    };
    board.notices.iter().map(shown).collect()
}

impl Api {
    pub fn status(&self, access: Access) -> Result<Status> {
        access.require(Access::Public)?;
        let mut status = self.agent.board(|board| {
            let (counts, troubled, checks) = survey(&board.rows, access);
            Status {
                node: self.node().to_owned(),
                account: Account::default(),
                revision: board.revision,
                commit: board.commit.clone(),
                ready: board.ready(),
                site: board.site.clone(),
                applying: board.applying,
                agent: self.is_resident(),
                changes_allowed: board.changes_allowed,
                version: env!("CARGO_PKG_VERSION").to_owned(),
                counts,
                troubled,
                checks,
                notices: notices(board, access),
                pauses: board.pauses.clone(),
                waits: board.waits.clone(),
                window: None,
                follows: self.agent.follows(),
                suggestions: Vec::new(),
                last_fetch: board.last_fetch,
                last_backup: None,
                delivery: DeliveryView::of(Delivery::default(), access),
                modules: Vec::new(),
                mirror: MirrorView::default(),
                etcd: None,
            }
        })?;
        if let Some(incident) = self.store().incident() {
            status.ready &= !incident.refuses_writes;
            // The engine's own notice of a refused write would say the same again.
            status.notices.retain(|notice| notice.topic != Topic::Store || !incident.refuses_writes);
            let Incident { message, remedy, since, .. } = incident;
            status.notices.insert(0, Notice { topic: Topic::Store, job: None, message, remedy: Some(remedy), since });
        }
        status.notices.extend(self.failed_jobs(access));
        status.mirror = self.mirror(access);
        status.etcd = self.agent.world().link();
        self.annotate(&mut status.troubled);
        // A node that cannot read its database still answers with what it has in memory.
        let past = self.add_records(&mut status, access).and_then(|()| self.past(&status, access));
        let past = past.unwrap_or_else(|error| {
            status.delivery.reason = access.reason(Some(&format!("{error:#}")));
            Past::default()
        });
        let notices: Vec<_> = past.setbacks.iter().map(|setback| setbacks::notice(setback, &status)).collect();
        status.account = Account::of(&status, past);
        status.notices.extend(notices);
        status.notices.sort_by_key(|notice| notice.topic);
        Ok(status)
    }

    fn add_records(&self, status: &mut Status, access: Access) -> anyhow::Result<()> {
        let newest = self.agent.revisions(None, 1)?;
        let silent_after = newest.first().map_or(DEFAULT_SILENT_AFTER, |revision| revision.settings.silent_after());
        let (delivery, modules) = self.store().read(|reader| {
            let delivery = inventory::delivery(reader, self.node(), Timestamp::now(), silent_after)?;
            Ok((delivery, inventory::modules(reader, self.node())?))
        })?;
        status.delivery = DeliveryView::of(delivery, access);
        if newest.first().is_some_and(|newest| status.is_taking(newest)) {
            status.forget_last_look();
        }
        status.modules = modules.into_iter().map(|module| ModuleView::of(module, access)).collect();
        status.site = self.agent.pinned_site()?.or(status.site.take());
        status.window = self.agent.window()?.map(|closed| WindowView { opens: closed.map(|closed| closed.opens) });
        status.suggestions = self.agent.suggestions()?;
        status.last_backup = self.store().last_backup()?;
        Ok(())
    }

    fn mirror(&self, access: Access) -> MirrorView {
        let mirror = self.agent.mirror().status();
        let push = mirror.push_url.is_some().then(|| PushView {
            behind: mirror.pushed != mirror.commit,
            last: mirror.pushed_at,
            error: access.reason(mirror.push_error.as_deref()),
        });
        MirrorView { pending: mirror.lag, error: access.reason(mirror.error.as_deref()), push }
    }

    pub fn figures(&self, access: Access) -> Result<Figures> {
        Ok(Figures { status: self.status(access)?, counters: self.agent.board(|board| board.counters.clone())? })
    }

    /// The key is made when first asked for, which is a write, so this needs a token.
    pub fn node_key(&self, access: Access) -> Result<NodeKey> {
        access.require(Access::ReadOnly)?;
        let keys = self.store().vault().public_keys()?;
        // The key may be new, and the node's report is signed with it from now on.
        self.agent.mirror().kick();
        Ok(NodeKey { node: self.node().to_owned(), key: keys.to_string(), public_key: keys.age })
    }
}

//! Telling how the node stands: on the board, in the inventory, to the mirror and to subscribers.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::Engine;
use super::loaded::Loaded;
use super::notes::headline;
use super::records::{GOOD, Head, ONLY, REVISIONS, TRANSACTION, TROUBLES, key};
use super::revisions::{revision_key, set_state};
use super::schedule::Schedule;
use crate::compile::Graph;
use crate::inventory::{self, DeliveryState, Standing};
use crate::mirror::{self, Holding, NodeState};
use crate::model::{Board, Id, News, Notice, RevisionNo, RevisionState, Row, Settings, Topic, Trouble};
use crate::store::{View, Writer};

/// The newest commit of the site, while it is not the one that was sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Offer {
    Held { commit: String, reason: String },
    Refused { commit: String, reason: String },
}

#[derive(Default)]
pub struct Published {
    offer: Option<Offer>,
    node: Option<NodeState>,
}

/// What the schedule knows and the store may not.
struct Snapshot {
    revision: RevisionNo,
    standing: Standing,
    ready: bool,
    /// `None` where a trouble is over.
    troubles: Vec<(Id, Option<Trouble>)>,
}

impl Snapshot {
    fn of(schedule: &Schedule, loaded: &Loaded) -> Self {
        let troubled = || schedule.troubled().map(|(ix, trouble)| (&loaded.nodes[ix], trouble));
        let current: HashSet<&Id> = troubled().map(|(node, _)| &node.id).collect();
        let over = schedule.saved.keys().filter(|id| !current.contains(id)).map(|id| (id.clone(), None));
        let new = troubled().filter(|(node, trouble)| schedule.saved.get(&node.id) != Some(trouble));
        Self {
            revision: loaded.revision,
            standing: inventory::derive(
                &loaded.modules,
                troubled().map(|(node, it)| (&node.id, &node.module, node.templated, it)),
            ),
            ready: !schedule.board.rebooting && troubled().all(|(_, trouble)| trouble.state.is_well()),
            troubles: over.chain(new.map(|(node, trouble)| (node.id.clone(), Some(trouble.clone())))).collect(),
        }
    }
}

impl Engine {
    /// Reads the board. With no graph loaded, its rows come from the stored outline.
    pub fn board<T>(&self, read: impl FnOnce(&Board) -> T) -> Result<T> {
        let lacks_rows = |schedule: &Schedule| schedule.loaded.is_none() && schedule.board.rows.is_empty();
        let outline = if lacks_rows(&self.schedule.lock()) { self.outline()? } else { Vec::new() };
        let mut schedule = self.schedule.lock();
        if lacks_rows(&schedule) {
            // An agent that has only just started has not looked at anything yet.
            let unseen = self.watcher.get().map(|_| Trouble::pending());
            let trouble = |id: &Id| unseen.as_ref().or(schedule.saved.get(id)).cloned().map(Box::new);
            let rows = outline.into_iter().map(|it| Row {
                trouble: trouble(&it.id),
                id: it.id,
                module: it.module,
                origin: it.origin,
            });
            schedule.board.rows = rows.collect();
        }
        Ok(read(&schedule.board))
    }

    pub fn graph(&self) -> Result<Option<Arc<Graph>>> {
        Ok(self
            .loaded()
            .map_or_else(|| self.load_in_force(), |loaded| Ok(Some(loaded)))?
            .map(|loaded| loaded.graph.clone()))
    }

    /// What a resource read when it was last rendered.
    pub fn reads_of(&self, id: &Id) -> Vec<String> {
        let schedule = self.schedule.lock();
        let ix = schedule.loaded.as_ref().and_then(|loaded| loaded.find(id));
        ix.iter().flat_map(|ix| schedule.reads(*ix)).map(|read| self.store.vault().redact(&read.to_string())).collect()
    }

    /// Changes what the node loop knows better than the engine.
    pub fn amend_board(&self, amend: impl FnOnce(&mut Board)) {
        amend(&mut self.schedule.lock().board);
    }

    /// Sets or clears the notice on a topic, with what to do about it. Tells whether that is news.
    pub fn notice(&self, topic: Topic, text: Option<(String, Option<String>)>) -> bool {
        let notices = &mut self.schedule.lock().board.notices;
        let old = notices.iter().position(|notice| notice.topic == topic).map(|at| notices.remove(at));
        let news = old.as_ref().map(|old| &old.message) != text.as_ref().map(|(message, _)| message);
        if let Some((message, remedy)) = text {
            if news && self.watcher.get().is_some() {
                tracing::warn!("{message}");
            }
            notices.push(Notice { topic, message, remedy, since: old.map_or_else(Timestamp::now, |old| old.since) });
            notices.sort_by_key(|notice| notice.topic);
        }
        if news {
            self.announce();
        }
        news
    }

    pub fn store_failed(&self, error: &anyhow::Error) {
        let remedy = crate::store::is_full(error).then(|| "free some space; Holdfast goes on by itself".to_owned());
        self.notice(Topic::Store, Some((format!("no change can be made: {error:#}"), remedy)));
    }

    /// Brings the board into line with the stored head.
    pub(super) fn show_head(&self) -> Result<()> {
        let (head, open) = self.store.read(|view| Ok((Head::read(view)?, view.get(&TRANSACTION, ONLY)?)))?;
        let revision = self.in_force()?;
        self.amend_board(|board| {
            (board.revision, board.site) = (head.revision, head.site.clone());
            board.applying = open.map(|open| open.revision).or(head.interrupted.map(|cut| cut.revision));
            board.commit = revision.as_ref().and_then(|revision| revision.commit.clone());
            board.changes_allowed = revision.as_ref().is_none_or(|revision| revision.settings.changes_allowed);
        });
        let tried = head.rejected.as_ref().map(|rejected| self.revision(rejected.revision)).transpose()?.flatten();
        let again = tried.map(|tried| tried.site).as_ref().map_or("holdfast apply SITE".to_owned(), |site| {
            format!("holdfast apply {}", shlex::try_quote(site).unwrap_or_default())
        });
        let rejected = head.rejected.map(|rejected| match (rejected.revision, rejected.reason) {
            (number, Some(reason)) => (
                format!("revision {number} was rolled back: {reason}"),
                Some(format!("mend the site, or try again with `{again}`")),
            ),
            (number, None) => (
                format!("revision {number} was rolled back by hand, and is not taken again until the site changes"),
                Some(format!("to take it again, run `{again}`")),
            ),
        });
        self.notice(Topic::RolledBack, rejected);
        let undropped = head.undropped.first().map(|first| {
            let message = format!(
                "{} resource(s) that left the site are not reverted yet, such as {}",
                head.undropped.len(),
                first.id
            );
            (message, Some("`holdfast apply` tries again, and says what is in the way; to leave one as it is, declare it with `keep: true` before you remove it".to_owned()))
        });
        self.notice(Topic::Drops, undropped);
        self.announce();
        Ok(())
    }

    pub fn offer(&self, offer: Option<Offer>) {
        if std::mem::replace(&mut self.published.lock().offer, offer.clone()) != offer {
            self.publish();
        }
    }

    /// Stores how things stand, if that has changed. A failure is shown, and made up for by the next call.
    pub fn publish(&self) {
        match self.try_publish().map(|published| published && !self.schedule.lock().has_unrecorded()) {
            Ok(true) => _ = self.notice(Topic::Store, None),
            Ok(false) => {}
            Err(error) => self.store_failed(&error),
        }
    }

    fn try_publish(&self) -> Result<bool> {
        let mut published = self.published.lock();
        let (snapshot, passed, settings, mut state) = {
            let mut schedule = self.schedule.lock();
            if !schedule.is_known() {
                return Ok(false);
            }
            let loaded = schedule.loaded.clone();
            let snapshot = loaded.as_ref().map(|loaded| Snapshot::of(&schedule, loaded));
            let Board { revision, commit, .. } = &schedule.board;
            let ready =
                snapshot.as_ref().map_or(revision.is_some() && schedule.saved.is_empty(), |snapshot| snapshot.ready);
            let state = NodeState {
                node: self.node.clone(),
                revision: *revision,
                commit: commit.clone(),
                ready,
                ..NodeState::default()
            };
            (
                snapshot,
                schedule.passed_trials(),
                loaded.map(|loaded| loaded.settings.clone()).unwrap_or_default(),
                state,
            )
        };
        let recorded = self.store.read(|view| {
            self.add_delivery(view, &mut state, &settings, &published.offer)?;
            Ok(snapshot.as_ref().is_none_or(|it| {
                it.troubles.is_empty() && inventory::is_recorded(view, &self.node, it.revision, &it.standing)
            }))
        })?;
        let ended = self.mirrored_pass.lock().take();
        let durable = !recorded || !passed.is_empty();
        if !durable && ended.is_none() && published.node.as_ref() == Some(&state) {
            return Ok(true);
        }
        let write = |writer: &mut Writer| {
            passed.iter().try_for_each(|(id, good)| writer.put(&GOOD, key(id), &good.stored(self.store.vault())?))?;
            snapshot.as_ref().map_or(Ok(()), |snapshot| self.save(writer, snapshot))?;
            if let Some(pass) = ended {
                mirror::enqueue(
                    writer,
                    &mirror::Batch { pass, ends_pass: true, revision: state.revision, ..Default::default() },
                )?;
            }
            self.add_delivery(writer, &mut state, &settings, &published.offer)?;
            mirror::enqueue_node(writer, &state)
        };
        if durable { self.store.write(write) } else { self.store.write_lazily(write) }?;
        published.node = Some(state);
        let saved = &mut self.schedule.lock().saved;
        for (id, trouble) in snapshot.into_iter().flat_map(|snapshot| snapshot.troubles) {
            drop(if let Some(trouble) = trouble { saved.insert(id, trouble) } else { saved.remove(&id) });
        }
        self.recorded(None, true);
        self.announce();
        Ok(true)
    }

    fn save(&self, writer: &mut Writer, snapshot: &Snapshot) -> Result<()> {
        for (id, trouble) in &snapshot.troubles {
            trouble.as_ref().map_or(Ok(()), |trouble| writer.put(&TROUBLES, key(id), trouble))?;
            if trouble.is_none() {
                writer.delete(&TROUBLES, key(id))?;
            }
        }
        let failed = writer
            .get(&REVISIONS, &revision_key(snapshot.revision))?
            .is_some_and(|it| it.state == RevisionState::Failed);
        if failed && snapshot.ready {
            set_state(writer, snapshot.revision, RevisionState::Applied, None)?;
        }
        inventory::record(writer, &self.node, snapshot.revision, &snapshot.standing, Timestamp::now())
    }

    fn add_delivery(
        &self,
        view: &impl View,
        state: &mut NodeState,
        settings: &Settings,
        offer: &Option<Offer>,
    ) -> Result<()> {
        let delivery = inventory::delivery(view, &self.node, Timestamp::now(), settings.silent_after())?;
        (state.delivery, state.delivery_commit) = (delivery.state, delivery.commit);
        state.reason = delivery.reason.as_deref().map(|reason| headline(reason).to_owned());
        match offer.clone() {
            Some(Offer::Held { commit, reason }) => state.holding = Some(Holding { commit, reason }),
            Some(Offer::Refused { commit, reason }) => {
                (state.delivery, state.delivery_commit) = (DeliveryState::Failed, Some(commit));
                state.reason = Some(headline(&reason).to_owned());
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn announce(&self) {
        let _ = self.news.send(News::Status);
    }

    /// A batch for the mirror. With no `pass` it is a pass of its own.
    pub(super) fn mirror_batch(&self, pass: Option<u64>, revision: Option<RevisionNo>) -> mirror::Batch {
        mirror::Batch {
            pass: pass.unwrap_or_else(|| fastrand::u64(..)),
            ends_pass: pass.is_none(),
            revision,
            ..Default::default()
        }
    }

    pub(super) fn tell_mirror(&self, writer: &mut Writer, batch: &mirror::Batch) -> Result<()> {
        if batch.found.is_empty() && batch.changes.is_empty() {
            return Ok(());
        }
        let earlier = if batch.ends_pass { None } else { self.mirrored_pass.lock().replace(batch.pass) };
        if let Some(pass) = earlier.filter(|pass| *pass != batch.pass) {
            mirror::enqueue(writer, &mirror::Batch { pass, ends_pass: true, ..Default::default() })?;
        }
        mirror::enqueue(writer, batch)
    }

    /// A commit has been made, with events up to `newest`.
    pub(super) fn recorded(&self, newest: Option<u64>, wake_mirror: bool) {
        if let Some(newest) = newest {
            self.newest_event.fetch_max(newest, std::sync::atomic::Ordering::Relaxed);
            let _ = self.news.send(News::History);
        }
        if wake_mirror && self.watcher.get().is_some() {
            self.mirror.kick();
        }
    }
}

//! What changed, when and why, and the bytes that it overwrote.

use std::cmp::Reverse;
use std::io::Read;

use anyhow::Context;
use jiff::Timestamp;

use super::resources::Target;
use super::{
    Access, Api, ChangeView, ContentQuery, Error, EventView, History, HistoryQuery, Hour, Kept, Result, RevisionView,
    Revisions, RevisionsQuery, page_size,
};
use crate::model::{Blobs, Content, Event, Id, RevisionNo};
use crate::store::{View, history};

/// Events read in one transaction.
const BATCH: usize = 1000;
/// A filter gives up after this many events, and answers with a short page that has a `next`.
const MAX_SCAN: usize = 200_000;
const HOURS: i64 = 24;

impl EventView {
    fn of(event: Event, access: Access) -> Self {
        let sees = access.sees_contents();
        Self {
            seq: event.seq,
            at: event.at,
            what: event.what,
            revision: event.revision,
            id: event.id,
            module: event.module.map(|module| module.to_string()),
            summary: event.summary,
            detail: event.detail.filter(|_| sees),
            deltas: if sees { event.deltas } else { Vec::new() },
            sensitive: event.sensitive,
            repeats: event.repeats,
        }
    }
}

impl Api {
    pub fn history(&self, access: Access, query: &HistoryQuery) -> Result<History> {
        access.require(Access::Public)?;
        let ids = query.id.as_deref().filter(|id| !id.is_empty()).map(Target::parse).transpose()?.map(|id| id.ids());
        let wanted = |event: &Event| {
            query.what.is_none_or(|what| what == event.what)
                && query.revision.is_none_or(|revision| event.revision == Some(RevisionNo(revision)))
        };
        let limit = page_size(query.limit);
        let batch = if query.what.is_some() || query.revision.is_some() { BATCH } else { limit + 1 };
        let (mut events, mut before) = (Vec::<EventView>::new(), query.before);
        for _ in 0..MAX_SCAN / BATCH {
            let page = self.page(ids.as_deref(), before, batch)?;
            before = page.last().filter(|_| page.len() == batch).map(|event| event.seq);
            events.extend(page.into_iter().filter(wanted).map(|event| EventView::of(event, access)));
            if events.len() > limit {
                events.truncate(limit);
                before = events.last().map(|event| event.seq);
                break;
            }
            if before.is_none() {
                break;
            }
        }
        Ok(History { events, next: before })
    }

    fn page(&self, ids: Option<&[Id]>, before: Option<u64>, limit: usize) -> Result<Vec<Event>> {
        Ok(self.store().read(|reader| {
            let Some(ids) = ids else { return history::page(reader, None, before, limit) };
            let mut events = Vec::new();
            for id in ids {
                events.extend(history::page(reader, Some(id), before, limit)?);
            }
            events.sort_by_key(|event| Reverse(event.seq));
            events.truncate(limit);
            Ok(events)
        })?)
    }

    /// Oldest first, from just after `after`.
    pub fn events_since(&self, access: Access, after: u64, limit: usize) -> Result<Vec<EventView>> {
        access.require(Access::Public)?;
        let events = self.store().read(|reader| history::since(reader, after, limit))?;
        Ok(events.into_iter().map(|event| EventView::of(event, access)).collect())
    }

    /// The number of the newest event; 0 if there is none.
    pub fn newest_event(&self) -> Result<u64> {
        Ok(self.page(None, None, 1)?.first().map_or(0, |event| event.seq))
    }

    /// The last 24 hours, oldest first.
    pub fn activity(&self, access: Access) -> Result<Vec<Hour>> {
        access.require(Access::Public)?;
        let now = Timestamp::now().as_second().div_euclid(3600);
        let starts = (now - HOURS + 1..=now).map(|hour| Timestamp::from_second(hour * 3600));
        let starts = starts.collect::<Result<Vec<_>, _>>().context("the clock is wrong")?;
        let counted = self.store().read(|reader| history::activity(reader, starts[0]))?;
        let hour = |start| match counted.iter().find(|hour| hour.start == start) {
            Some(hour) => Hour { start, changes: hour.changes, repairs: hour.repairs, failures: hour.failures },
            None => Hour { start, changes: 0, repairs: 0, failures: 0 },
        };
        Ok(starts.into_iter().map(hour).collect())
    }

    pub fn change(&self, access: Access, seq: u64) -> Result<ChangeView> {
        access.require(Access::Public)?;
        let event = self.event(seq)?;
        if !access.sees_contents() {
            let event = EventView::of(event, access);
            return Ok(ChangeView { event, diff: None, before: None, after: None, removed: Vec::new() });
        }
        let (before, after, removed) = self.store().read(|reader| {
            let kept = |path: Option<&String>, content: Option<&Content>| -> anyhow::Result<Option<Kept>> {
                let Some(content) = content else { return Ok(None) };
                let sealed = content.sealed || event.sensitive;
                let kept = Kept { path: path.cloned(), bytes: (!sealed).then_some(content.len), sealed };
                Ok(reader.has_blob(content)?.then_some(kept))
            };
            let removed =
                event.removed.iter().filter_map(|(path, content)| kept(Some(path), Some(content)).transpose());
            let removed = removed.collect::<anyhow::Result<_>>()?;
            Ok((kept(None, event.before.as_ref())?, kept(None, event.after.as_ref())?, removed))
        })?;
        Ok(ChangeView { diff: self.agent.diff(&event), before, after, removed, event: EventView::of(event, access) })
    }

    /// The bytes that a change overwrote, removed or wrote, and how many there are.
    pub fn content(&self, access: Access, seq: u64, query: &ContentQuery) -> Result<(u64, Box<dyn Read + Send + '_>)> {
        access.require(Access::ReadOnly)?;
        let event = self.event(seq)?;
        let (content, missing) = match (&query.path, query.after) {
            (Some(_), true) => return Err(Error::bad_request("ask for either `path` or `after`, not both")),
            (Some(path), false) => {
                let removed = event.removed.iter().find(|(removed, _)| removed == path);
                (removed.map(|(_, content)| *content), format!("removed no file at {path}"))
            }
            (None, true) => (event.after, "wrote no content".to_owned()),
            (None, false) => (event.before, "overwrote no content".to_owned()),
        };
        let content = content.ok_or_else(|| Error::not_found(format!("change {seq} {missing}")))?;
        if content.sealed || event.sensitive {
            access.require(Access::Control)?;
        }
        if !self.store().read(|reader| reader.has_blob(&content))? {
            return Err(Error::not_found(format!("that content of change {seq} is not kept")));
        }
        let bytes = Blobs::open(&**self.store(), &content);
        Ok((content.len, bytes.with_context(|| format!("cannot read the content of change {seq}"))?))
    }

    fn event(&self, seq: u64) -> Result<Event> {
        self.store().read(|reader| history::get(reader, seq))?.ok_or_else(|| {
            Error::not_found(format!("there is no change {seq}; `holdfast history` lists those that are kept"))
        })
    }

    pub fn revisions(&self, access: Access, query: &RevisionsQuery) -> Result<Revisions> {
        access.require(Access::Public)?;
        let limit = page_size(query.limit);
        let mut page = self.agent.revisions(query.before.map(RevisionNo), limit + 1)?;
        let more = page.len() > limit;
        page.truncate(limit);
        let next = page.last().filter(|_| more).map(|revision| revision.number.0);
        let in_force = self.agent.board(|board| board.revision)?;
        let views = page.into_iter().map(|revision| RevisionView {
            revision: revision.number,
            at: revision.at,
            reason: access.reason(revision.reason.as_deref()),
            site: revision.site,
            commit: revision.commit,
            state: revision.state,
            resources: revision.resources,
            modules: revision.modules.iter().map(|module| module.name.to_string()).collect(),
            in_force: in_force == Some(revision.number),
        });
        Ok(Revisions { revisions: views.collect(), next })
    }
}

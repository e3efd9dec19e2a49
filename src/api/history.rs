//! What changed, when and why, and the bytes that it overwrote.

use std::io::Read;

use anyhow::Context;
use jiff::Timestamp;

use super::target::{Target, Trail};
use super::{
    Access, Api, ChangeView, ContentQuery, Error, EventView, History, HistoryQuery, Hour, Kept, Result, RevisionView,
    Revisions, RevisionsQuery, page_size,
};
use crate::model::{Blobs, Content, Event, Revision, RevisionNo};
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
            cause: event.trigger(),
            file: event.excerpt.map(|excerpt| excerpt.path),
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
        let target = query.id.as_deref().filter(|id| !id.is_empty()).map(Target::parse).transpose()?;
        let trail = target.map(|target| Trail::of(target, || self.agent.graph().ok().flatten()));
        let wanted = |event: &Event| {
            query.what.is_none_or(|what| what == event.what)
                && query.revision.is_none_or(|revision| event.revision == Some(RevisionNo(revision)))
                && query.cause.is_none_or(|kind| kind == event.trigger().kind)
                && query.counted.is_none_or(|tally| Some(tally) == event.tally())
                && trail.as_ref().is_none_or(|trail| trail.includes(event))
        };
        let limit = page_size(query.limit);
        let is_filtered =
            query.what.is_some() || query.revision.is_some() || query.cause.is_some() || query.counted.is_some();
        let batch = if is_filtered || trail.as_ref().is_some_and(Trail::needs_sifting) { BATCH } else { limit + 1 };
        let (mut events, mut before) = (Vec::<EventView>::new(), query.before);
        for _ in 0..MAX_SCAN / BATCH {
            let page = self.page(trail.as_ref(), before, batch)?;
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

    fn page(&self, trail: Option<&Trail>, before: Option<u64>, limit: usize) -> Result<Vec<Event>> {
        Ok(self.store().read(|reader| match trail {
            Some(trail) => trail.page(reader, before, limit),
            None => history::page(reader, None, before, limit),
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
        let (withheld, output) = (self.withheld(&event)?.is_some(), None);
        if !access.sees_contents() {
            let event = EventView::of(event, access);
            return Ok(ChangeView {
                event,
                diff: None,
                before: None,
                after: None,
                removed: Vec::new(),
                withheld,
                output,
            });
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
        Ok(ChangeView {
            diff: self.agent.diff(&event),
            before,
            after,
            removed,
            withheld,
            output,
            event: EventView::of(event, access),
        })
    }

    /// A sensitive change with its output in clear.
    pub fn reveal(&self, access: Access, seq: u64) -> Result<ChangeView> {
        access.require(Access::Control)?;
        let sealed = self.withheld(&self.event(seq)?)?.ok_or_else(|| {
            Error::not_found(format!(
                "change {seq} has no withheld output; `holdfast show {seq}` gives all that is kept"
            ))
        })?;
        let output =
            self.store().vault().unseal(&sealed).with_context(|| format!("cannot open the output of change {seq}"))?;
        Ok(ChangeView { output: Some(String::from_utf8_lossy(&output).into_owned()), ..self.change(access, seq)? })
    }

    /// The failure of a revision has the output of the resource that failed it.
    fn withheld(&self, event: &Event) -> Result<Option<Vec<u8>>> {
        let first =
            event.follows.map(|seq| self.store().read(|reader| history::get(reader, seq))).transpose()?.flatten();
        Ok(first.as_ref().unwrap_or(event).withheld.as_ref().map(|sealed| sealed.to_vec()))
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

    /// The name of the file that [`Api::content`] gives the bytes of, or else one after the change.
    pub fn content_name(&self, seq: u64, query: &ContentQuery) -> Result<String> {
        let id = self.event(seq)?.id;
        let path = query.path.as_deref().or(id.as_ref().map(|id| id.name())).filter(|path| path.starts_with('/'));
        Ok(path.and_then(|path| path.rsplit('/').next()).map_or_else(|| format!("change-{seq}"), str::to_owned))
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
        let revisions = page.into_iter().map(|revision| RevisionView::of(revision, in_force, access)).collect();
        Ok(Revisions { revisions, next })
    }

    pub fn revision(&self, access: Access, number: RevisionNo) -> Result<RevisionView> {
        access.require(Access::Public)?;
        let revision = self.agent.revision(number)?.ok_or_else(|| {
            Error::not_found(format!(
                "there is no revision {number}; `holdfast history --revisions` lists those that are kept"
            ))
        })?;
        Ok(RevisionView::of(revision, self.agent.board(|board| board.revision)?, access))
    }
}

impl RevisionView {
    fn of(revision: Revision, in_force: Option<RevisionNo>, access: Access) -> Self {
        Self {
            revision: revision.number,
            at: revision.at,
            reason: access.reason(revision.reason.as_deref()),
            site: revision.site,
            commit: revision.commit,
            state: revision.state,
            resources: revision.resources,
            modules: revision.modules.iter().map(|module| module.name.to_string()).collect(),
            in_force: in_force == Some(revision.number),
            replaces: revision.replaces,
        }
    }
}

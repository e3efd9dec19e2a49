//! How the node as a whole stands. Readers get a copy, so none of them holds up any work.

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::records::Declared;
use super::revisions::Revisions;
use crate::mirror::NodeState;
use crate::model::{Board, News, Notice, RevisionNo, Topic, Wait};

/// The newest commit of the site, while it is not the one that was sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Offer {
    /// With `opens`, it waits for a window that opens then.
    Held {
        commit: String,
        reason: String,
        opens: Option<Timestamp>,
    },
    Refused {
        commit: String,
        reason: String,
    },
}

/// What the mirror is to be told of the node, and what it was told last.
#[derive(Default)]
pub struct Published {
    pub offer: Option<Offer>,
    pub node: Option<NodeState>,
}

pub struct Status {
    pub news: broadcast::Sender<News>,
    /// Its rows, pauses and counters stay empty; the schedule has those.
    board: Mutex<Board>,
    /// Held for the whole of a publication, so that an older one never overwrites a newer.
    pub(super) published: Mutex<Published>,
    /// A one-shot command prints its own report, so only a resident agent logs its notices.
    resident: bool,
}

impl Status {
    pub(super) fn new(resident: bool) -> Self {
        Self { news: broadcast::channel(64).0, board: Mutex::default(), published: Mutex::default(), resident }
    }

    pub(super) fn snapshot(&self) -> Board {
        self.board.lock().clone()
    }

    pub fn amend(&self, amend: impl FnOnce(&mut Board)) {
        amend(&mut self.board.lock());
    }

    pub fn announce(&self) {
        let _ = self.news.send(News::Status);
    }

    /// Sets the notice on a topic, and tells whether its message is new.
    pub fn notice(&self, topic: Topic, message: String, remedy: Option<String>) -> bool {
        let Board { notices, waits, .. } = &mut *self.board.lock();
        let old = notices.extract_if(.., |notice| notice.topic == topic).next();
        let is_new = old.as_ref().is_none_or(|old| old.message != message);
        if is_new && self.resident {
            tracing::warn!("{message}");
        }
        // Each refusal is of another site, while other topics stay the same trouble whatever their wording.
        let since = old.filter(|_| !(is_new && topic == Topic::Site)).map_or_else(Timestamp::now, |old| old.since);
        notices.push(Notice { topic, job: None, message, remedy, since });
        notices.sort_by_key(|notice| notice.topic);
        if is_new {
            waits.retain(|wait| wait.cause.topic() != topic);
            self.announce();
        }
        is_new
    }

    /// Sets the notice that tells of a wait. The wait is shown until that notice is replaced or cleared.
    pub fn show_wait(&self, wait: Wait, message: String, remedy: Option<String>) {
        let topic = wait.cause.topic();
        self.notice(topic, message, remedy);
        let waits = &mut self.board.lock().waits;
        if !waits.contains(&wait) {
            waits.retain(|old| old.cause.topic() != topic);
            waits.push(wait);
            self.announce();
        }
    }

    pub fn clear(&self, topic: Topic) {
        let Board { notices, waits, .. } = &mut *self.board.lock();
        waits.retain(|wait| wait.cause.topic() != topic);
        if notices.extract_if(.., |notice| notice.topic == topic).next().is_some() {
            self.announce();
        }
    }

    pub fn store_failed(&self, error: &anyhow::Error) {
        let remedy = crate::store::is_full(error).then(|| "free some space; Holdfast goes on by itself".to_owned());
        self.notice(Topic::Store, format!("no change can be made: {error:#}"), remedy);
    }

    /// Brings the board into line with the stored head. `open` is the revision of the open transaction.
    pub(super) fn show_head(&self, revisions: &Revisions, open: Option<RevisionNo>) -> Result<()> {
        let head = revisions.head()?;
        let in_force = revisions.in_force()?;
        self.amend(|board| {
            board.revision = head.revision;
            board.site = head.site.clone();
            // An agent takes a revision that was cut only if its source still asks for it.
            board.applying = open.or(head.interrupted.filter(|_| !self.resident).map(|cut| cut.revision));
            board.changes_allowed = in_force.as_ref().is_none_or(|revision| revision.settings.changes_allowed);
            board.commit = in_force.and_then(|revision| revision.commit);
        });
        self.show_undropped(&head.undropped);
        self.announce();
        Ok(())
    }

    fn show_undropped(&self, undropped: &[Declared]) {
        let Some(first) = undropped.first() else { return self.clear(Topic::Drops) };
        let message =
            format!("{} resource(s) that left the site are not reverted yet, such as {}", undropped.len(), first.id);
        let remedy = "`holdfast apply` tries again, and says what is in the way; \
                      to leave one as it is, declare it with `keep: true` before you remove it";
        self.notice(Topic::Drops, message, Some(remedy.to_owned()));
    }
}

//! The pages that are one plain list: revisions, keys and the fleet.

use askama::Template;
use axum::response::Response;
use jiff::Timestamp;

use super::visit::{Frame, ROWS, Visit};
use super::words;
use crate::api::{Api, Code, KeyView, Keys, KeysQuery, Result, Revisions, RevisionsQuery};
use crate::model::{RevisionNo, RevisionState};
use crate::source::fleet::{MemberState, Survey};

/// Characters of a key's value that the list shows.
const VALUE_SHOWN: usize = 300;

#[derive(Template)]
#[template(path = "revisions.html")]
struct RevisionList {
    frame: Frame,
    found: Revisions,
    unconfirmed: Option<RevisionNo>,
}

pub async fn revisions(visit: Visit) -> Response {
    let make = |api: &Api, frame: Frame| {
        let query = RevisionsQuery { before: frame.query.number("before")?, limit: Some(ROWS) };
        let unconfirmed = api.status(frame.access)?.unconfirmed();
        Ok(RevisionList { found: api.revisions(frame.access, &query)?, unconfirmed, frame })
    };
    visit.show(make).await
}

#[derive(Template)]
#[template(path = "keys.html")]
struct KeyList {
    frame: Frame,
    found: Keys,
    mapped: bool,
}

impl KeyList {
    fn make(api: &Api, frame: Frame) -> Result<Self> {
        let fields = &frame.query;
        let mapped = fields.is("mapped", "true");
        let (prefix, after) = (fields.text("prefix").to_owned(), fields.owned("after"));
        let query = KeysQuery { prefix, mapped, after, limit: Some(ROWS), ..KeysQuery::default() };
        Ok(Self { found: api.keys(frame.access, &query)?, frame, mapped })
    }

    fn whole_value(key: &KeyView) -> String {
        let name = askama::filters::urlencode_strict(&key.key).map(|name| name.to_string()).unwrap_or_default();
        words::link(&format!("/v1/kv/{name}"), key.node.as_ref().map(|node| ("of", node)).as_slice())
    }
}

pub async fn keys(visit: Visit) -> Response {
    visit.show(KeyList::make).await
}

#[derive(Template)]
#[template(path = "fleet.html")]
struct Fleet {
    frame: Frame,
    /// While the remote cannot be read, the last that is known.
    survey: Option<Survey>,
    /// Why the remote cannot be read, and when it last was.
    outage: Option<(String, Option<Timestamp>)>,
}

impl Fleet {
    fn make(api: &Api, frame: Frame) -> Result<Self> {
        match api.fleet(frame.access) {
            Err(error) if error.code == Code::Unavailable => {
                let (at, survey) = api.last_known_fleet(frame.access)?.unzip();
                Ok(Self { survey, outage: Some((error.shown_to(frame.access).message, at)), frame })
            }
            survey => Ok(Self { survey: Some(survey?), outage: None, frame }),
        }
    }

    fn lacks_output(&self) -> bool {
        let others = self.survey.iter().flat_map(|survey| &survey.nodes).filter(|it| it.node != self.frame.node);
        let mut reasons = others.filter(|it| it.state == MemberState::Failed).filter_map(|it| it.reason.as_ref());
        self.frame.access.sees_contents() && reasons.any(|reason| !reason.contains('\n'))
    }

    fn applied(survey: &Survey) -> usize {
        survey.nodes.iter().filter(|member| member.state == MemberState::Applied).count()
    }
}

pub async fn fleet(visit: Visit) -> Response {
    visit.show_slow(Fleet::make).await
}

//! A local group. Its members are declared on the users.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Applied, Cx, Item, Kind, Need, Relations, Step, Thing, Undoing};
use crate::host::batch::each;
use crate::host::users::{self, Database, Tools};
use crate::model::{Capabilities, Change, Description, Field, FieldError, Fields, KindSchema, Shape, Subject};

pub struct Group;

#[derive(Debug)]
pub struct Spec {
    present: bool,
    gid: Option<u32>,
    system: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Undo {
    Absent,
    /// `gid` is there if it is managed, and `members` if the group is being removed.
    Present {
        gid: Option<u32>,
        members: Vec<String>,
    },
}

impl Kind for Group {
    type Spec = Spec;
    type Live = Option<users::Group>;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "group",
        section: "groups",
        about: "Local groups.",
        name_is: "a group's name",
        shorthand: None,
        capabilities: Capabilities::NONE,
        canonical: users::check_name,
        fields: &[
            Field::presence("Whether the group exists; present by default."),
            Field::new("gid", Shape::Int, "Its number."),
            Field::new("system", Shape::Bool, "Take the number from the system range when creating it."),
        ],
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let present = fields.text("state") != Some("absent");
        if !present && name == "root" {
            return Err(vec![FieldError::at("state", "the group root cannot be removed")]);
        }
        let gid = fields.account_id("gid").map_err(|error| vec![error])?;
        Ok(Spec { present, gid, system: fields.bool("system") == Some(true) })
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let mut relations = Relations {
            watches: vec![Subject::path(users::GROUP)],
            locks: vec![users::LOCK.into()],
            ..Relations::default()
        };
        if fields.text("state") == Some("absent") {
            relations.needs.push(Need::Thing(Thing::removed_users()));
        } else {
            relations.provides.push(Thing::Group(name.into()));
            relations.provides.extend(fields.int("gid").map(|gid| Thing::Group(gid.to_string())));
        }
        Ok(relations)
    }

    fn observe(&self, _: &Cx, items: &[Item<Spec>]) -> Vec<Result<Self::Live>> {
        each(Database::read(), items, |database, item| Ok(database.group(item.name).cloned()))
    }

    fn diff(&self, item: &Item<Spec>, live: &Self::Live) -> Result<Option<Change>> {
        Ok(difference(item.spec.present, item.spec.gid, live.as_ref()))
    }

    fn describe(&self, _: &Item<Spec>, live: &Self::Live) -> Description {
        match live {
            Some(group) => vec![("state".into(), "present".into()), ("gid".into(), group.gid.to_string())],
            None => vec![("state".into(), "absent".into())],
        }
    }

    fn capture(&self, _: &Cx, item: &Item<Spec>, live: &Self::Live, _: &mut Change) -> Result<Undo> {
        Ok(match live {
            None => Undo::Absent,
            Some(group) if item.spec.present => {
                Undo::Present { gid: item.spec.gid.and(Some(group.gid)), members: vec![] }
            }
            Some(group) => Undo::Present { gid: Some(group.gid), members: group.members.clone() },
        })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Self::Live>]) -> Vec<Result<Applied>> {
        let apply = |Step { item, live }: &Step<Spec, Self::Live>| {
            let tools = Tools { timeout: item.timeout, cancel: cx.cancel };
            converge(&tools, item.name, item.spec, live.as_ref()).map(|()| Applied::default())
        };
        steps.iter().map(apply).collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        spec.present.then_some(match first {
            Some(Undo::Present { gid: None, .. }) | None => now,
            Some(first) => first,
        })
    }

    fn plan_revert(&self, _: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let database = Database::read()?;
        let live = database.group(undoing.name);
        Ok(match (&undoing.undo, live) {
            (Undo::Absent, Some(group)) if !database.users_in(group.gid).is_empty() => {
                let users = database.users_in(group.gid).join(", ");
                let warnings = vec![format!("it stays for as long as it is the primary group of {users}")];
                Some(Change { warnings, ..Change::new("removed unless in use") })
            }
            (Undo::Absent, _) => difference(false, None, live),
            (Undo::Present { gid: None, .. }, _) => None,
            (Undo::Present { gid, .. }, _) => difference(true, *gid, live),
        })
    }

    fn capture_drop(&self, _: &Cx, undoing: &Undoing<Undo>, _: &Change) -> Result<Option<Undo>> {
        let group = Database::read()?.group(undoing.name).cloned();
        Ok(group.map(|group| Undo::Present { gid: Some(group.gid), members: group.members }))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let tools = Tools { timeout: None, cancel: cx.cancel };
        each(Database::read(), undoings, |database, Undoing { name, undo, .. }| {
            let live = database.group(name);
            match undo {
                Undo::Absent if live.is_some_and(|group| !database.users_in(group.gid).is_empty()) => Ok(()),
                Undo::Absent => converge(&tools, name, &Spec { present: false, gid: None, system: false }, live),
                Undo::Present { gid: None, .. } => Ok(()),
                Undo::Present { gid, members } => {
                    converge(&tools, name, &Spec { present: true, gid: *gid, system: false }, live)?;
                    let options = ["--append".to_owned(), format!("--groups={name}")];
                    let mut members = members.iter().filter(|member| database.user(member).is_some());
                    members.try_for_each(|member| tools.run("usermod", &options, member))
                }
            }
        })
    }
}

fn difference(present: bool, gid: Option<u32>, live: Option<&users::Group>) -> Option<Change> {
    match (present, live) {
        (true, None) if gid.is_some() => Some(Change::new("created").delta("gid", None::<u32>, gid)),
        (true, None) => Some(Change::new("created")),
        (true, Some(group)) => gid
            .filter(|gid| *gid != group.gid)
            .map(|gid| Change::new("changed gid").delta("gid", Some(group.gid), Some(gid))),
        (false, Some(_)) => Some(Change::removal()),
        (false, None) => None,
    }
}

fn converge(tools: &Tools, name: &str, spec: &Spec, live: Option<&users::Group>) -> Result<()> {
    if difference(spec.present, spec.gid, live).is_none() {
        return Ok(());
    }
    let mut options = Vec::from_iter(spec.gid.map(|gid| format!("--gid={gid}")));
    match live {
        Some(_) if spec.present => tools.run("groupmod", &options, name),
        Some(_) => tools.run("groupdel", &[], name),
        None => {
            options.extend(spec.system.then(|| "--system".to_owned()));
            tools.run("groupadd", &options, name)
        }
    }
}

//! The subjects of every kind. Each pattern of what a drop or a rollback leaves has the docs' reason beside it.

mod accounts;
mod edits;
mod network;
mod paths;
mod programs;
mod software;
mod storage;

use super::subject::Subject;

pub fn all() -> Vec<Subject> {
    let areas = [
        accounts::subjects,
        edits::subjects,
        network::subjects,
        paths::subjects,
        programs::subjects,
        software::subjects,
        storage::subjects,
    ];
    areas.iter().flat_map(|subjects| subjects()).collect()
}

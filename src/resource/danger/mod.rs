//! Which of a revision's drops deserve a warning of their own: those that take away sshd, a database or the last way in.

mod admins;
mod programs;

use super::Cx;
use crate::model::{Consequence, Danger, Id};

const TO_KEEP: &str = "to leave it as it is, apply it with `keep: true` first";

/// `drops` are in the order in which they would be carried out.
pub fn dangers(cx: &Cx, drops: &[(Id, Vec<Consequence>)]) -> Vec<(Id, Danger, String)> {
    let warning = |consequence: &Consequence| match consequence {
        Consequence::Ends { verb, program } => programs::danger(program).map(|danger| match danger {
            Danger::Sshd => (danger, format!("{verb} sshd, so nobody could log in over ssh")),
            _ => (danger, format!("{verb} the database {program}")),
        }),
        Consequence::ClosesSsh(why) => Some((Danger::WayIn, format!("may close the firewall to ssh: {why}"))),
        Consequence::Login(_) | Consequence::Content { .. } | Consequence::GuardCalls(_) => None,
    };
    let own = drops.iter().filter_map(|(id, consequences)| Some((id, consequences.iter().find_map(warning)?)));
    let lockouts = admins::lockouts(cx, drops).into_iter().map(|(id, users)| {
        (id, (Danger::WayIn, format!("takes away the last way in, that of {users}: no other admin could log in")))
    });
    own.chain(lockouts)
        .map(|(id, (danger, what))| (id.clone(), danger, format!("dropping it {what}; {TO_KEEP}")))
        .collect()
}

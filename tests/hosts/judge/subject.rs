//! What the judge draws from: objects, the states in which a host may have them, and the ways to declare them.

/// One object, or a few that belong together. Subjects leave each other alone, so any draw of them is a valid site.
/// Scripts are bash, with the functions of `prelude`.
pub struct Subject {
    pub name: &'static str,
    /// A script that prepares every host.
    pub setup: &'static str,
    /// One of these scripts runs after that, and leaves the object as Holdfast first finds it.
    pub starts: &'static [&'static str],
    /// Each of these can follow any start and any other.
    pub declarations: Vec<Declaration>,
}

pub struct Declaration {
    /// Each line is a section's name, a space, and one entry of that section.
    entries: &'static str,
    /// A script that succeeds while the declaration is in effect.
    pub proof: &'static str,
    /// The same after a boot, with no agent.
    pub proof_after_boot: &'static str,
    /// Patterns for the lines of a picture that the docs allow to differ once this has been applied and dropped.
    pub drop_leaves: Vec<&'static str>,
    /// The same once this has been rolled back.
    pub rollback_leaves: Vec<&'static str>,
}

pub fn declare(entries: &'static str, proof: &'static str) -> Declaration {
    Declaration { entries, proof, proof_after_boot: proof, drop_leaves: Vec::new(), rollback_leaves: Vec::new() }
}

impl Declaration {
    pub fn after_boot(self, proof_after_boot: &'static str) -> Self {
        Self { proof_after_boot, ..self }
    }

    pub fn drop_leaves(mut self, pattern: &'static str) -> Self {
        self.drop_leaves.push(pattern);
        self
    }

    /// What a rollback leaves, a drop does too.
    pub fn rollback_leaves(mut self, pattern: &'static str) -> Self {
        self.rollback_leaves.push(pattern);
        self.drop_leaves(pattern)
    }

    /// Sections and their entries.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        self.entries.lines().map(|line| line.trim().split_once(' ').expect("a section and an entry"))
    }
}

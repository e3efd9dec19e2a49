//! Which wave a node is in.

use anyhow::{Context, Result};
use globset::{Glob, GlobSet};

use crate::model::Rollout;

#[derive(Clone, Default)]
pub struct Waves(Vec<GlobSet>);

impl Waves {
    pub fn new(rollout: &Rollout) -> Result<Self> {
        let wave = |patterns: &Vec<String>| {
            GlobSet::new(patterns.iter().map(|pattern| Glob::new(pattern)).collect::<Result<Vec<_>, _>>()?)
        };
        Ok(Self(
            rollout.waves.iter().map(wave).collect::<Result<_, _>>().context("a wave of the rollout is malformed")?,
        ))
    }

    /// The first that names it, counted from 0. A node in none comes after them all.
    pub fn of(&self, node: &str) -> usize {
        self.0.iter().position(|wave| wave.is_match(node)).unwrap_or(self.0.len())
    }
}

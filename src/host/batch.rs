//! One piece of work done for many resources, each of which needs a result of its own.

use anyhow::{Result, anyhow};

use super::fs::Raced;

pub fn shared<T: Clone>(result: &Result<T>) -> Result<T> {
    result.as_ref().cloned().map_err(copy)
}

/// Goes on from a common step for each item, or gives each that step's error.
pub fn each<C, I, T>(common: Result<C>, items: &[I], mut step: impl FnMut(&C, &I) -> Result<T>) -> Vec<Result<T>> {
    items.iter().map(|item| step(common.as_ref().map_err(copy)?, item)).collect()
}

/// Gives each of `count` items its own answer, or the error that kept all of them from getting one.
pub fn spread<T>(answers: Result<Vec<T>>, count: usize) -> Vec<Result<T>> {
    match answers {
        Ok(answers) => answers.into_iter().map(Ok).collect(),
        Err(error) => (0..count).map(|_| Err(copy(&error))).collect(),
    }
}

fn copy(error: &anyhow::Error) -> anyhow::Error {
    if error.is::<Raced>() { Raced.into() } else { anyhow!("{error:#}") }
}

//! The outboxes that a command works on, when there are many. One that fails stops no other: its
//! error is printed, and the command fails once it has done the rest.

use anyhow::{Error, Result, anyhow, ensure};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use outbox_core::store_set::{Listed, full_name};
use outbox_sql::{SqlStore, SqlStores};
use serde_json::Value;

use crate::database::{Database, promptly};
use crate::logging::print_failure;
use crate::terminal::counted;

/// Half of a pool, in case all are in one database.
const AT_ONCE: usize = 8;

/// One outbox among many.
#[derive(Clone)]
pub struct Target {
    /// `[DATABASE/]OUTBOX`.
    pub name: String,
    pub store: SqlStore,
    /// Its database's place among those that were given.
    pub database: usize,
    /// What makes another command work on this outbox alone.
    pub flags: String,
}

impl Target {
    /// Adds its name to an object of the JSON output.
    pub fn tag(&self, mut object: Value) -> Value {
        object["outbox"] = self.name.as_str().into();
        object
    }
}

#[derive(Default)]
pub struct Targets {
    pub found: Vec<Target>,
    /// The outboxes and databases that have failed so far, by name.
    pub failed: Vec<(String, Error)>,
}

impl Targets {
    /// The outboxes that exist.
    pub async fn find<'a>(databases: impl IntoIterator<Item = &'a Database>) -> Self {
        Self::list(databases, async |it| existing(it, &it.stores("outbox")?).await).await
    }

    /// Asks all databases at once for their outboxes.
    pub async fn list<'a>(
        databases: impl IntoIterator<Item = &'a Database>,
        list: impl AsyncFn(&Database) -> Result<Vec<Listed<SqlStore>>>,
    ) -> Self {
        let ask = async |database: &'a Database| (database, list(database).await);
        let mut targets = Self::default();
        let answers = join_all(databases.into_iter().map(ask)).await;
        for (position, (database, answer)) in answers.into_iter().enumerate() {
            let listed = answer.map_err(|error| targets.failed.push((database.title(), error)));
            for Listed { name, store, .. } in listed.unwrap_or_default() {
                let (name, flags) = (full_name(database.name(), &name), database.flags(&name));
                match store {
                    Ok(store) => {
                        targets.found.push(Target { name, store, database: position, flags })
                    }
                    Err(error) => targets.failed.push((name, error.into())),
                }
            }
        }
        targets
    }

    /// Does `work` on each, several at once, and returns what came of those that did not fail.
    pub async fn each<T>(&mut self, work: impl AsyncFn(&Target) -> Result<T>) -> Vec<(Target, T)> {
        let attempts = self.found.iter().map(async |target| (target.clone(), work(target).await));
        let outcomes: Vec<_> = stream::iter(attempts).buffered(AT_ONCE).collect().await;
        outcomes.into_iter().filter_map(|(target, outcome)| self.note(target, outcome)).collect()
    }

    /// Keeps a failure for the end.
    pub fn note<T>(&mut self, target: Target, outcome: Result<T>) -> Option<(Target, T)> {
        let done = outcome.map_err(|error| self.failed.push((target.name.clone(), error)));
        done.ok().map(|done| (target, done))
    }

    /// Prints the failures, and fails if there are any.
    pub fn finish(mut self) -> Result<()> {
        let mut errors = Vec::from_iter(self.failed.drain(..).map(|(name, it)| it.context(name)));
        if errors.len() <= 1 {
            return errors.pop().map_or(Ok(()), Err);
        }
        errors.iter().for_each(print_failure);
        Err(anyhow!("there were {}; see above", counted(errors.len() as u64, "failure")))
    }
}

/// Fails if there is none, since a mistyped name must not look like a quiet outbox.
pub async fn existing(database: &Database, stores: &SqlStores) -> Result<Vec<Listed<SqlStore>>> {
    let found = promptly(stores.find()).await?;
    ensure!(!found.is_empty(), database.none_matches());
    Ok(found)
}

//! Loads the tables, and keeps them up to date.

mod file;
mod query;
mod row;
mod topic;

use std::sync::Arc;

use super::connections::Connections;
use super::fatal::{Alarm, Fatal};
use super::pending::Pending;
use super::start::Steps;
use crate::config::spec;
use crate::kafka::Kafka;
use crate::model::Name;
use crate::model::table::{Rows, Table, Tables};
use crate::status::Wait;

/// A table, which is followed for as long as this lives.
pub struct Followed {
    name: Name,
    spec: spec::Table,
    table: Table,
    _follower: Pending<()>,
}

pub fn by_name(followed: &[Arc<Followed>]) -> Tables {
    followed.iter().map(|followed| (followed.name, followed.table.clone())).collect()
}

#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub steps: Steps<'a>,
    pub kafka: &'a Arc<Kafka>,
    pub connections: &'a Arc<Connections>,
    pub alarm: &'a Alarm,
}

impl Loader<'_> {
    /// Reads every table whole, except those of `old` that have not changed in the config.
    pub async fn load(self, old: &[Arc<Followed>]) -> Result<Vec<Arc<Followed>>, Fatal> {
        let mut loaded = Vec::new();
        for (name, spec) in &self.steps.plan.spec.tables {
            // A schema's file may have changed, though its name has not.
            let may_be_same = spec.schema.is_none() && spec.key_schema.is_none();
            if let Some(same) = old.iter().find(|old| may_be_same && old.name == *name && old.spec == *spec) {
                loaded.push(same.clone());
                continue;
            }
            let table = Table::default();
            let load = async |wait: &Wait| self.fill(*name, spec, table.clone(), wait).await;
            let follower = self.steps.run(&format!("loading table {name}"), load).await?;
            tracing::info!("table {name} has {} rows", table.read().len());
            loaded.push(Arc::new(Followed { name: *name, spec: spec.clone(), table, _follower: follower }));
        }
        Ok(loaded)
    }

    /// Gives what keeps the table up to date.
    async fn fill(
        self,
        name: Name,
        spec: &spec::Table,
        table: Table,
        wait: &Wait,
    ) -> Result<Pending<()>, Fatal> {
        if let Some(query) = self.steps.plan.query_tables.get(&name) {
            return query::load(self, name, query.clone(), table, wait).await;
        }
        let key = spec.key.clone().map(|key| key.0);
        match (&spec.file, spec.topic) {
            (Some(path), _) => file::load(name, path.0.clone(), key, table, self.steps.status.clone()).await,
            (None, Some(topic)) => topic::load(self, (name, topic.0), key, table, wait).await,
            (None, None) => Err(Fatal::config(format!("table {name} has neither a file nor a topic"))),
        }
    }
}

/// Freeing a large table takes too long for the main thread.
fn replace_rows(name: Name, table: &Table, rows: Rows) {
    tracing::info!("table {name} was read again, and has {} rows", rows.len());
    let old = std::mem::replace(&mut *table.write(), rows);
    tokio::task::spawn_blocking(move || drop(old));
}

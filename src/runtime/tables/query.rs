//! A table that is read by a SQL query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Loader;
use crate::config::plan::QueryTable;
use crate::model::Name;
use crate::model::table::{Rows, Table};
use crate::model::units::show_elapsed;
use crate::runtime::fatal::Fatal;
use crate::runtime::pending::Pending;
use crate::runtime::start::unless_refused;
use crate::sql::Sql;
use crate::status::{Status, Wait};

/// A refresh that has failed is tried again after this long, if `refresh` is longer.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Fills the table, and gives what keeps it up to date.
pub async fn load(
    loader: Loader<'_>,
    name: Name,
    query: QueryTable,
    table: Table,
    wait: &Wait,
) -> Result<Pending<()>, Fatal> {
    let sql = loader.connections.sql_named(query.connection).expect("a reload keeps the connections").clone();
    let rows = unless_refused(wait, || sql.read_table(wait, name, &query)).await?;
    *table.write() = rows;
    let status = loader.steps.status.clone();
    Ok(Pending::here(Refresher { name, query, table, sql, status }.run()))
}

struct Refresher {
    name: Name,
    query: QueryTable,
    table: Table,
    sql: Arc<Sql>,
    status: Arc<Status>,
}

impl Refresher {
    async fn run(self) {
        let (name, about) = (self.name, format!("table {}", self.name));
        loop {
            let read_at = Instant::now();
            self.status.board().tables_read.insert(name, read_at);
            self.status.withdraw(&about);
            tokio::time::sleep(self.query.refresh).await;
            let rows = loop {
                match self.read().await {
                    Ok(rows) => break rows,
                    Err(why) => {
                        let age = show_elapsed(read_at.elapsed());
                        let text = format!(
                            "table {name} keeps its rows, which are {age} old, since its refresh fails: {why}"
                        );
                        self.status.warn_or_update(&about, text);
                        tokio::time::sleep(self.query.refresh.min(RETRY_AFTER)).await;
                    }
                }
            };
            // Comparing and freeing a large table take too long for the main thread.
            let table = self.table.clone();
            let _ = tokio::task::spawn_blocking(move || replace_if_changed(name, &table, rows)).await;
        }
    }

    /// Records go on with the old rows, so nothing here is a stall.
    async fn read(&self) -> Result<Rows, String> {
        let wait = self.status.wait_in_background(self.name);
        let read = async {
            match self.sql.read_table(&wait, self.name, &self.query).await {
                // A connection that the server has closed is found only by using it.
                Err(trouble) if !trouble.is_overdue => {
                    self.sql.read_table(&wait, self.name, &self.query).await
                }
                read => read,
            }
        };
        // A wait for the pool has no end of its own.
        let spec = &self.sql.spec;
        let limit = spec.pool.acquire_timeout.0
            + spec.connect_timeout.0
            + self.query.timeout
            + Duration::from_secs(1);
        match tokio::time::timeout(limit, read).await {
            Ok(read) => read.map_err(|trouble| trouble.to_string()),
            Err(_) => Err(wait.cause().unwrap_or_default()),
        }
    }
}

fn replace_if_changed(name: Name, table: &Table, rows: Rows) {
    if *table.read() != rows {
        super::replace_rows(name, table, rows);
    }
}

//! Reads the rows of a table from its query.

use super::Sql;
use super::session::Session;
use super::table::place_among;
use crate::config::plan::QueryTable;
use crate::config::table_file;
use crate::model::Name;
use crate::model::json::Doc;
use crate::model::table::Rows;
use crate::status::{Limit, Trouble, Wait};

fn limit(name: Name, table: &QueryTable) -> Limit {
    Limit::new(table.timeout, &format!("tables.{name}.timeout"))
}

fn doing(name: Name) -> String {
    format!("running the query of table {name}")
}

impl Sql {
    /// Makes one attempt.
    pub async fn read_table(&self, wait: &Wait, name: Name, table: &QueryTable) -> Result<Rows, Trouble> {
        let mut session = self.session(wait, limit(name, table)).await?;
        let (key, mut rows) = (self.key_column(&mut session, name, table).await?, Rows::default());
        let mut add = |row: &Doc| {
            if row.root().get(key.as_bytes()).is_none_or(|key| key.is_null()) {
                return Err(format!("a row's `{key}` is null; leave such rows out with `where`"));
            }
            table_file::add_by_field(&mut rows, Some(&key), row.root()).map_err(|why| why.to_string())
        };
        session.read(&doing(name), &table.query, &mut add).await?;
        session.finish();
        Ok(rows)
    }

    /// The key, as the query's result spells it.
    async fn key_column(
        &self,
        session: &mut Session<'_>,
        name: Name,
        table: &QueryTable,
    ) -> Result<String, Trouble> {
        let columns = session.guard.run(&doing(name), session.connection.columns_of(&table.query)).await?;
        let refuse = |why: String| self.refusal(format!("the query of table {name} {why}"));
        if let Some(place) = (0..columns.len()).find(|place| columns[..*place].contains(&columns[*place])) {
            return Err(refuse(format!(
                "gives two columns named `{}`; rename one with `as`",
                columns[place]
            )));
        }
        match place_among(columns.iter().map(String::as_str), &table.key) {
            Some(place) => Ok(columns[place].clone()),
            None if columns.is_empty() => Err(refuse("gives no columns; it must be a `select`".into())),
            None => Err(refuse(format!(
                "has no column `{}` for its key; it has {}",
                table.key,
                columns.join(", ")
            ))),
        }
    }
}

//! Checks that a database has what a pipeline needs. Each check is one attempt, and what only a person can
//! mend is a refusal.

use super::Sql;
use super::batch::{Shape, Statement};
use super::marker::MARKERS;
use super::session::Session;
use super::table::Table;
use crate::config::plan::SqlLookup;
use crate::model::row_writes::Destination;
use crate::status::{Limit, Trouble, Wait};

impl Sql {
    pub async fn version(&self, wait: &Wait, limit: Limit) -> Result<String, Trouble> {
        let mut session = self.session(wait, limit).await?;
        let version = session.ask("asking for its version", "SELECT version()", &[]).await?.concat().concat();
        session.finish();
        Ok(version.split(" on ").next().unwrap_or_default().into())
    }

    /// Tells whether the table of markers exists. If not, it is created or, without `creates`, known to be
    /// possible to create.
    pub async fn check_markers(&self, wait: &Wait, limit: Limit, creates: bool) -> Result<bool, Trouble> {
        let mut session = self.session(wait, limit).await?;
        let statements = session.connection.marker_statements();
        let with_remedy = |trouble: Trouble| {
            if !trouble.is_refusal {
                return trouble;
            }
            let message = format!(
                "{}. Exactly once needs SELECT, INSERT, UPDATE and DELETE on that table. Let this user create it, or have it \
                 made with `{}`, or set `delivery: at_least_once`",
                trouble.message, statements.create
            );
            Trouble { message, ..trouble }.governed_by(&self.setting("delivery"))
        };
        let checked = async {
            let table = session.describe(MARKERS).await?;
            table.iter().try_for_each(Table::check_transactions).map_err(|why| self.refusal(why))?;
            if table.is_none() {
                let doing = format!("creating the table {MARKERS}");
                if !session.guard.run(&doing, session.connection.may_create_markers()).await? {
                    return Err(
                        self.refusal(format!("this user has no table {MARKERS}, and may not create one"))
                    );
                }
                if !creates {
                    return Ok(false);
                }
                // Another process may be creating it at this moment, which PostgreSQL reports as an error.
                if let Err(trouble) = session.run(&doing, statements.create).await
                    && (!trouble.is_refusal || session.describe(MARKERS).await?.is_none())
                {
                    return Err(trouble);
                }
            }
            let doing = format!("using the table {MARKERS}");
            for (statement, parameters) in [(statements.add, 2), (statements.lock, 2), (statements.update, 4)]
            {
                session
                    .guard
                    .run(&doing, session.connection.try_out(statement, &["0"; 4][..parameters]))
                    .await?;
            }
            Ok(true)
        };
        let exists = checked.await.map_err(with_remedy)?;
        session.finish();
        Ok(exists)
    }

    /// Gives the columns that need a value and get none from this sink.
    pub async fn check_sink(
        &self,
        wait: &Wait,
        limit: Limit,
        destination: &Destination,
        deletes: bool,
    ) -> Result<Vec<String>, Trouble> {
        self.forget_tables();
        let mut session = self.session(wait, limit).await?;
        let target = self.target(&mut session, destination).await?.map_err(|why| self.refusal(why))?;
        let table = target.table.clone();
        let all = 0..table.columns.len();
        let columns = match &destination.columns[..] {
            [] => all.clone().filter(|place| !table.columns[*place].is_generated).collect(),
            named => table.places_of(named).map_err(|why| self.refusal(why))?,
        };
        let unfilled = all.filter(|place| table.columns[*place].is_required && !columns.contains(place));
        let unfilled = unfilled.map(|place| table.columns[place].name.clone()).collect();
        if deletes && destination.is_upsert() {
            let shape = Shape { columns: target.key.clone(), target: target.clone(), is_deletion: true };
            try_out(&mut session, &format!("deleting from {}", table.name), shape).await?;
        }
        let shape = Shape { target, columns, is_deletion: false };
        try_out(&mut session, &format!("writing to {}", table.name), shape).await?;
        session.finish();
        Ok(unfilled)
    }

    pub async fn check_lookup(&self, wait: &Wait, limit: Limit, lookup: &SqlLookup) -> Result<(), Trouble> {
        self.forget_tables();
        let mut session = self.session(wait, limit).await?;
        let search = self.search(&mut session, lookup).await?;
        session.find(&search, &[], 1, 0).await?.map_err(|fault| self.refusal(fault.message))?;
        session.finish();
        Ok(())
    }
}

async fn try_out(session: &mut Session<'_>, doing: &str, shape: Shape) -> Result<(), Trouble> {
    let statement = Statement { shape: &shape, rows: Vec::new() };
    session.guard.run(doing, session.connection.try_out_write(&statement)).await
}

//! Writes a batch inside a transaction, behind a savepoint, and finds the rows that the server refuses.

use super::batch::{Batch, Row};
use super::fault::{Cause, Fault};
use super::session::{Attempted, Session};
use crate::config::spec::Dialect;
use crate::model::writes::Rejections;
use crate::status::Trouble;

/// Rows that fail together are tried again in this many parts, until each bad row stands alone.
const PARTS: usize = 8;

const DOING: &str = "setting a savepoint";
const KEEP: &str = "RELEASE SAVEPOINT part; SAVEPOINT part";
const UNDO: &str = "ROLLBACK TO SAVEPOINT part";

pub struct RowWriter<'a, 's> {
    session: &'a mut Session<'s>,
    dialect: Dialect,
    /// What is to become of the last write. It is sent with the next request, which saves a round trip.
    verdict: &'static str,
}

impl<'a, 's> RowWriter<'a, 's> {
    pub async fn begin(session: &'a mut Session<'s>, dialect: Dialect) -> Result<Self, Trouble> {
        session.run(DOING, "SAVEPOINT batch; SAVEPOINT part").await?;
        Ok(Self { session, dialect, verdict: "" })
    }

    pub async fn end(self) -> Result<(), Trouble> {
        let undo = if self.verdict == UNDO { "ROLLBACK TO SAVEPOINT part; " } else { "" };
        self.session.run(DOING, &format!("{undo}RELEASE SAVEPOINT batch")).await
    }

    /// Tells whether all were written.
    pub async fn write_all_or_none(&mut self, batch: &Batch) -> Result<bool, Trouble> {
        Ok(self.write(batch, &batch.sorted(self.dialect)).await?.is_ok())
    }

    pub async fn write_good_rows(&mut self, batch: &Batch) -> Result<Rejections, Trouble> {
        let mut refused = self.sift(batch, &batch.sorted(self.dialect)).await?;
        if self.has_order_harmed(batch, &refused).await? {
            self.verdict = "ROLLBACK TO SAVEPOINT batch; SAVEPOINT part";
            refused = self.sift(batch, &batch.rows.iter().collect::<Vec<_>>()).await?;
        }
        Ok(refused.into_iter().map(|(row, fault)| (row.place, fault.message)).collect())
    }

    /// Sorting may have put a row before one that it needs. Such a row would be taken now.
    async fn has_order_harmed(&mut self, batch: &Batch, refused: &[(&Row, Fault)]) -> Result<bool, Trouble> {
        for (row, _) in refused.iter().filter(|(_, fault)| fault.cause == Cause::Conflict) {
            if self.write(batch, &[row]).await?.is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes the rows in this order, and gives those that are refused.
    async fn sift<'b>(&mut self, batch: &Batch, rows: &[&'b Row]) -> Result<Vec<(&'b Row, Fault)>, Trouble> {
        let (mut refused, mut pending) = (Vec::new(), vec![rows]);
        while let Some(part) = pending.pop() {
            match (self.write(batch, part).await?, part) {
                (Ok(()), _) => {}
                (Err(fault), [row]) => refused.push((*row, fault)),
                (Err(_), _) => pending.extend(part.chunks(part.len().div_ceil(PARTS)).rev()),
            }
            if let Some((_, last)) = refused.last() {
                let (found, all, why) = (refused.len(), rows.len(), &last.message);
                self.session.guard.report_if_slow(|| {
                    format!("still sorting out bad rows, {found} of {all} so far; the last was refused with: {why:.200}")
                });
            }
        }
        Ok(refused)
    }

    /// After a fault, none of the rows counts.
    async fn write(&mut self, batch: &Batch, rows: &[&Row]) -> Attempted<()> {
        for request in rows.chunks(self.session.rows_per_request) {
            let statements = batch.statements(request, self.dialect);
            for of_table in statements.chunk_by(|one, next| one.table().name == next.table().name) {
                if let Err(fault) = self.session.write(std::mem::take(&mut self.verdict), of_table).await? {
                    self.verdict = UNDO;
                    return Ok(Err(fault));
                }
            }
        }
        if !rows.is_empty() {
            self.verdict = KEEP;
        }
        Ok(Ok(()))
    }
}

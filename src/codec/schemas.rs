//! The schemas that have been fetched, and the ids for which that gave none.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Undecoded;
use crate::model::WallTime;
use crate::schema::{Registered, Schema, SchemaId};

/// How long an id is taken to be missing, so that a run of its records is not a request each.
const MISSING_FOR_MS: i64 = 5_000;
/// Damaged records can name any number of ids.
const MOST_MISSING: usize = 1_000;

#[derive(Default)]
pub struct Schemas {
    known: BTreeMap<SchemaId, Arc<Schema>>,
    /// Why each is of no use, and when that was learned.
    missing: BTreeMap<SchemaId, (String, WallTime)>,
}

impl Schemas {
    pub fn learn(&mut self, id: SchemaId, schema: Registered, now: WallTime) {
        match schema {
            Ok(schema) => drop(self.known.insert(id, schema)),
            Err(why) => {
                if self.missing.len() >= MOST_MISSING {
                    self.missing.clear();
                }
                self.missing.insert(id, (why, now));
            }
        }
    }

    /// Has the registry asked again for every id that it did not have.
    pub fn forget_missing(&mut self) {
        self.missing.clear();
    }

    #[inline]
    pub(super) fn get(&self, id: SchemaId, now: WallTime) -> Result<&Schema, Undecoded> {
        if let Some(schema) = self.known.get(&id) {
            return Ok(schema);
        }
        match self.missing.get(&id) {
            Some((why, at)) if now.0 - at.0 < MISSING_FOR_MS => Err(format!("schema {id}: {why}").into()),
            _ => Err(Undecoded::Lacks(id)),
        }
    }
}

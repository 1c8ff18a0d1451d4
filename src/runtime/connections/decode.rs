//! Fetches schemas, for tasks and for whatever else decodes records.

use super::Connections;
use crate::codec::{Decoder, Schemas, Undecoded};
use crate::config::plan::Decoding;
use crate::registry::Registry;
use crate::schema::{Registered, SchemaId};
use crate::status::{Trouble, Wait, wall_now};

impl<P> Connections<P> {
    pub fn registry(&self) -> &Registry {
        self.registry.as_ref().expect("a format that needs a registry is refused without one")
    }

    pub async fn schema(&self, wait: &Wait, id: SchemaId) -> Result<Registered, Trouble> {
        let about =
            |trouble: Trouble| Trouble { message: format!("schema {id}: {}", trouble.message), ..trouble };
        self.registry().schema(wait, id).await.map_err(about)
    }

    /// Runs `decode` until it has every schema that it needs. The inner error is the record's own.
    pub async fn decode<T>(
        &self,
        wait: &Wait,
        (decoding, schemas): (&Decoding, &mut Schemas),
        mut decode: impl FnMut(Decoder) -> Result<T, Undecoded>,
    ) -> Result<Result<T, String>, Trouble> {
        let now = wall_now();
        loop {
            match decode(Decoder { decoding, schemas, now }) {
                Ok(decoded) => return Ok(Ok(decoded)),
                Err(Undecoded::Bad(why)) => return Ok(Err(why)),
                Err(Undecoded::Lacks(id)) => schemas.learn(id, self.schema(wait, id).await?, now),
            }
        }
    }
}

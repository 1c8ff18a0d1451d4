//! Finds the keys that match a pattern, on every primary.
//!
//! A slot that moves during a pass can take keys to a server that has been searched. So, with the caller
//! deleting each page before it asks for the next, passes repeat until one finds nothing.

use bytes::Bytes;

use super::{Redis, Reply, Request};
use crate::model::key_scan::{Cursor, KeyPage, KeyScan};
use crate::status::{Limit, Trouble, Wait};

const KEYS_PER_PAGE: usize = 1_000;
/// Where something else keeps writing such keys, no pass would come up empty.
const MOST_PASSES: usize = 3;

impl Redis {
    /// Waits for as long as the server is at fault.
    pub async fn scan_keys(&self, wait: &Wait, limit: Limit, scan: &KeyScan) -> KeyPage {
        let (mut cursor, mut keys) = (scan.cursor.clone(), Vec::new());
        while keys.len() < KEYS_PER_PAGE {
            if let Err(trouble) = self.scan_once(wait, limit, &scan.pattern, &mut cursor, &mut keys).await {
                // A position means nothing to the server that may answer next.
                cursor.servers.clear();
                self.slots.doubt();
                wait.retry(trouble).await;
                continue;
            }
            wait.progressed();
            if cursor.servers_done == cursor.servers.len() {
                let passes_done = cursor.passes_done + 1;
                let is_last = !cursor.has_found_any || passes_done == MOST_PASSES;
                return KeyPage {
                    keys,
                    next: (!is_last).then(|| Cursor { passes_done, ..Cursor::default() }),
                };
            }
        }
        KeyPage { keys, next: Some(cursor) }
    }

    async fn scan_once(
        &self,
        wait: &Wait,
        limit: Limit,
        pattern: &[u8],
        cursor: &mut Cursor,
        keys: &mut Vec<Bytes>,
    ) -> Result<(), Trouble> {
        if cursor.servers.is_empty() {
            self.slots.doubt();
        }
        let primaries = self.primaries(wait).await?;
        let servers: Vec<_> = primaries.iter().map(ToString::to_string).collect();
        if servers != cursor.servers {
            (cursor.servers, cursor.servers_done, cursor.position) = (servers, 0, 0);
        }
        let pool = self.pool(&primaries[cursor.servers_done]);
        let request = Request::new("SCAN").number(cursor.position).arg("MATCH").arg(pattern.to_vec());
        let request = request.arg("COUNT").number(KEYS_PER_PAGE);
        let replies = Reply::List(pool.lease(wait).await?.send(wait, limit, vec![&request]).await?);
        let reply = replies.item(0);
        let Ok(position) = reply.item(0).text().parse() else {
            let why = if let Reply::Error(error) = reply { error } else { "its reply has no cursor" };
            let message = format!("SCAN, which finds the keys of a truncated table, failed: {why}");
            return Err(Trouble::new(pool.what.clone(), message).governed_by("on_truncate"));
        };
        for key in reply.item(1).items().iter().map(Reply::bytes).filter(|key| !key.starts_with(b"etl:")) {
            keys.push(Bytes::copy_from_slice(key));
            cursor.has_found_any = true;
        }
        cursor.position = position;
        cursor.servers_done += usize::from(position == 0);
        Ok(())
    }
}

//! Lists, purges and replays dead letters.

use std::time::Duration;

use super::Admin;
use crate::codec::Schemas;
use crate::model::dead_letter::{DeadLetter, Entry, Extent, Resume};
use crate::runtime::fatal::Fatal;
use crate::runtime::notes;
use crate::status::{CHECKPOINT, Trouble, Wait};

/// Decodes the Avro and Protobuf values that sources' dead letters hold.
#[derive(Default)]
pub struct PayloadReader {
    schemas: Schemas,
    /// After a trouble the registry is not asked again, since a person is waiting.
    pub trouble: Option<Trouble>,
}

impl PayloadReader {
    /// Gives `None` for any other payload, and for one that cannot be decoded.
    pub async fn as_json(&mut self, admin: &Admin<'_>, letter: &DeadLetter) -> Option<String> {
        let is_whole =
            matches!(letter.resume, Resume::Source { extent: Extent::Whole, tombstone: false, .. });
        let decoding = admin.plan.nodes[admin.plan.find(&letter.stage)?].decoding()?;
        if !is_whole || decoding.value.language().is_none() || self.trouble.is_some() {
            return None;
        }
        let wait = admin.status.wait(CHECKPOINT, None);
        let decoded = admin
            .connections
            .decode(&wait, (decoding, &mut self.schemas), |decoder| decoder.as_json(&letter.payload));
        decoded.await.map_err(|trouble| self.trouble = Some(trouble)).ok()?.ok()
    }
}

/// Who runs a replay that has been asked for.
pub enum Replayer {
    /// The running pipeline has done it.
    Done,
    /// No process is running, so the caller must be one.
    Caller,
}

impl Admin<'_> {
    /// How many there are, and the id of the newest.
    pub async fn dead_letter_count(&self) -> Result<(u64, Option<String>), Fatal> {
        self.step("counting dead letters", async |wait| {
            Ok(self.connections.home.dead_letter_count(wait, self.limit).await)
        })
        .await
    }

    /// Shows `visit` each entry up to `until`, oldest first, for as long as it returns true.
    pub async fn each_dead_letter(
        &self,
        until: &str,
        mut visit: impl AsyncFnMut(Entry) -> bool,
    ) -> Result<(), Fatal> {
        let mut after: Option<String> = None;
        loop {
            let read = async |wait: &Wait| {
                Ok(self.connections.home.dead_letters(wait, self.limit, after.as_deref(), until, 500).await)
            };
            let page = self.step("reading dead letters", read).await?;
            after = page.last().map(|(id, _)| id.clone());
            if after.is_none() {
                return Ok(());
            }
            for entry in page {
                if !visit(entry).await {
                    return Ok(());
                }
            }
        }
    }

    pub async fn purge(&self, ids: &[String]) -> Result<(), Fatal> {
        for ids in ids.chunks(1_000) {
            let remove = async |wait: &Wait| {
                self.connections.home.remove_dead_letters(wait, self.limit, ids.to_vec()).await;
                Ok(())
            };
            self.step("removing dead letters", remove).await?;
        }
        Ok(())
    }

    /// Asks every process to replay the entries up to `last`. The request stays in Redis until they are
    /// all done, so a replay that is cut short goes on at the next start.
    pub async fn replay(&self, last: &str) -> Result<Replayer, Fatal> {
        let home = &self.connections.home;
        let replay = async |wait: &Wait| {
            home.note(wait, self.limit, notes::REPLAY, Some(last)).await;
            let mut progress = None;
            while let Some((oldest, _)) = home.dead_letters(wait, self.limit, None, last, 1).await.pop() {
                if self.member_count().await? == 0 {
                    return Ok(Replayer::Caller);
                }
                let now = Some((oldest, home.dead_letter_count(wait, self.limit).await.0));
                if std::mem::replace(&mut progress, now.clone()) != now {
                    wait.progressed();
                }
                wait.waiting_on(
                    "the running pipeline, which will replay them once it can; see `etl status`".into(),
                );
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            home.note(wait, self.limit, notes::REPLAY, None).await;
            Ok(Replayer::Done)
        };
        self.step("the replay", replay).await
    }
}

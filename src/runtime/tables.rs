//! Loads the tables, and keeps them up to date.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::process::{Fatal, Process};
use super::start::{Steps, existing_topic};
use crate::config::{spec, table_file};
use crate::kafka::{Event, Fetcher, Position, Reader, Topic};
use crate::model::json::Doc;
use crate::model::record::Fetched;
use crate::model::table::{Rows, Table, Tables};
use crate::model::{Name, NextOffset, TaskId};
use crate::status::Wait;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A table, which is followed for as long as this lives.
pub struct Followed {
    name: Name,
    spec: spec::Table,
    table: Table,
    _follower: AbortOnDropHandle<()>,
}

pub fn by_name(followed: &[Arc<Followed>]) -> Tables {
    followed.iter().map(|followed| (followed.name, followed.table.clone())).collect()
}

/// Reads every table whole, except those of `old` that have not changed in the config.
pub async fn load(
    process: &Arc<Process>,
    steps: Steps<'_>,
    old: &[Arc<Followed>],
) -> Result<Vec<Arc<Followed>>, Fatal> {
    let mut loaded = Vec::new();
    for (name, spec) in &steps.plan.spec.tables {
        if let Some(same) = old.iter().find(|old| old.name == *name && old.spec == *spec) {
            loaded.push(same.clone());
            continue;
        }
        let (process, table) = (process.clone(), Table::default());
        let load = async |wait: &Wait| match (&spec.file, spec.topic) {
            (Some(file), _) => {
                let mut file = FileTable {
                    name: *name,
                    path: file.0.clone(),
                    key: spec.key.clone().map(|key| key.0),
                    seen: None,
                };
                file.seen = version(&file.path);
                *table.write() =
                    file.read().await.map_err(|why| Fatal::config(format!("table {name}: {why}")))?;
                Ok(tokio::spawn(file.follow(process, table.clone())))
            }
            (None, topic) => {
                let topic = topic.map(|topic| topic.0).unwrap_or_default();
                let found =
                    existing_topic(&process.servers.kafka, wait, topic, &format!("table {name}")).await?;
                let mut topic = TopicTable::open(process, *name, (topic, found), table.clone())?;
                topic.read_whole(wait).await?;
                Ok(tokio::spawn(topic.follow()))
            }
        };
        let follower = AbortOnDropHandle::new(steps.run(&format!("loading table {name}"), load).await?);
        tracing::info!("table {name} has {} rows", table.read().len());
        loaded.push(Arc::new(Followed { name: *name, spec: spec.clone(), table, _follower: follower }));
    }
    Ok(loaded)
}

pub type Version = Option<(SystemTime, u64, u64)>;

/// Changes whenever the file does, also through a swapped symbolic link.
pub fn version(path: &Path) -> Version {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len(), std::os::unix::fs::MetadataExt::ino(&metadata)))
}

/// Freeing a large table takes too long for the main thread.
fn replace_rows(table: &Table, rows: Rows) {
    let old = std::mem::replace(&mut *table.write(), rows);
    tokio::task::spawn_blocking(move || drop(old));
}

struct FileTable {
    name: Name,
    path: PathBuf,
    key: Option<String>,
    seen: Version,
}

impl FileTable {
    async fn read(&self) -> Result<Rows, String> {
        let (path, key) = (self.path.clone(), self.key.clone());
        tokio::task::spawn_blocking(move || table_file::read(&path, key.as_deref()).map_err(String::from))
            .await
            .map_err(|ended| ended.to_string())?
    }

    async fn follow(mut self, process: Arc<Process>, table: Table) {
        let (name, about) = (self.name, format!("table {}", self.name));
        let mut last = self.seen;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let path = self.path.clone();
            let now = tokio::task::spawn_blocking(move || version(&path)).await.unwrap_or_default();
            // A file is read once it has stopped changing, so that half of one is not taken for whole.
            if std::mem::replace(&mut last, now) != now || now == self.seen {
                continue;
            }
            self.seen = now;
            match self.read().await {
                Ok(rows) => {
                    tracing::info!("table {name} was read again, and has {} rows", rows.len());
                    replace_rows(&table, rows);
                    process.status.withdraw(&about);
                }
                Err(why) => process.status.warn(
                    &about,
                    format!("table {name} keeps its old rows, since the new file is bad: {why}"),
                ),
            }
        }
    }
}

struct TopicTable {
    process: Arc<Process>,
    name: Name,
    topic: Name,
    table: Table,
    fetcher: Arc<Fetcher>,
    wake: Arc<Notify>,
    /// By partition, with whether it has been read to its end.
    readers: Vec<(Option<Reader>, bool)>,
    /// Whether fetching has failed since the topic was last checked.
    is_troubled: bool,
    topic_id: String,
    /// Whether records were missed, so that rows may be here which the topic no longer has.
    is_stale: bool,
}

impl TopicTable {
    fn open(
        process: Arc<Process>,
        name: Name,
        (topic, found): (Name, Topic),
        table: Table,
    ) -> Result<Self, Fatal> {
        let plan = process.plan();
        let partitions = found.leaders.len();
        Ok(Self {
            fetcher: Fetcher::new(&plan.spec.kafka, plan.group(), partitions.max(16))
                .map_err(Fatal::config)?,
            process,
            name,
            topic,
            table,
            wake: Arc::default(),
            readers: (0..partitions).map(|_| (None, false)).collect(),
            is_troubled: false,
            topic_id: found.id,
            is_stale: false,
        })
    }

    /// Reads the topic from its start, while tasks go on using the old rows.
    async fn read_anew(&mut self, found: Topic, wait: &Wait) -> Result<(), Fatal> {
        let mut new = Self::open(self.process.clone(), self.name, (self.topic, found), Table::default())?;
        new.read_whole(wait).await?;
        replace_rows(&self.table, std::mem::take(&mut *new.table.write()));
        *self = Self { table: self.table.clone(), ..new };
        tracing::info!("table {} was read again, and has {} rows", self.name, self.table.read().len());
        Ok(())
    }

    async fn read_whole(&mut self, wait: &Wait) -> Result<(), Fatal> {
        let timeout = self.process.plan().spec.kafka.timeout;
        while !self.readers.iter().all(|(_, is_whole)| *is_whole) {
            if self.read(wait).await? {
                wait.progressed();
            } else if wait.elapsed() >= timeout.0 && !self.is_troubled {
                let message = format!("topic {}: no record arrived within {timeout}", self.topic);
                wait.report(
                    self.process.servers.kafka.trouble(message).governed_by("kafka.timeout").overdue(),
                );
            }
        }
        Ok(())
    }

    /// Rows that may be out of date are a stall, though tasks go on using them.
    async fn follow(mut self) {
        let (process, mut checked) = (self.process.clone(), tokio::time::Instant::now());
        let (kafka, wait) = (&process.servers.kafka, process.status.wait(self.name, None));
        loop {
            if let Err(fatal) = self.read(&wait).await {
                return process.alarm.raise(fatal);
            }
            if checked.elapsed() < 4 * LOOK_EVERY {
                continue;
            }
            let topic = self.topic;
            let check = || async {
                let found = kafka
                    .topic(&wait, topic)
                    .await?
                    .ok_or_else(|| kafka.trouble(format!("the topic {topic} no longer exists")))?;
                let tasks = TaskId::all(topic, found.leaders.len()).collect();
                kafka.offsets(&wait, tasks, Position::Latest).await.map(|_| found)
            };
            let found = wait.persist(check).await;
            self.readers.resize_with(found.leaders.len().max(self.readers.len()), || (None, false));
            if (self.is_stale || found.is_other_than(&self.topic_id))
                && let Err(fatal) = self.read_anew(found, &wait).await
            {
                return process.alarm.raise(fatal);
            }
            checked = tokio::time::Instant::now();
            if !std::mem::take(&mut self.is_troubled) {
                wait.progressed();
            }
        }
    }

    /// Takes what has been fetched, or waits a little for more. Tells whether there was any.
    async fn read(&mut self, wait: &Wait) -> Result<bool, Fatal> {
        let (kafka, mut found) = (&self.process.servers.kafka, false);
        for ((slot, is_whole), partition) in self.readers.iter_mut().zip(0..) {
            let task = TaskId { topic: self.topic, partition };
            let reader = match slot {
                Some(reader) => reader,
                None => {
                    let first: NextOffset =
                        wait.persist(|| kafka.offset(wait, task, Position::Earliest)).await;
                    slot.insert(
                        self.fetcher
                            .open(task, first, self.wake.clone(), !*is_whole)
                            .map_err(Fatal::person)?,
                    )
                }
            };
            reader.keep_pace(!*is_whole).map_err(Fatal::person)?;
            for _ in 0..1_000 {
                match reader.next() {
                    Some(Event::Record(fetched)) => {
                        apply(&self.process, self.name, task, &self.table, &fetched)?
                    }
                    Some(Event::End(_)) => *is_whole = true,
                    Some(Event::Trouble(why)) => {
                        self.is_troubled = true;
                        wait.report(kafka.trouble(format!("topic {}: {why}", self.topic)));
                        continue;
                    }
                    Some(Event::OutOfRange) => {
                        (*slot, self.is_stale) = (None, true);
                        break;
                    }
                    None => break,
                }
                found = true;
            }
        }
        if found {
            tokio::task::yield_now().await;
        } else {
            let _ = tokio::time::timeout(LOOK_EVERY, self.wake.notified()).await;
        }
        Ok(found)
    }
}

fn apply(process: &Process, name: Name, task: TaskId, table: &Table, fetched: &Fetched) -> Result<(), Fatal> {
    let row = fetched.value.map(Doc::parsed).transpose().map_err(|error| format!("is not JSON: {error}"));
    match (fetched.key.ok_or("has no key".into()), row) {
        (Ok(key), Ok(row)) => table
            .write()
            .set(key, row.map(Arc::new))
            .map_err(|why| Fatal::person(format!("table {name}: {why}")))?,
        (Err(why), _) | (_, Err(why)) => {
            process.status.warn(
                &format!("table {name}"),
                format!("table {name} skipped the record at {task}, offset {}, which {why}", fetched.offset),
            );
        }
    }
    Ok(())
}

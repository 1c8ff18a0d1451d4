//! A table that follows a topic.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::replace_rows;
use crate::codec::{Decoded, Decoder, Schemas, Unopened};
use crate::config::spec;
use crate::kafka::{Fetcher, Kafka, Position, Reader, Topic};
use crate::model::fetch::{Event, Records};
use crate::model::json::Doc;
use crate::model::record::Fetched;
use crate::model::table::Table;
use crate::model::{Name, TaskId};
use crate::runtime::fatal::{Alarm, Fatal};
use crate::runtime::pending::Pending;
use crate::runtime::start::{Steps, existing_topic};
use crate::status::{Status, Wait};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const CHECK_TOPIC_EVERY: Duration = Duration::from_secs(2);
const WARN_AT_MOST_EVERY: Duration = Duration::from_secs(10);

/// Fills the table, and gives what keeps it up to date.
pub async fn load(
    steps: Steps<'_>,
    kafka: &Arc<Kafka>,
    (name, topic): (Name, Name),
    table: Table,
    alarm: Alarm,
    wait: &Wait,
) -> Result<Pending<()>, Fatal> {
    let found = existing_topic(kafka, wait, topic, &format!("table {name}")).await?;
    let (status, spec, group) =
        (steps.status.clone(), steps.plan.spec.kafka.clone(), steps.plan.group().into());
    let mut reading = Reading::open(
        Arc::new(Origin { name, topic, status, kafka: kafka.clone(), spec, group }),
        found,
        table,
    )?;
    reading.read_whole(wait).await?;
    if let (0, Some(first)) = (reading.tally.applied, &reading.tally.first_skipped) {
        let count = reading.tally.skipped;
        return Err(Fatal::person(format!(
            "table {name} would be empty: none of its topic's {count} records can be read. The first is {first}. \
             A table needs records with a key and a JSON value; check that {topic} is the right topic"
        )));
    }
    reading.warn_of_skipped();
    Ok(Pending::here(async move { alarm.raise(reading.follow().await) }))
}

/// Where a table comes from.
struct Origin {
    name: Name,
    topic: Name,
    status: Arc<Status>,
    kafka: Arc<Kafka>,
    spec: spec::Kafka,
    group: String,
}

/// What became of the records that have been read.
#[derive(Default)]
struct Tally {
    applied: u64,
    skipped: u64,
    /// Where the first that no warning has covered is, and what is wrong with it.
    first_skipped: Option<String>,
    warned_at: Option<Instant>,
}

impl Tally {
    fn skip(&mut self, task: TaskId, offset: i64, why: &str) {
        self.skipped += 1;
        self.first_skipped.get_or_insert_with(|| format!("the record at {task}, offset {offset}: {why}"));
    }
}

/// One pass through the topic, from its start.
struct Reading {
    origin: Arc<Origin>,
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
    tally: Tally,
}

impl Reading {
    fn open(origin: Arc<Origin>, found: Topic, table: Table) -> Result<Self, Fatal> {
        let partitions = found.leaders.len();
        Ok(Self {
            fetcher: Fetcher::new(&origin.spec, &origin.group, partitions.max(16)).map_err(Fatal::config)?,
            origin,
            table,
            wake: Arc::default(),
            readers: (0..partitions).map(|_| (None, false)).collect(),
            is_troubled: false,
            topic_id: found.id,
            is_stale: false,
            tally: Tally::default(),
        })
    }

    fn warn_of_skipped(&mut self) {
        let (name, tally) = (self.origin.name, &mut self.tally);
        let is_time = tally.warned_at.is_none_or(|at| at.elapsed() >= WARN_AT_MOST_EVERY);
        if let Some(first) = tally.first_skipped.take_if(|_| is_time) {
            tally.warned_at = Some(Instant::now());
            let text = format!(
                "table {name} has skipped {} of its records, which cannot be read, such as {first}",
                tally.skipped
            );
            self.origin.status.warn(&format!("table {name}"), text);
        }
    }

    /// Reads the topic from its start, while tasks go on using the old rows.
    async fn read_anew(&mut self, found: Topic, wait: &Wait) -> Result<(), Fatal> {
        let mut new = Self::open(self.origin.clone(), found, Table::default())?;
        new.read_whole(wait).await?;
        replace_rows(self.origin.name, &self.table, std::mem::take(&mut *new.table.write()));
        *self = Self { table: self.table.clone(), ..new };
        Ok(())
    }

    async fn read_whole(&mut self, wait: &Wait) -> Result<(), Fatal> {
        let timeout = self.origin.spec.timeout;
        while !self.readers.iter().all(|(_, is_whole)| *is_whole) {
            if self.read(wait).await? {
                wait.progressed();
            } else if wait.elapsed() >= timeout.0 && !self.is_troubled {
                let message = format!("topic {}: no record arrived within {timeout}", self.origin.topic);
                wait.report(self.origin.kafka.trouble(message).governed_by("kafka.timeout").overdue());
            }
        }
        Ok(())
    }

    /// Rows that may be out of date are a stall, though tasks go on using them.
    async fn follow(mut self) -> Fatal {
        let wait = self.origin.status.wait(self.origin.name, None);
        loop {
            if let Err(fatal) = self.follow_for_a_while(&wait).await {
                return fatal;
            }
        }
    }

    async fn follow_for_a_while(&mut self, wait: &Wait) -> Result<(), Fatal> {
        let began = Instant::now();
        while began.elapsed() < CHECK_TOPIC_EVERY {
            self.read(wait).await?;
            self.warn_of_skipped();
        }
        let (kafka, topic) = (&self.origin.kafka, self.origin.topic);
        let check = || async {
            let found = kafka
                .topic(wait, topic)
                .await?
                .ok_or_else(|| kafka.trouble(format!("the topic {topic} no longer exists")))?;
            let tasks = TaskId::all(topic, found.leaders.len()).collect();
            kafka.offsets(wait, tasks, Position::Latest).await.map(|_| found)
        };
        let found = wait.persist(check).await;
        self.readers.resize_with(found.leaders.len().max(self.readers.len()), || (None, false));
        if self.is_stale || found.is_other_than(&self.topic_id) {
            self.read_anew(found, wait).await?;
        }
        if !std::mem::take(&mut self.is_troubled) {
            wait.progressed();
        }
        Ok(())
    }

    /// Takes what has been fetched, or waits a little for more. Tells whether there was any.
    async fn read(&mut self, wait: &Wait) -> Result<bool, Fatal> {
        let (Origin { name, topic, kafka, .. }, mut found) = (&*self.origin, false);
        for ((slot, is_whole), partition) in self.readers.iter_mut().zip(0..) {
            let task = TaskId { topic: *topic, partition };
            let reader = match slot {
                Some(reader) => reader,
                None => {
                    let first = wait.persist(|| kafka.offset(wait, task, Position::Earliest)).await;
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
                    Some(Event::Record(fetched)) => match row_of(&fetched) {
                        Ok((key, row)) => {
                            self.tally.applied += 1;
                            self.table
                                .write()
                                .set(key, row)
                                .map_err(|why| Fatal::person(format!("table {name}: {why}")))?;
                        }
                        Err(why) => self.tally.skip(task, fetched.offset, &why),
                    },
                    Some(Event::Damaged { offset, why }) => {
                        self.tally.skip(task, offset, &format!("its batch is damaged: {why}"))
                    }
                    Some(Event::End(_)) => *is_whole = true,
                    Some(Event::Trouble(why)) => {
                        self.is_troubled = true;
                        wait.report(kafka.trouble(format!("topic {topic}: {why}")));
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

/// A record's key, and its row unless it removes one.
fn row_of<'a>(fetched: &Fetched<'a>) -> Result<(&'a [u8], Option<Arc<Doc>>), String> {
    let key = fetched.key.ok_or("it has no key")?;
    let Some(value) = fetched.value else { return Ok((key, None)) };
    let body = Decoder::TABLE.open(value, &Schemas::new()).map_err(|unopened| match unopened {
        Unopened::Bad(why) => why,
        Unopened::Lacks(id) => format!("it needs the schema {id}"),
    })?;
    let mut row = Doc::default();
    match Decoder::TABLE.decode(&body, &mut row)? {
        Decoded::Record => Ok((key, Some(row.into()))),
        Decoded::Tombstone => Ok((key, None)),
    }
}

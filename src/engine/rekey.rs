//! Both ends of a re-key topic.
//!
//! One Kafka record carries a run of records from one commit of one sender, then that sender's
//! watermark. The receiver keeps its place in each of a sender's epochs, and so drops every repeat.

use std::collections::BTreeMap;

use super::batch::Load;
use crate::model::commands::Author;
use crate::model::headers::Headers;
use crate::model::json::Doc;
use crate::model::message::Message;
use crate::model::outbox::{EPOCHS_KEPT, Epoch, Tag};
use crate::model::record::Fetched;
use crate::model::rekey::{Header, Items, Run};
use crate::model::wire::{self, Put, Reader, Unreadable};
use crate::model::{EventTime, Meta, Name, NextOffset, Origin, TaskId, WallTime};

/// About how much state one record makes in the stage that it is sent to, beside its own bytes.
const STATE_PER_RECORD: usize = 256;
/// Runs stay well under a broker's default limit, and the producer halves them for a lower one.
const RUN_BYTES: usize = 256 << 10;
const WATERMARK_EVERY_MS: i64 = 200;

pub struct Sender {
    topic: Name,
    /// By partition.
    runs: Vec<Vec<Run>>,
    count: usize,
    bytes: usize,
    /// The state that all records sent so far could have made while they waited for a watermark.
    weight: usize,
    carries_watermark: bool,
    /// The watermark that every partition has been sent, and when.
    sent: (EventTime, WallTime),
}

impl Sender {
    pub fn new(topic: Name, partitions: i32, carries_watermark: bool) -> Self {
        let runs = (0..partitions.max(1)).map(|_| Vec::new()).collect();
        Self {
            topic,
            runs,
            count: 0,
            bytes: 0,
            weight: 0,
            carries_watermark,
            sent: (EventTime::DAWN, WallTime::default()),
        }
    }

    /// `meta.key` is already the stage's key.
    pub fn push(&mut self, from: Name, meta: &Meta, doc: &Doc) {
        let partition = crc32fast::hash(meta.key.as_deref().unwrap_or_default()) as usize % self.runs.len();
        let runs = &mut self.runs[partition];
        if runs.last().is_none_or(|run| run.items.len() + doc.text().len() > RUN_BYTES) {
            runs.push(Run::default());
        }
        let Some(run) = runs.last_mut() else { return };
        let before = run.items.len();
        run.push(from, meta, doc.text());
        self.count += 1;
        self.bytes += run.items.len() - before;
        if self.carries_watermark {
            self.weight += STATE_PER_RECORD + run.items.len() - before;
        }
    }

    #[inline]
    pub fn unwritten(&self) -> Load {
        Load { rekeyed: self.count, bytes: self.bytes, ..Load::default() }
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn is_behind(&self, watermark: EventTime) -> bool {
        self.carries_watermark && watermark > self.sent.0
    }

    pub fn hurry(&mut self, watermark: EventTime) {
        if self.is_behind(watermark) {
            self.sent.1 = WallTime::default();
        }
    }

    /// When every partition must next be sent the watermark. One that stands still is repeated at
    /// `heartbeat`, so that receivers can tell a slow sender from a dead one.
    pub fn next_broadcast(&self, watermark: EventTime, heartbeat: i64) -> Option<WallTime> {
        let wait =
            if self.is_behind(watermark) { WATERMARK_EVERY_MS } else { heartbeat.max(WATERMARK_EVERY_MS) };
        self.carries_watermark.then_some(WallTime(self.sent.1.0 + wait))
    }

    /// Gives the Kafka records of one commit. `broadcast` is the time, if every partition is to get one.
    pub fn cut(
        &mut self,
        stage: Name,
        task: TaskId,
        tag: Tag,
        watermark: EventTime,
        broadcast: Option<WallTime>,
    ) -> Vec<Message> {
        let mut messages = Vec::new();
        for (runs, partition) in self.runs.iter_mut().zip(0..) {
            if runs.is_empty() && broadcast.is_some() {
                runs.push(Run::default());
            }
            let (total, mut index) = (runs.len(), 0);
            for (run, number) in runs.drain(..).zip(1..) {
                let watermark = if number == total { watermark } else { EventTime::DAWN };
                let value = Header { sender: task, tag, first: index, watermark }.encode(&run);
                index += run.count;
                messages.push(Message {
                    author: Author { sink: stage, origin: Origin { task, offset: None }, order: 0 },
                    topic: self.topic,
                    partition: Some(partition),
                    key: None,
                    value: Some(value),
                    headers: Headers::default(),
                });
            }
        }
        self.sent = broadcast.map_or(self.sent, |now| (watermark, now));
        (self.count, self.bytes) = (0, 0);
        messages
    }
}

/// A commit, and the index of an item among those that it sent to this partition.
type Place = (Tag, u64);

/// What a receiver knows of one sender.
struct KnownSender {
    /// For each of the latest epochs, newest first: the first item that has not been taken.
    places: Vec<Place>,
    watermark: EventTime,
    heard: WallTime,
    /// A sender that the pipeline no longer has holds no watermark back.
    expected: bool,
}

impl KnownSender {
    /// Gives `None` for an epoch that is older than all that are kept.
    fn place_in(&mut self, epoch: Epoch) -> Option<&mut Place> {
        let at = self.places.iter().take_while(|(tag, _)| tag.epoch > epoch).count();
        if self.places.get(at).is_none_or(|(tag, _)| tag.epoch != epoch) {
            self.places.insert(at, (Tag { epoch, sequence: 0 }, 0));
            self.places.truncate(EPOCHS_KEPT);
        }
        self.places.get_mut(at)
    }
}

/// The Kafka record being worked through. A commit may fall between its items: the position then
/// stays before it, and after a restore the tags skip what was done.
struct Open {
    sender: TaskId,
    at: Place,
    watermark: EventTime,
    items: Items,
    end: NextOffset,
}

pub enum Next {
    Item(Name, Meta),
    /// An item of an epoch older than all that are kept, so nothing tells whether it is a repeat.
    Outdated(Name, Meta),
    /// The record is used up, and the task's position moves here.
    Done(NextOffset),
}

pub struct Receiver {
    senders: BTreeMap<TaskId, KnownSender>,
    watermark: EventTime,
    open: Option<Open>,
}

impl Default for Receiver {
    fn default() -> Self {
        Self { senders: BTreeMap::new(), watermark: EventTime::DAWN, open: None }
    }
}

impl Receiver {
    fn known(&mut self, sender: TaskId, now: WallTime) -> &mut KnownSender {
        let new = KnownSender { places: Vec::new(), watermark: EventTime::DAWN, heard: now, expected: false };
        self.senders.entry(sender).or_insert(new)
    }

    /// A sender whose topic has been deleted is waited for no longer.
    pub fn expect_only(&mut self, senders: impl Iterator<Item = TaskId>, now: WallTime) {
        self.senders.values_mut().for_each(|known| known.expected = false);
        senders.for_each(|sender| self.known(sender, now).expected = true);
    }

    pub fn watermark(&self) -> EventTime {
        self.watermark
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn slowest(&self) -> Option<(TaskId, WallTime)> {
        let expected = self.senders.iter().filter(|(_, known)| known.expected);
        expected
            .min_by_key(|(_, known)| (known.watermark, known.heard))
            .map(|(sender, known)| (*sender, known.heard))
    }

    pub fn open(&mut self, fetched: &Fetched, now: WallTime) -> wire::Result<()> {
        let (header, items) = Header::decode(fetched.value.unwrap_or_default())?;
        let open = Open {
            sender: header.sender,
            at: (header.tag, header.first),
            watermark: header.watermark,
            items: Items::new(items),
            end: NextOffset(fetched.offset + 1),
        };
        self.known(open.sender, now).heard = now;
        self.open = Some(open);
        Ok(())
    }

    /// Reads the next item that is no repeat into `doc`.
    pub fn next(&mut self, doc: &mut Doc) -> wire::Result<Option<Next>> {
        let Some(open) = &mut self.open else { return Ok(None) };
        let known = self.senders.get_mut(&open.sender).ok_or(Unreadable::Damaged("its sender is unknown"))?;
        while let Some((from, meta, text)) = open.items.take()? {
            let at = open.at;
            open.at.1 = at.1.saturating_add(1);
            let next = match known.place_in(at.0.epoch) {
                Some(place) if at < *place => continue,
                Some(place) => {
                    *place = open.at;
                    Next::Item(from, meta)
                }
                None => Next::Outdated(from, meta),
            };
            doc.parse_stored(text).map_err(|_| Unreadable::Damaged("a record is not JSON"))?;
            return Ok(Some(next));
        }
        known.watermark = known.watermark.max(open.watermark);
        let end = open.end;
        self.open = None;
        let lowest = self.senders.values().filter(|known| known.expected).map(|known| known.watermark).min();
        self.watermark = self.watermark.max(lowest.unwrap_or(EventTime::DAWN));
        Ok(Some(Next::Done(end)))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.int(self.watermark.0);
        // One row for each epoch, oldest first. A sender that has sent no record yet has the epoch 0.
        out.count(self.senders.values().map(|known| known.places.len().max(1)).sum());
        for (sender, known) in &self.senders {
            for (tag, index) in
                known.places.iter().rev().copied().chain(known.places.is_empty().then(Place::default))
            {
                sender.write(out);
                tag.write(out);
                out.uint(index);
                out.int(known.watermark.0);
            }
        }
    }

    pub fn read(&mut self, reader: &mut Reader, now: WallTime) -> wire::Result<()> {
        self.watermark = EventTime(reader.time()?);
        let read = reader.list(|reader| {
            let known = self.known(TaskId::read(reader)?, now);
            let stored = (Tag::read(reader)?, reader.uint()?);
            if let Some(place) = known.place_in(stored.0.epoch) {
                *place = stored;
            }
            known.watermark = EventTime(reader.time()?);
            Ok(())
        });
        read.map(drop)
    }
}

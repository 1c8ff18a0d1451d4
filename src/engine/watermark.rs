//! The watermark of one source partition, idleness included.

use crate::config::spec::Source;
use crate::model::time::millis;
use crate::model::wire::{self, Put, Reader};
use crate::model::{EventTime, WallTime};

pub struct PartitionClock {
    out_of_order: i64,
    idle_after: Option<i64>,
    watermark: EventTime,
    /// The highest event time, and the Kafka timestamp of the last record.
    seen: Option<(EventTime, WallTime)>,
    /// When this process last read a record, or began to read.
    silent_since: WallTime,
}

impl PartitionClock {
    pub fn new(source: &Source, now: WallTime) -> Self {
        let spec = source.event_time.clone().unwrap_or_default();
        Self {
            out_of_order: millis(spec.out_of_order.0),
            idle_after: spec.idle_after.0.map(millis),
            watermark: EventTime::DAWN,
            seen: None,
            silent_since: now,
        }
    }

    pub fn watermark(&self) -> EventTime {
        self.watermark
    }

    pub fn heard(&mut self, now: WallTime) {
        self.silent_since = now;
    }

    pub fn observe(&mut self, time: EventTime, timestamp: WallTime, is_replayed: bool) {
        // A replayed record is not the partition's last, and its age says nothing about idleness.
        let timestamp = self.seen.filter(|_| is_replayed).map_or(timestamp, |(_, last)| last);
        let highest = self.seen.map_or(time, |(highest, _)| highest.max(time));
        self.seen = Some((highest, WallTime(timestamp.0.clamp(0, 1 << 48))));
        self.watermark = self.watermark.max(EventTime(highest.0 - self.out_of_order));
    }

    /// Only the broker's word that nothing is waiting counts as silence: a backlog or a stall never does.
    pub fn caught_up(&mut self, asked: WallTime) {
        if self.idle_after.is_none_or(|idle_after| asked.0 - self.silent_since.0 < idle_after) {
            return;
        }
        let drifted = self.seen.map_or(asked.0, |(highest, last)| highest.0 + (asked.0 - last.0).max(0));
        self.watermark = self.watermark.max(EventTime(drifted.min(asked.0) - self.out_of_order));
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.int(self.watermark.0);
        if let Some((highest, last)) = self.seen {
            out.int(highest.0);
            out.int(last.0);
        }
    }

    pub fn read(&mut self, reader: &mut Reader) -> wire::Result<()> {
        self.watermark = EventTime(reader.time()?);
        if !reader.is_empty() {
            self.seen = Some((EventTime(reader.time()?), WallTime(reader.time()?)));
        }
        Ok(())
    }
}

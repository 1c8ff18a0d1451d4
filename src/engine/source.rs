//! Turns a fetched Kafka record into records with a time, and sends them on.

use super::script::MAX_EMITS;
use super::{Engine, Input, Setup};
use crate::codec::{Body, Decoded, Decoder, SchemaId, Unopened, event_time};
use crate::config::spec::{EventTimeSpec, Source, Tombstones};
use crate::model::counts::Dropped;
use crate::model::dead_letter::{Extent, Failed};
use crate::model::json::{Doc, Kind};
use crate::model::record::{Fetched, Record};
use crate::model::time::{self, millis};
use crate::model::{EventTime, Key, Meta, Origin, WallTime};

/// One Kafka record on its way through its source.
#[derive(Clone, Copy)]
struct Reading<'a> {
    setup: &'a Setup,
    source: &'a Source,
    fetched: &'a Fetched<'a>,
}

fn check_count(count: usize) -> Result<(), String> {
    if count > MAX_EMITS {
        return Err(format!("one message may hold at most {MAX_EMITS} records, and this has {count}"));
    }
    Ok(())
}

impl Engine {
    /// `extent` is how much of the original value `fetched` holds, which in a replay may be a part.
    /// An error names the schema that is needed first, and nothing has been done.
    #[inline]
    pub(super) fn read_source(
        &mut self,
        setup: &Setup,
        fetched: &Fetched,
        extent: Extent,
    ) -> Result<(), SchemaId> {
        let Some(source) = setup.plan.nodes[self.entry].source() else { return Ok(()) };
        let (reading, mut doc) = (Reading { setup, source, fetched }, std::mem::take(&mut self.scratch));
        let read = match (fetched.value, extent) {
            (None, _) => self.read_tombstone(reading, &mut doc),
            (Some(value), Extent::Whole) => match Decoder::of(source).open(value, &setup.schemas.borrow()) {
                Ok(body) => self.read_value(reading, &body, &mut doc),
                Err(Unopened::Bad(why)) => Err(why),
                Err(Unopened::Lacks(id)) => return Err(id),
            },
            (Some(line), Extent::Line) => {
                self.read_body(reading, &Body { bytes: line, schema: None }, &mut doc)
            }
            (Some(item), Extent::Item) => match doc.parse_stored(item) {
                Ok(()) => self.send_on(reading, &doc, false),
                Err(error) => Err(format!("not JSON: {error}")),
            },
        };
        if let Err(error) = read {
            self.fail_part(reading, error, extent, fetched.value.unwrap_or_default());
        }
        self.scratch = doc;
        Ok(())
    }

    #[inline]
    fn read_value(&mut self, reading: Reading, body: &Body, doc: &mut Doc) -> Result<(), String> {
        let Some(lines) = Decoder::of(reading.source).lines(body.bytes) else {
            return self.read_body(reading, body, doc);
        };
        check_count(lines.clone().count())?;
        for line in lines {
            if let Err(error) =
                self.read_body(reading, &Body { bytes: line, schema: body.schema.clone() }, doc)
            {
                self.fail_part(reading, error, Extent::Line, line);
            }
        }
        Ok(())
    }

    #[inline]
    fn read_body(&mut self, reading: Reading, body: &Body, doc: &mut Doc) -> Result<(), String> {
        match (Decoder::of(reading.source).decode(body, doc)?, &reading.source.split) {
            (Decoded::Tombstone, _) => self.read_tombstone(reading, doc),
            (Decoded::Record, None) => self.send_on(reading, doc, false),
            (Decoded::Record, Some(path)) => {
                let list = path.require(doc).map_err(|why| format!("split: {why}"))?;
                if list.kind() != Kind::List {
                    return Err(format!("split: `{path}` is {}, not a list", list.type_name()));
                }
                check_count(list.items().count())?;
                for item in list.items().map(|item| item.to_doc()) {
                    if let Err(error) = self.send_on(reading, &item, false) {
                        self.fail_part(reading, error, Extent::Item, item.text());
                    }
                }
                Ok(())
            }
        }
    }

    fn read_tombstone(&mut self, reading: Reading, doc: &mut Doc) -> Result<(), String> {
        if reading.source.tombstones == Tombstones::Skip {
            self.slots[self.entry].counts.input += 1;
            self.slots[self.entry].counts.drop(Dropped::Tombstone);
            return Ok(());
        }
        let key = reading.fetched.key.ok_or("a tombstone has no key, so there is nothing to delete")?;
        Decoder::of(reading.source).decode_key(key, doc);
        self.send_on(reading, doc, true)
    }

    #[cold]
    fn fail_part(&mut self, reading: Reading, error: String, extent: Extent, part: &[u8]) {
        let task = self.task;
        self.slots[self.entry].counts.input += 1;
        self.charge(self.entry);
        self.fail(reading.setup, self.entry, error, || {
            Failed::source_part(task, reading.fetched, extent, part)
        });
    }

    /// Gives a record its time, and passes it to the source's readers.
    #[inline]
    fn send_on(&mut self, reading: Reading, doc: &Doc, deletion: bool) -> Result<(), String> {
        let (fetched, time) = (reading.fetched, self.time_of(reading, Some(doc).filter(|_| !deletion))?);
        let meta = Meta {
            key: fetched.key.map(Key::from_slice),
            origin: Origin { task: self.task, offset: Some(fetched.offset) },
            time,
            stamp: self.watermark(),
            headers: fetched.headers.clone(),
            deletion,
        };
        if let (Input::Source(clock), false) = (&mut self.input, deletion) {
            clock.observe(
                time,
                fetched.timestamp.map_or(self.now, WallTime),
                fetched.offset < self.position.0,
            );
        }
        let slot = &mut self.slots[self.entry];
        slot.counts.input += 1;
        slot.streak = 0;
        self.charge(self.entry);
        self.emit(reading.setup, self.entry, 0, Record { doc, meta: &meta });
        Ok(())
    }

    /// A deletion has no `doc` to take a time from.
    #[inline]
    fn time_of(&mut self, reading: Reading, doc: Option<&Doc>) -> Result<EventTime, String> {
        let spec = reading.source.event_time.as_ref();
        let ms = match (spec, doc) {
            (Some(spec @ EventTimeSpec { field: Some(field), .. }), Some(doc)) => {
                let value = field.require(doc).map_err(|why| format!("no event time: {why}"))?;
                let read = event_time::read(value, spec)
                    .map_err(|why| format!("the event time in `{field}`: {why}"))?;
                if let Some(unit) = read.doubtful_unit {
                    self.warnings.add(("time", self.entry), || {
                        format!(
                            "source {} took a number in `{field}` for {unit} since 1970, which is {}. If it is a date such \
                             as 20250131, set event_time.format to `%Y%m%d`; if this is right, set event_time.unit",
                            reading.source.name,
                            time::show(read.ms)
                        )
                    });
                }
                read.ms
            }
            _ => reading.fetched.timestamp.unwrap_or(self.now.0),
        };
        // Where nothing depends on time, a producer's wrong clock is no reason to refuse a record.
        if !self.needs_watermark && spec.is_none() {
            return Ok(EventTime::checked(ms).unwrap_or(self.now.as_stage_time()));
        }
        let max_future = spec.map_or_else(|| EventTimeSpec::default().max_future, |spec| spec.max_future);
        if ms > self.now.0 + millis(max_future.0) {
            return Err(format!(
                "its time, {}, is further ahead than event_time.max_future ({max_future})",
                time::show(ms)
            ));
        }
        EventTime::checked(ms)
    }
}

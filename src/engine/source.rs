//! Turns a fetched Kafka record into records with a time, and sends them on.

use super::flow::Flow;
use super::input::Input;
use super::script::MAX_EMITS;
use super::setup::Setup;
use crate::codec::{Body, Decoded, Decoder, SchemaId, Unopened, event_time};
use crate::config::plan::NodeId;
use crate::config::spec::{EventTimeSpec, Source, Tombstones};
use crate::model::counts::Dropped;
use crate::model::dead_letter::{Extent, Failed};
use crate::model::json::{Doc, Kind};
use crate::model::record::{Fetched, Record};
use crate::model::time::{self, millis};
use crate::model::{EventTime, Key, Meta, Origin, WallTime};

/// `extent` is how much of the original value `fetched` holds, which in a replay may be a part. `doc` is a
/// buffer to decode into. An error names the schema that is needed first, and nothing has been done.
#[inline]
pub fn read(
    setup: &Setup,
    input: &mut Input,
    flow: &mut Flow,
    fetched: &Fetched,
    extent: Extent,
    doc: &mut Doc,
) -> Result<(), SchemaId> {
    let entry = input.entry();
    let Some(source) = setup.plan.nodes[entry].source() else { return Ok(()) };
    Reading { setup, source, entry, fetched, input, flow }.read(extent, doc)
}

fn check_count(count: usize) -> Result<(), String> {
    if count > MAX_EMITS {
        return Err(format!("one message may hold at most {MAX_EMITS} records, and this has {count}"));
    }
    Ok(())
}

/// One Kafka record on its way through its source.
struct Reading<'a> {
    setup: &'a Setup,
    source: &'a Source,
    entry: NodeId,
    fetched: &'a Fetched<'a>,
    input: &'a mut Input,
    flow: &'a mut Flow,
}

impl Reading<'_> {
    #[inline]
    fn read(&mut self, extent: Extent, doc: &mut Doc) -> Result<(), SchemaId> {
        let (setup, value) = (self.setup, self.fetched.value);
        let read = match (value, extent) {
            (None, _) => self.read_tombstone(doc),
            (Some(value), Extent::Whole) => match Decoder::of(self.source).open(value, &setup.schemas()) {
                Ok(body) => self.read_value(&body, doc),
                Err(Unopened::Bad(why)) => Err(why),
                Err(Unopened::Lacks(id)) => return Err(id),
            },
            (Some(line), Extent::Line) => self.read_body(&Body { bytes: line, schema: None }, doc),
            (Some(item), Extent::Item) => match doc.parse_stored(item) {
                Ok(()) => self.send_on(doc, false),
                Err(error) => Err(format!("not JSON: {error}")),
            },
        };
        if let Err(error) = read {
            self.fail_part(error, extent, value.unwrap_or_default());
        }
        Ok(())
    }

    #[inline]
    fn read_value(&mut self, body: &Body, doc: &mut Doc) -> Result<(), String> {
        let Some(lines) = Decoder::of(self.source).lines(body.bytes) else {
            return self.read_body(body, doc);
        };
        check_count(lines.clone().count())?;
        for line in lines {
            if let Err(error) = self.read_body(&Body { bytes: line, schema: body.schema.clone() }, doc) {
                self.fail_part(error, Extent::Line, line);
            }
        }
        Ok(())
    }

    #[inline]
    fn read_body(&mut self, body: &Body, doc: &mut Doc) -> Result<(), String> {
        match (Decoder::of(self.source).decode(body, doc)?, &self.source.split) {
            (Decoded::Tombstone, _) => self.read_tombstone(doc),
            (Decoded::Record, None) => self.send_on(doc, false),
            (Decoded::Record, Some(path)) => {
                let list = path.require(doc).map_err(|why| format!("split: {why}"))?;
                if list.kind() != Kind::List {
                    return Err(format!("split: `{path}` is {}, not a list", list.type_name()));
                }
                check_count(list.items().count())?;
                for item in list.items().map(|item| item.to_doc()) {
                    if let Err(error) = self.send_on(&item, false) {
                        self.fail_part(error, Extent::Item, item.text());
                    }
                }
                Ok(())
            }
        }
    }

    fn read_tombstone(&mut self, doc: &mut Doc) -> Result<(), String> {
        if self.source.tombstones == Tombstones::Skip {
            self.flow.stages[self.entry].counts.input += 1;
            self.flow.stages[self.entry].counts.drop(Dropped::Tombstone);
            return Ok(());
        }
        let key = self.fetched.key.ok_or("a tombstone has no key, so there is nothing to delete")?;
        Decoder::of(self.source).decode_key(key, doc);
        self.send_on(doc, true)
    }

    #[cold]
    fn fail_part(&mut self, error: String, extent: Extent, part: &[u8]) {
        let (task, fetched) = (self.flow.task(), self.fetched);
        self.flow.stages[self.entry].counts.input += 1;
        self.flow.stages.count_time(self.entry);
        self.flow.fail(self.setup, self.entry, error, || Failed::source_part(task, fetched, extent, part));
    }

    /// Gives a record its time, and passes it to the source's readers.
    #[inline]
    fn send_on(&mut self, doc: &Doc, deletion: bool) -> Result<(), String> {
        let (fetched, time) = (self.fetched, self.time_of(Some(doc).filter(|_| !deletion))?);
        let meta = Meta {
            key: fetched.key.map(Key::from_slice),
            origin: Origin { task: self.flow.task(), offset: Some(fetched.offset) },
            time,
            stamp: self.input.watermark(),
            headers: fetched.headers.clone(),
            deletion,
        };
        if !deletion {
            self.input.observe(time, fetched.timestamp.map_or(self.flow.now(), WallTime), fetched.offset);
        }
        self.flow.stages[self.entry].counts.input += 1;
        self.flow.failures.end_streak(self.entry);
        self.flow.stages.count_time(self.entry);
        self.flow.emit(self.setup, self.entry, 0, Record { doc, meta: &meta });
        Ok(())
    }

    /// A deletion has no `doc` to take a time from.
    #[inline]
    fn time_of(&mut self, doc: Option<&Doc>) -> Result<EventTime, String> {
        let spec = self.source.event_time.as_ref();
        let ms = match (spec, doc) {
            (Some(spec @ EventTimeSpec { field: Some(field), .. }), Some(doc)) => {
                let value = field.require(doc).map_err(|why| format!("no event time: {why}"))?;
                let read = event_time::read(value, spec)
                    .map_err(|why| format!("the event time in `{field}`: {why}"))?;
                if let Some(unit) = read.doubtful_unit {
                    self.flow.warnings.add(("time", self.entry), || {
                        format!(
                            "source {} took a number in `{field}` for {unit} since 1970, which is {}. If it is a date such \
                             as 20250131, set event_time.format to `%Y%m%d`; if this is right, set event_time.unit",
                            self.source.name,
                            time::show(read.ms)
                        )
                    });
                }
                read.ms
            }
            _ => self.fetched.timestamp.unwrap_or(self.flow.now().0),
        };
        // Where nothing depends on time, a producer's wrong clock is no reason to refuse a record.
        if !self.input.needs_watermark() && spec.is_none() {
            return Ok(EventTime::checked(ms).unwrap_or(self.flow.now().as_stage_time()));
        }
        let max_future = spec.map_or_else(|| EventTimeSpec::default().max_future, |spec| spec.max_future);
        if ms > self.flow.now().0 + millis(max_future.0) {
            return Err(format!(
                "its time, {}, is further ahead than event_time.max_future ({max_future})",
                time::show(ms)
            ));
        }
        EventTime::checked(ms)
    }
}

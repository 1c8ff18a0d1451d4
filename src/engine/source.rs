//! Turns a fetched Kafka record into a record with a time.

use crate::config::spec::{EventTimeSpec, Format, Framing, Source, Tombstones, Unit};
use crate::model::json::{Doc, Kind, Value};
use crate::model::record::Fetched;
use crate::model::time::{self, millis};
use crate::model::{EventTime, Key, Meta, Origin, TaskId, WallTime};

pub struct Decoder<'a> {
    pub source: &'a Source,
    pub task: TaskId,
    pub now: WallTime,
    /// Where nothing depends on time, a producer's wrong clock is no reason to refuse a record.
    pub checks_future: bool,
}

impl Decoder<'_> {
    /// Gives `None` for a tombstone that is skipped.
    #[inline]
    pub fn decode(&self, fetched: &Fetched, stamp: EventTime, doc: &mut Doc) -> Result<Option<Meta>, String> {
        match (fetched.value, self.source.tombstones) {
            (Some(value), _) => self.value(value, doc)?,
            (None, Tombstones::Skip) => return Ok(None),
            (None, Tombstones::Delete) => {
                let key = fetched.key.ok_or("a tombstone has no key, so there is nothing to delete")?;
                let json = self.unframe(key).unwrap_or(key);
                if doc.parse(json).is_err() || doc.root().kind() != Kind::Map {
                    doc.wrap("key", key);
                }
            }
        }
        Ok(Some(Meta {
            key: fetched.key.map(Key::from_slice),
            origin: Origin { task: self.task, offset: Some(fetched.offset) },
            time: self.time(fetched, doc)?,
            stamp,
            headers: fetched.headers.clone(),
            deletion: fetched.value.is_none(),
        }))
    }

    fn unframe<'v>(&self, value: &'v [u8]) -> Result<&'v [u8], String> {
        match (self.source.framing, value) {
            (Framing::None, _) => Ok(value),
            (Framing::Confluent, [0, _, _, _, _, rest @ ..]) => Ok(rest),
            _ => Err("the value does not start with the five bytes that `framing: confluent` expects".into()),
        }
    }

    fn value(&self, value: &[u8], doc: &mut Doc) -> Result<(), String> {
        if value.len() > self.source.max_record.0 {
            return Err(format!("the value is larger than max_record ({})", self.source.max_record));
        }
        let value = self.unframe(value)?;
        match self.source.format {
            Format::Json => doc.parse(value).map_err(|error| match value {
                [] => "the value is empty, which is neither JSON nor a tombstone".into(),
                [0, _, _, _, _, ..] => {
                    "not JSON: it starts like a schema-registry record; set `framing: confluent`".into()
                }
                _ => format!("not JSON: {error}"),
            })?,
            Format::Text => {
                let text = str::from_utf8(value)
                    .map_err(|error| format!("not text: {error}; set `format: bytes`"))?;
                doc.wrap("value", text.trim_start_matches('\u{feff}').as_bytes());
            }
            Format::Bytes => doc.wrap("value", value),
        }
        Ok(())
    }

    fn time(&self, fetched: &Fetched, doc: &Doc) -> Result<EventTime, String> {
        let spec = self.source.event_time.as_ref();
        let ms = match spec
            .and_then(|spec| Some((spec, spec.field.as_ref()?)))
            .filter(|_| fetched.value.is_some())
        {
            Some((spec, field)) => {
                let value = field.require(doc).map_err(|why| format!("no event time: {why}"))?;
                read_time(value, spec).map_err(|why| format!("the event time in `{field}`: {why}"))?
            }
            None => fetched.timestamp.unwrap_or(self.now.0),
        };
        if !self.checks_future {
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

fn read_time(value: Value, spec: &EventTimeSpec) -> Result<i64, String> {
    if let Some(whole) = value.integer() {
        return Ok(whole_to_ms(whole, spec.unit));
    }
    let text = match (value.string(), value.kind()) {
        (Some(text), _) => text,
        (None, Kind::Integer | Kind::Float) => value.raw().into(),
        _ => return Err(format!("{} is not a time", value.type_name())),
    };
    let text = String::from_utf8_lossy(&text);
    let text = text.trim();
    if let Ok(whole) = text.parse() {
        return Ok(whole_to_ms(whole, spec.unit));
    }
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => {
            let (times, per) = scale(number as i64, spec.unit);
            Ok((number * times as f64 / per as f64).round() as i64)
        }
        _ => time::parse(text, spec.timezone.as_ref().map(|zone| &zone.0)),
    }
}

fn whole_to_ms(number: i64, unit: Unit) -> i64 {
    let (times, per) = scale(number, unit);
    number.saturating_mul(times).div_euclid(per)
}

/// What to multiply and divide by to get ms. `auto` reads each unit from 1973 to the year 5138.
fn scale(number: i64, unit: Unit) -> (i64, i64) {
    match (unit, number) {
        (Unit::S, _) | (Unit::Auto, ..100_000_000_000) => (1_000, 1),
        (Unit::Ms, _) | (Unit::Auto, ..100_000_000_000_000) => (1, 1),
        (Unit::Us, _) | (Unit::Auto, ..100_000_000_000_000_000) => (1, 1_000),
        (Unit::Ns | Unit::Auto, _) => (1, 1_000_000),
    }
}

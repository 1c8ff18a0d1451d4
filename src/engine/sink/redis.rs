//! Renders a record as Redis commands.

use crate::config::plan::{CommandTemplate, Write};
use crate::config::spec::scalars::Either;
use crate::config::spec::{Hset, Setex, Ttl};
use crate::model::commands::{Author, Commands, MAX_TTL};
use crate::model::counts::{Counts, Dropped};
use crate::model::dead_letter::{DeadLetter, Resume};
use crate::model::json::{Doc, Kind, Value};
use crate::model::record::Record;
use crate::model::template::Template;
use crate::model::units::parse_duration;

pub fn render(
    write: &Write,
    record: Record,
    author: Author,
    out: &mut Commands,
    counts: &mut Counts,
) -> Result<(), String> {
    let mut writer = Writer { record, author, out, expired: false };
    let written = match write {
        Write::Setex(Setex { key, .. }) | Write::Hset(Hset { key, .. }) if record.meta.deletion => {
            writer.begin("DEL", key, false)
        }
        Write::Commands(_) if record.meta.deletion => {
            counts.drop(Dropped::Deletion);
            return Ok(());
        }
        Write::Setex(setex) => writer.setex(setex),
        Write::Hset(hset) => writer.hset(hset),
        Write::Commands(commands) => commands.iter().try_for_each(|command| writer.command(command)),
    };
    let expired = writer.expired;
    written.inspect_err(|_| out.discard())?;
    out.keep()?;
    counts.output += 1;
    counts.expired += u64::from(expired);
    Ok(())
}

pub fn repeat(letter: &DeadLetter, author: Author, out: &mut Commands) -> Option<()> {
    let mut chain = Doc::default();
    if letter.resume != Resume::Command || chain.parse_stored(&letter.payload).is_err() {
        return None;
    }
    for (index, command) in chain.root().items().enumerate() {
        let mut words = command.items().filter_map(Value::string);
        out.begin(&words.next().unwrap_or_default(), author, index > 0);
        words.for_each(|word| out.word(&word));
    }
    out.keep().ok()
}

struct Writer<'a> {
    record: Record<'a>,
    author: Author,
    out: &'a mut Commands,
    expired: bool,
}

impl Writer<'_> {
    fn begin(&mut self, name: &str, key: &Template, chained: bool) -> Result<(), String> {
        self.out.begin(name.as_bytes(), self.author, chained);
        self.out.word_with(|out| {
            let start = out.len();
            key.render(self.record, out)?;
            if out[start..].starts_with(b"etl:") {
                Err("the key is under `etl:`, which belongs to etl itself".into())
            } else {
                Ok(())
            }
        })
    }

    fn word(&mut self, template: &Template) -> Result<(), String> {
        self.out.word_with(|out| template.render(self.record, out))
    }

    fn field(&mut self, value: Value) -> Result<(), String> {
        // A template would drop the zeros of 1300.00, so that it gives one key however the number is spelled.
        if value.is_decimal() {
            self.out.word(value.raw());
            return Ok(());
        }
        self.value(value)
    }

    fn value(&mut self, value: Value) -> Result<(), String> {
        self.out.word_with(|out| self.record.render(value, out)).map_err(|why| format!("a field {why}"))
    }

    fn number(&mut self, number: i64) {
        self.out.word(itoa::Buffer::new().format(number).as_bytes());
    }

    /// Seconds, or `None` for a key that stays.
    fn ttl(&mut self, ttl: &Ttl) -> Result<Option<i64>, String> {
        let template = match ttl {
            Ttl::Never => return Ok(None),
            Ttl::Seconds(seconds) => return Ok(Some(*seconds)),
            Ttl::Computed(template) => template,
        };
        let text = template.rendered(self.record).map_err(|why| format!("ttl: {why}"))?;
        let text = String::from_utf8_lossy(&text);
        if text == "never" {
            return Ok(None);
        }
        let (sign, length) = text.strip_prefix('-').map_or((1.0, &*text), |length| (-1.0, length));
        let seconds =
            length.parse::<f64>().ok().or_else(|| parse_duration(length).ok().map(|ttl| ttl.as_secs_f64()));
        let seconds =
            seconds.map(|seconds| (sign * seconds).ceil()).filter(|seconds| *seconds <= MAX_TTL as f64);
        let seconds = seconds
            .ok_or_else(|| format!("ttl: `{text:.60}` is not a usable number of seconds or duration"))?
            as i64;
        self.expired = seconds <= 0;
        Ok(Some(seconds))
    }

    fn setex(&mut self, setex: &Setex) -> Result<(), String> {
        match self.ttl(&setex.ttl)? {
            Some(..=0) => return self.begin("DEL", &setex.key, false),
            Some(seconds) => {
                self.begin("SETEX", &setex.key, false)?;
                // Taken from the key, so that a replay and a test give the same TTL.
                let jitter = match setex.jitter.0.as_secs() {
                    0 => 0,
                    most => u64::from(crc32fast::hash(&setex.key.rendered(self.record)?)) % (most + 1),
                };
                self.number(seconds + jitter as i64);
            }
            None => self.begin("SET", &setex.key, false)?,
        }
        self.word(&setex.value)
    }

    fn hset(&mut self, hset: &Hset) -> Result<(), String> {
        let ttl = self.ttl(&hset.ttl)?;
        if self.expired {
            return self.begin("DEL", &hset.key, false);
        }
        let doc = self.record.doc;
        // Each field's name, and where its value comes from; `None` removes it.
        let mut fields = Vec::new();
        match &hset.fields {
            Some(templates) => {
                // A field whose column the database did not send keeps what is stored.
                for (name, template) in
                    templates.iter().filter(|(_, template)| !template.reads_unavailable(self.record))
                {
                    let is_null =
                        template.only_field().and_then(|path| path.find(doc)).is_some_and(Value::is_null);
                    fields.push((name.as_bytes().into(), (!is_null).then_some(Either::One(template))));
                }
            }
            None if doc.root().kind() == Kind::Map => {
                let pairs = doc.root().pairs();
                fields.extend(pairs.map(|(name, value)| {
                    (name.string().unwrap_or_default(), (!value.is_null()).then_some(Either::Many(value)))
                }));
                fields.reverse();
                fields.sort_by(|a, b| a.0.cmp(&b.0));
                fields.dedup_by(|a, b| a.0 == b.0);
            }
            None => {
                return Err(format!(
                    "the record is {}, so it has no fields for a hash",
                    doc.root().type_name()
                ));
            }
        }
        if fields.is_empty() && hset.fields.is_none() {
            return Err("the record has no fields for a hash".into());
        }
        let sets = fields.iter().any(|(_, value)| value.is_some());
        if sets {
            self.begin("HSET", &hset.key, false)?;
        }
        for (name, value) in fields.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            self.out.word(name);
            match value {
                Either::One(template) => self.word(template)?,
                Either::Many(value) => self.field(*value)?,
            }
        }
        if fields.iter().any(|(_, value)| value.is_none()) {
            self.begin("HDEL", &hset.key, sets)?;
            fields.iter().filter(|(_, value)| value.is_none()).for_each(|(name, _)| self.out.word(name));
        }
        if let Some(seconds) = ttl {
            self.begin("EXPIRE", &hset.key, !fields.is_empty())?;
            self.number(seconds);
        }
        Ok(())
    }

    fn command(&mut self, command: &CommandTemplate) -> Result<(), String> {
        let doc = self.record.doc;
        for word in &command.rest {
            let Either::Many(spread) = word else { continue };
            self.record.check_available(&spread.spread)?;
            let list = spread.spread.require(doc)?;
            if list.is_list_or_empty_table() && list.items().next().is_none() {
                return Ok(());
            }
            if list.kind() != Kind::List || list.items().any(Value::is_null) {
                return Err(format!("`{}` must be a list without nulls to be spread", spread.spread));
            }
        }
        self.begin(command.name, &command.key, false)?;
        command.rest.iter().try_for_each(|word| match word {
            Either::One(template) => self.word(template),
            Either::Many(spread) => spread.spread.require(doc)?.items().try_for_each(|item| self.value(item)),
        })
    }
}

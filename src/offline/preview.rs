//! Runs JSON Lines through a pipeline, and prints each effect as a line of JSON.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};
use std::rc::Rc;

use super::answers::rendered;
use super::driver::{Driver, Effect, Sent, framed};
use crate::config::spec::Source;
use crate::engine::Setup;
use crate::model::json::Doc;
use crate::model::path::Path;
use crate::model::{TaskId, WallTime};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot read the input: {0}")]
    Input(io::Error),
    #[error("cannot write: {0}")]
    Output(io::Error),
    #[error("{0}")]
    Stopped(String),
}

pub struct Preview<'a> {
    pub setup: Rc<Setup>,
    pub source: &'a Source,
    /// The field that gives the Kafka key.
    pub key: Option<&'a Path>,
    pub now: WallTime,
}

impl Preview<'_> {
    /// Gives the warnings that the run raised.
    pub fn run(self, mut input: impl BufRead, mut output: impl Write) -> Result<Vec<String>, Failure> {
        let refusal = match input.fill_buf().map_err(Failure::Input)? {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("it is UTF-16; save it as UTF-8"),
            [b'[' | b'{', b'\n' | b'\r', ..] if self.source.format.is_json() => {
                Some("its JSON spans lines; give one event a line, as `jq -c` writes them")
            }
            _ => None,
        };
        refusal.map_or(Ok(()), |why| Err(Failure::Input(io::Error::other(why))))?;
        let (nothing, task) =
            (BTreeMap::new(), TaskId { topic: self.source.topic.as_slice()[0].0, partition: 0 });
        let mut driver =
            Driver::new(self.setup.clone(), &Driver::least_partitions(&self.setup), &nothing, self.now)
                .map_err(Failure::Stopped)?;
        let mut show = |driver: &mut Driver, ran: Result<(), String>| {
            driver
                .effects
                .drain(..)
                .try_for_each(|effect| output.write_all(&line(&effect)))
                .map_err(Failure::Output)?;
            ran.map_err(Failure::Stopped)
        };
        while let Some(line) = self.read_line(&mut input).map_err(Failure::Input)? {
            if !self.source.format.is_json() || !line.trim_ascii().is_empty() {
                driver.append(task, self.sent(line));
                let ran = driver.settle();
                show(&mut driver, ran)?;
            }
        }
        let ran = driver.close();
        show(&mut driver, ran).map(|()| driver.warnings.into_values().collect())
    }

    /// Of a line that is too long, only enough is kept for the source to refuse it.
    fn read_line(&self, input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        if input.by_ref().take(self.source.max_record.0 as u64 + 3).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        if line.pop_if(|last| *last == b'\n').is_none() {
            input.skip_until(b'\n')?;
        }
        line.pop_if(|last| *last == b'\r');
        Ok(Some(line))
    }

    fn sent(&self, line: Vec<u8>) -> Sent {
        let key = self.key.and_then(|key| Some(rendered(key.present(&Doc::parsed(&line).ok()?)?)));
        let value = if line.starts_with(&[0]) { line } else { framed(self.source, &line) };
        Sent { key, value: Some(value), ..Sent::default() }
    }
}

fn line(effect: &Effect) -> Vec<u8> {
    let mut doc = Doc::default();
    let text = |doc: &mut Doc, bytes: &[u8]| doc.string(String::from_utf8_lossy(bytes).as_bytes());
    let field = |doc: &mut Doc, name: &[u8], bytes: Option<&[u8]>| {
        doc.key(String::from_utf8_lossy(name).as_bytes());
        match bytes {
            Some(bytes) => text(doc, bytes),
            None => doc.null(),
        }
    };
    let whole = doc.begin_map();
    let last = match effect {
        Effect::Command { sink, words } => {
            field(&mut doc, b"sink", Some(sink.as_bytes()));
            doc.key(b"command");
            let list = doc.begin_list();
            words.iter().for_each(|word| text(&mut doc, word));
            list
        }
        Effect::Message(message) => {
            field(&mut doc, b"sink", Some(message.author.sink.as_bytes()));
            field(&mut doc, b"topic", Some(message.topic.as_bytes()));
            field(&mut doc, b"key", message.key.as_deref());
            field(&mut doc, b"value", message.value.as_deref());
            doc.key(b"headers");
            let headers = doc.begin_map();
            message.headers.iter().for_each(|(name, value)| field(&mut doc, name, Some(value)));
            headers
        }
        Effect::Dead(letter) => {
            doc.key(b"dead_letter");
            let inner = doc.begin_map();
            field(&mut doc, b"stage", Some(letter.stage.as_bytes()));
            field(&mut doc, b"error", Some(letter.error.as_bytes()));
            letter.origin.offset.into_iter().for_each(|offset| {
                doc.key(b"offset");
                doc.integer(offset);
            });
            inner
        }
    };
    doc.end(last);
    doc.end(whole);
    [doc.text(), b"\n"].concat()
}

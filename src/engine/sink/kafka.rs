//! Renders a record as a Kafka record.

use crate::config::spec::KafkaSink;
use crate::model::commands::Author;
use crate::model::counts::Counts;
use crate::model::dead_letter::{DeadLetter, Resume};
use crate::model::message::{Message, Messages};
use crate::model::record::{Headers, Record};

pub fn render(
    sink: &KafkaSink,
    record: Record,
    author: Author,
    out: &mut Messages,
    counts: &mut Counts,
) -> Result<(), String> {
    let deletion = record.meta.deletion;
    let key = sink.key.as_ref().map(|key| key.rendered(record)).transpose()?;
    if deletion && key.is_none() {
        return Err("a deletion becomes a tombstone, which needs the sink's `key`".into());
    }
    let value = (!deletion).then(|| sink.value.rendered(record)).transpose()?;
    let mut headers = Vec::new();
    for (name, template) in &sink.headers {
        match template.rendered(record) {
            Ok(value) => headers.push((name, value)),
            // A deletion's record is only its key.
            Err(_) if deletion => {}
            Err(why) => return Err(format!("header `{name}`: {why}")),
        }
    }
    let headers = Headers::new(headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])));
    out.push(Message { author, topic: sink.topic.0, partition: None, key, value, headers });
    counts.output += 1;
    Ok(())
}

pub fn repeat(letter: &DeadLetter, author: Author, out: &mut Messages) -> Option<()> {
    let Resume::Message { topic, key, tombstone, headers } = &letter.resume else { return None };
    let (key, value) = (key.as_deref().map(Vec::from), (!tombstone).then(|| letter.payload.clone()));
    out.push(Message { author, topic: *topic, partition: None, key, value, headers: headers.clone() });
    Some(())
}

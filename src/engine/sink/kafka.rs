//! Renders a record as a Kafka record.

use crate::config::plan::KafkaSink;
use crate::engine::setup::Setup;
use crate::model::commands::Author;
use crate::model::counts::Counts;
use crate::model::dead_letter::{DeadLetter, Resume};
use crate::model::headers::Headers;
use crate::model::json::Doc;
use crate::model::message::{Message, Messages};
use crate::model::record::Record;
use crate::model::template::Template;
use crate::model::value_template::ValueTemplate;
use crate::schema::RecordType;

pub fn render(
    setup: &Setup,
    KafkaSink { spec: sink, key: key_output, value: value_output }: &KafkaSink,
    record: Record,
    author: Author,
    out: &mut Messages,
    counts: &mut Counts,
) -> Result<(), String> {
    let deletion = record.meta.deletion;
    let key =
        sink.key.as_ref().map(|key| encode(key, setup.record_type(key_output), "key", record)).transpose()?;
    if deletion && key.is_none() {
        return Err("a deletion becomes a tombstone, which needs the sink's `key`".into());
    }
    let value = (!deletion)
        .then(|| encode_value(&sink.value, setup.record_type(value_output), record))
        .transpose()?;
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

fn encode_value(
    value: &ValueTemplate,
    record_type: Option<&RecordType>,
    record: Record,
) -> Result<Vec<u8>, String> {
    match (value, record_type) {
        (ValueTemplate::Text(template), _) => encode(template, record_type, "value", record),
        (_, None) => value.rendered(record),
        (_, Some(record_type)) => record_type
            .write(value.to_doc(record)?.root())
            .map_err(|why| format!("the value does not fit its schema: {why}")),
    }
}

fn encode(
    template: &Template,
    record_type: Option<&RecordType>,
    part: &str,
    record: Record,
) -> Result<Vec<u8>, String> {
    let Some(record_type) = record_type else { return template.rendered(record) };
    let written = match template.only_value(record)? {
        Some(value) => record_type.write(value),
        None => write_text(record_type, &template.rendered(record)?),
    };
    written.map_err(|why| format!("the {part} does not fit its schema: {why}"))
}

/// A template's text has no type: it is JSON if the schema takes that, and otherwise a string.
fn write_text(record_type: &RecordType, text: &[u8]) -> Result<Vec<u8>, String> {
    let mut string = Doc::default();
    string.string(text);
    match Doc::parsed(text) {
        Ok(json) => {
            record_type.write(json.root()).or_else(|why| record_type.write(string.root()).map_err(|_| why))
        }
        Err(_) => record_type.write(string.root()),
    }
}

pub fn repeat(letter: &DeadLetter, author: Author, out: &mut Messages) -> Option<()> {
    let Resume::Message { topic, key, tombstone, headers } = &letter.resume else { return None };
    let (key, value) = (key.as_deref().map(Vec::from), (!tombstone).then(|| letter.payload.clone()));
    out.push(Message { author, topic: *topic, partition: None, key, value, headers: headers.clone() });
    Some(())
}

//! Text with `{{ field }}` holes, rendered from a record.

use std::fmt;
use std::str::FromStr;

use super::change;
use super::json::{Doc, Value};
use super::mistake::Mistake;
use super::path::Path;
use super::record::Record;

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(Box<str>),
    Field(Path),
    Key,
    KeyField(Path),
    Op,
    Table,
    Topic,
    Partition,
    Offset,
    Time,
    Header(Box<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    parts: Vec<Part>,
    written: Box<str>,
}

const NO_CHANGE: &str = "only a change event has `@op` and `@table`; set `envelope: debezium` on the source";

fn parsed_key(record: Record) -> Result<Doc, String> {
    let key = record.meta.key.as_ref().ok_or("the record's `@key` is null")?;
    Doc::parsed(key).map_err(|_| "the record's `@key` has no fields; set `key_format` on the source".into())
}

impl Template {
    /// `{{ . }}`
    pub fn whole_record() -> Self {
        Self { parts: vec![Part::Field(Path::whole())], written: "{{ . }}".into() }
    }

    /// Appends the rendered text. After an error, `out` may hold part of it.
    pub fn render(&self, record: Record, out: &mut Vec<u8>) -> Result<(), String> {
        let meta = record.meta;
        let number = |out: &mut Vec<u8>, n: i64| out.extend(itoa::Buffer::new().format(n).as_bytes());
        for part in &self.parts {
            match part {
                Part::Text(text) => out.extend_from_slice(text.as_bytes()),
                Part::Field(path) => {
                    let describe = |why| match path.top() {
                        Some(_) => format!("`{path}` {why}"),
                        None => format!("the record {why}"),
                    };
                    record.check_available(path)?;
                    record.render(path.require(record.doc)?, out).map_err(describe)?;
                }
                Part::KeyField(path) => {
                    let key = parsed_key(record)?;
                    path.require(&key).map_err(|why| format!("in `@key`, {why}"))?.render(out)?;
                }
                Part::Op => out.extend_from_slice(change::op(&meta.headers).ok_or(NO_CHANGE)?),
                Part::Table => {
                    let table = change::table(&meta.headers).ok_or(NO_CHANGE)?;
                    if table.is_empty() {
                        return Err("the record has no `@table`, since its event names none".into());
                    }
                    out.extend_from_slice(table);
                }
                Part::Key => out.extend_from_slice(meta.key.as_ref().ok_or("the record's `@key` is null")?),
                Part::Topic => out.extend_from_slice(meta.origin.task.topic.as_bytes()),
                Part::Partition => number(out, meta.origin.task.partition.into()),
                Part::Offset => {
                    number(out, meta.origin.offset.ok_or("a timer's or window's record has no `@offset`")?);
                }
                Part::Time => number(out, meta.time.0),
                Part::Header(name) => {
                    let value = meta.headers.get(name.as_bytes());
                    out.extend_from_slice(value.ok_or_else(|| format!("the header `{name}` is missing"))?);
                }
            }
        }
        Ok(())
    }

    pub fn rendered(&self, record: Record) -> Result<Vec<u8>, String> {
        let mut out = Vec::new();
        self.render(record, &mut out).map(|()| out)
    }

    /// Gives `None` unless the template is one field. That field keeps its type, and may be null.
    pub fn only_value<'a>(&self, record: Record<'a>) -> Result<Option<Value<'a>>, String> {
        let Some(path) = self.only_field() else { return Ok(None) };
        record.check_available(path)?;
        path.find(record.doc).map_or_else(|| path.require(record.doc), Ok).map(Some)
    }

    /// Whether it reads a column that the database did not send.
    pub fn reads_unavailable(&self, record: Record) -> bool {
        let is_lacking = |path: &Path| path.top().is_some() && record.lacks_column(path).is_some();
        self.parts.iter().any(|part| matches!(part, Part::Field(path) if is_lacking(path)))
    }

    /// What all renderings for one table match, as Redis's `SCAN` takes it.
    pub fn pattern(&self, topic: &str, table: &[u8]) -> Vec<u8> {
        let mut pattern = Vec::new();
        for part in &self.parts {
            let literal = match part {
                Part::Text(text) => text.as_bytes(),
                Part::Topic => topic.as_bytes(),
                Part::Table => table,
                _ => {
                    pattern.push(b'*');
                    continue;
                }
            };
            for byte in literal {
                if b"*?[]\\".contains(byte) {
                    pattern.push(b'\\');
                }
                pattern.push(*byte);
            }
        }
        pattern
    }

    /// Whether its first part is the same for all of a table's records.
    pub fn has_fixed_start(&self) -> bool {
        matches!(self.parts.first(), Some(Part::Text(_) | Part::Topic | Part::Table))
    }

    /// Whether the table or the topic is followed by a character that no name has. With `_` in that
    /// place, the keys of `order` could not be told from those of `order_items`.
    pub fn tells_tables_apart(&self) -> bool {
        let ends_a_name =
            |text: &str| text.starts_with(|c: char| !c.is_alphanumeric() && !"_$.-".contains(c));
        self.parts
            .windows(2)
            .any(|pair| matches!(pair, [Part::Topic | Part::Table, Part::Text(text)] if ends_a_name(text)))
    }

    /// The text, if there is no hole in it.
    pub fn constant(&self) -> Option<&str> {
        self.parts.iter().all(|part| matches!(part, Part::Text(_))).then_some(&self.written)
    }

    /// The text before the first hole.
    pub fn prefix(&self) -> &str {
        if let Some(Part::Text(text)) = self.parts.first() { text } else { "" }
    }

    /// The field, if the template is one field and nothing else.
    pub fn only_field(&self) -> Option<&Path> {
        if let [Part::Field(path)] = &self.parts[..] { Some(path) } else { None }
    }

    /// What a rendering might look like.
    pub fn sample(&self) -> String {
        self.parts.iter().map(|part| if let Part::Text(text) = part { text } else { "1" }).collect()
    }

    pub fn is_only_key(&self) -> bool {
        self.parts == [Part::Key]
    }

    /// The template without the spacing that does not change its meaning.
    pub fn canonical(&self) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => text.to_string(),
            Part::Field(path) => format!("{{{{{path}}}}}"),
            Part::Key => "{{@key}}".into(),
            Part::KeyField(path) => format!("{{{{@key{path}}}}}"),
            Part::Op => "{{@op}}".into(),
            Part::Table => "{{@table}}".into(),
            Part::Topic => "{{@topic}}".into(),
            Part::Partition => "{{@partition}}".into(),
            Part::Offset => "{{@offset}}".into(),
            Part::Time => "{{@time}}".into(),
            Part::Header(name) => format!("{{{{@headers.{name}}}}}"),
        };
        self.parts.iter().map(part).collect()
    }
}

/// Reads what stands between `{{` and `}}`, and gives back the text after it.
fn hole(text: &str) -> Result<(Part, &str), Mistake> {
    let text = text.trim_start();
    let (path, rest) = Path::take(text.strip_prefix('@').unwrap_or(text))?;
    let rest = rest.trim_start().strip_prefix("}}").ok_or(match rest.trim_start().chars().next() {
        Some('|' | '(') => {
            Mistake::new("templates have no filters or calls").hint("compute the value in a lua stage")
        }
        Some(_) => {
            Mistake::new("expected `}}` after the field").hint("write a name with spaces as ['odd name']")
        }
        None => Mistake::new("a `{{` is not closed"),
    })?;
    if !text.starts_with('@') {
        return Ok((Part::Field(path), rest));
    }
    let written = path.to_string();
    if let Some(inside) = written.strip_prefix("key").filter(|inside| inside.starts_with(['.', '['])) {
        return Ok((Part::KeyField(inside.parse()?), rest));
    }
    let part = match path.dotted().as_str() {
        "key" => Part::Key,
        "op" => Part::Op,
        "table" => Part::Table,
        "topic" => Part::Topic,
        "partition" => Part::Partition,
        "offset" => Part::Offset,
        "time" => Part::Time,
        other => Part::Header(other.strip_prefix("headers.").map(Box::from).ok_or_else(|| {
            Mistake::new(format!(
                "`@{path}` is none of @key, @topic, @partition, @offset, @time, @op, @table and @headers.NAME"
            ))
            .hint(format!("for a field of that name write ['@{path}']"))
        })?),
    };
    Ok((part, rest))
}

impl FromStr for Template {
    type Err = Mistake;

    fn from_str(written: &str) -> Result<Self, Mistake> {
        let mut parts = Vec::new();
        let mut rest = written;
        while let Some(at) = rest.find("{{") {
            // In a run of braces the last two open the hole, so `{{{ id }}}` is a hash tag.
            let inside = rest[at..].trim_start_matches('{');
            let text = &rest[..rest.len() - inside.len() - 2];
            parts.extend((!text.is_empty()).then(|| Part::Text(text.into())));
            let (part, tail) = hole(inside).map_err(|why| why.within("bad template"))?;
            parts.push(part);
            rest = tail;
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.into())));
        Ok(Self { parts, written: written.into() })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{EventTime, Meta, TaskId};
    use crate::seeded;
    use proptest::prelude::*;

    fn render(template: &str, json: &str) -> Result<String, String> {
        let doc = Doc::parsed(json.as_bytes()).unwrap();
        let meta = Meta::made(TaskId::default(), b"k", EventTime(5), EventTime(0));
        let bytes = template.parse::<Template>()?.rendered(Record { doc: &doc, meta: &meta })?;
        Ok(String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn other_braces_are_literal() {
        assert_eq!(render("cart:{{{ id }}}", r#"{"id":7}"#).unwrap(), "cart:{7}");
        assert_eq!(render(r#"{"a":{"b":{{id}}}}"#, r#"{"id":7}"#).unwrap(), r#"{"a":{"b":7}}"#);
    }

    #[test]
    fn whole_numbers_lose_their_fraction() {
        let record = r#"{"a":7.0,"b":1e3,"c":1.50,"d":9007199254740993.00,"e":1.5e-10,"f":100}"#;
        let text = render("{{a}} {{b}} {{c}} {{d}} {{e}} {{f}}", record).unwrap();
        assert_eq!(text, "7 1000 1.50 9007199254740993 1.5e-10 100");
    }

    #[test]
    fn paths_reach_items_odd_names_and_metadata() {
        let record = r#"{"a":{"b":[1,{"c.d":true}]}}"#;
        assert_eq!(render("{{ a.b[1]['c.d'] }} {{ @key }} {{@time}}", record).unwrap(), "true k 5");
        assert_eq!(
            render("{{ a.x }}", record).unwrap_err(),
            "the field `a.x` is missing: `a` has the fields `b`"
        );
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn any_string_is_rendered_as_it_is(
            before in "[^{]*", name in "[^']*", value in ".*|\\{\\{ x \\}\\}\r\n", after in "[^{]*",
        ) {
            let record = serde_json::json!({ &name: value }).to_string();
            let rendered = render(&format!("{before}{{{{ ['{name}'] }}}}{after}"), &record);
            prop_assert_eq!(rendered, Ok(format!("{before}{value}{after}")));
        }

        #[test]
        fn a_fuzzed_template_is_refused_or_means_the_same_as_its_canonical_form(
            text in r#"(\{\{|\}\}|[{}.@'" é|\[\]0a]|@key|@headers){0,12}"#,
        ) {
            if let Ok(template) = text.parse::<Template>() {
                let record = r#"{"a":{"a":[3]},"0":1}"#;
                prop_assert_eq!(render(&text, record).ok(), render(&template.canonical(), record).ok());
            }
        }
    }
}

//! Text with `{{ field }}` holes, rendered from a record.

mod filter;
mod part;

use std::fmt;
use std::str::FromStr;

use super::json::{Doc, Value};
use super::mistake::Mistake;
use super::path::Path;
use super::record::Record;
use part::Part;

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    parts: Vec<Part>,
    written: Box<str>,
}

impl Template {
    /// `{{ . }}`
    pub fn whole_record() -> Self {
        Self { parts: vec![Part::Field(Path::whole())], written: "{{ . }}".into() }
    }

    /// Appends the rendered text. After an error, `out` may hold part of it.
    pub fn render(&self, record: Record, out: &mut Vec<u8>) -> Result<(), String> {
        self.parts.iter().try_for_each(|part| part.render(record, out))
    }

    /// Adds the result to a document. A template that is one hole keeps its value's type, and may give null.
    pub fn put(&self, record: Record, doc: &mut Doc) -> Result<(), String> {
        match &self.parts[..] {
            [only] => only.put(record, doc),
            _ => self.rendered(record).map(|text| doc.string(&text)),
        }
    }

    /// Whether [`Self::put`] gives null.
    pub fn is_null(&self, record: Record) -> bool {
        match &self.parts[..] {
            [Part::Field(path)] => path.find(record.doc).is_some_and(Value::is_null),
            [filtered @ Part::Filtered(..)] => {
                let mut doc = Doc::default();
                filtered.put(record, &mut doc).is_ok() && doc.root().is_null()
            }
            _ => false,
        }
    }

    /// Whether a hole has nothing to fill it: its field is absent or null, and it has no default.
    pub fn lacks_value(&self, record: Record) -> bool {
        self.parts.iter().any(|part| part.is_absent(record))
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
        self.parts.iter().any(|part| matches!(part.unfiltered(), Part::Field(path) if is_lacking(path)))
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
    fn only_field(&self) -> Option<&Path> {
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
        let part = |part: &Part| {
            if let Part::Text(text) = part { text.to_string() } else { format!("{{{{{part}}}}}") }
        };
        self.parts.iter().map(part).collect()
    }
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
            let (part, tail) = Part::take_hole(inside).map_err(|why| why.within("bad template"))?;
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

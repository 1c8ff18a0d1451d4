//! Checks the keys that say how Kafka records are read and written, and reads the schema files.

use std::cell::RefCell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Check;
use crate::config::plan::{Decoding, Encoding, KafkaOutput, Placeholder, Subject};
use crate::config::spec::scalars::{Either, Text};
use crate::config::spec::{
    Envelope, Format, Framing, KeyFormat, OutputFormat, SchemaFile, Source, Table, Types,
};
use crate::config::text::read_text;
use crate::config::text::tree::Node;
use crate::model::mistake::Mistake;
use crate::schema::{Language, MAX_SCHEMA_BYTES, RecordType, Schema};

/// The keys that sources and topic tables share.
pub struct DecodingKeys<'a> {
    format: Format,
    framing: Framing,
    schema: Option<&'a SchemaFile>,
    key_format: Option<KeyFormat>,
    key_schema: Option<&'a SchemaFile>,
    envelope: Envelope,
    types: &'a Types,
    unavailable_value: Option<&'a Text>,
    max_bytes: usize,
}

impl<'a> From<&'a Source> for DecodingKeys<'a> {
    fn from(source: &'a Source) -> Self {
        Self {
            format: source.format,
            framing: source.framing,
            schema: source.schema.as_ref(),
            key_format: source.key_format,
            key_schema: source.key_schema.as_ref(),
            envelope: source.envelope,
            types: &source.types,
            unavailable_value: source.unavailable_value.as_ref(),
            max_bytes: source.max_record.0,
        }
    }
}

impl<'a> From<&'a Table> for DecodingKeys<'a> {
    fn from(table: &'a Table) -> Self {
        Self {
            format: table.format.unwrap_or_default(),
            framing: table.framing.unwrap_or_default(),
            schema: table.schema.as_ref(),
            key_format: table.key_format,
            key_schema: table.key_schema.as_ref(),
            envelope: table.envelope.unwrap_or_default(),
            types: &table.types,
            unavailable_value: table.unavailable_value.as_ref(),
            max_bytes: crate::model::table::MAX_TABLE_BYTES,
        }
    }
}

/// The keys of a `kafka` sink for its value, or those with the prefix `key_` for its key.
pub struct OutputKeys<'a> {
    pub prefix: &'static str,
    pub format: OutputFormat,
    pub subject: Option<&'a Text>,
    pub default_subject: String,
    pub message: Option<&'a Text>,
    pub schema: Option<&'a SchemaFile>,
}

impl Check<'_> {
    pub(super) fn decoding(&mut self, keys: DecodingKeys, at: &Node) -> Option<Decoding> {
        let is_debezium = keys.envelope == Envelope::Debezium;
        let is_wrapped_json = matches!(keys.envelope, Envelope::Connect | Envelope::JsonString);
        let misplaced = [
            ("envelope", is_wrapped_json && !keys.format.is_json(), "JSON"),
            ("envelope", is_debezium && !keys.format.has_fields(), "JSON, Avro and Protobuf"),
            ("envelope", is_debezium && keys.format == Format::JsonLines, "one event in each record"),
            ("types", !keys.types.is_empty() && !keys.format.has_fields(), "JSON, Avro and Protobuf"),
        ];
        for (key, _, formats) in misplaced.into_iter().filter(|(_, is_misplaced, _)| *is_misplaced) {
            let mistake =
                Mistake::new(format!("`{key}` is for {formats}")).hint("remove it, or change `format`");
            self.report.blame(at.at(key), mistake);
        }
        if keys.unavailable_value.is_some_and(|text| !is_debezium || text.0.is_empty()) {
            let mistake = "`unavailable_value` is for `envelope: debezium`, and cannot be empty";
            self.report.blame(at.at("unavailable_value"), mistake);
        }
        let value = match keys.format {
            Format::Json => Encoding::Json,
            Format::JsonLines => Encoding::JsonLines,
            Format::Text => Encoding::Text,
            Format::Bytes => Encoding::Bytes,
            Format::Avro => Encoding::Registry(Language::Avro),
            Format::Protobuf => Encoding::Registry(Language::Protobuf),
        };
        let is_key_assumed = is_debezium && keys.key_format.is_none() && keys.key_schema.is_none();
        let key = match keys.key_format {
            None if is_key_assumed && keys.schema.is_none() => {
                value.language().map_or(Encoding::Json, Encoding::Registry)
            }
            None if is_key_assumed => Encoding::Json,
            None if is_debezium => value.language().map_or(Encoding::Text, Encoding::Registry),
            None | Some(KeyFormat::Text) => Encoding::Text,
            Some(KeyFormat::Json) => Encoding::Json,
            Some(KeyFormat::Avro) => Encoding::Registry(Language::Avro),
            Some(KeyFormat::Protobuf) => Encoding::Registry(Language::Protobuf),
            Some(KeyFormat::Int) => Encoding::Integer(4),
            Some(KeyFormat::Long) => Encoding::Integer(8),
        };
        let value = self.with_schema_file(value, keys.schema, "", at)?;
        Some(Decoding {
            key: self.with_schema_file(key, keys.key_schema, "key_", at)?,
            value,
            is_key_assumed,
            framing: keys.framing,
            envelope: keys.envelope,
            types: keys.types.clone(),
            placeholder: Placeholder::new(
                keys.unavailable_value.map_or(Placeholder::DEFAULT, |text| &text.0),
            ),
            max_bytes: keys.max_bytes,
        })
    }

    /// Puts the file, if there is one, in the registry's place.
    fn with_schema_file(
        &mut self,
        encoding: Encoding,
        file: Option<&SchemaFile>,
        prefix: &str,
        at: &Node,
    ) -> Option<Encoding> {
        match (encoding.language(), file) {
            (Some(language), Some(file)) => {
                let record_type =
                    self.schema_file(language, file, None, at.at(&format!("{prefix}schema")))?;
                Some(Encoding::File(language, record_type))
            }
            (Some(_), None) => self.require_registry(prefix, at).map(|()| encoding),
            (None, Some(_)) => self.refuse_without_language("schema", prefix, at),
            (None, None) => Some(encoding),
        }
    }

    pub(super) fn output(&mut self, keys: OutputKeys, at: &Node) -> Option<KafkaOutput> {
        let (prefix, message) = (keys.prefix, keys.message.map(|message| message.0.clone()));
        let is_given = |key: &str| at.get(&format!("{prefix}{key}")).is_some();
        let language = match keys.format {
            OutputFormat::Avro => Language::Avro,
            OutputFormat::Protobuf => Language::Protobuf,
            OutputFormat::Text => {
                return match ["subject", "message", "schema"].into_iter().find(|key| is_given(key)) {
                    Some(key) => self.refuse_without_language(key, prefix, at),
                    None => Some(KafkaOutput::Text),
                };
            }
        };
        if language == Language::Avro && message.is_some() {
            self.report
                .blame(at.at(&format!("{prefix}message")), format!("`{prefix}message` is for Protobuf"));
            return None;
        }
        let Some(file) = keys.schema else {
            self.require_registry(prefix, at)?;
            let name = keys.subject.map_or(keys.default_subject, |subject| subject.0.clone());
            return Some(KafkaOutput::Subject(Subject { name, language, message }));
        };
        let schema_key = format!("{prefix}schema");
        self.exactly_one(at, &[&format!("{prefix}subject"), &schema_key])?;
        self.schema_file(language, file, message.as_deref(), at.at(&schema_key)).map(KafkaOutput::File)
    }

    fn refuse_without_language<T>(&mut self, key: &str, prefix: &str, at: &Node) -> Option<T> {
        let mistake = Mistake::new(format!("`{prefix}{key}` is for Avro and Protobuf"))
            .hint(format!("set `{prefix}format` to avro or protobuf"));
        self.report.blame(at.at(&format!("{prefix}{key}")), mistake);
        None
    }

    fn require_registry(&mut self, prefix: &str, at: &Node) -> Option<()> {
        if !self.has_registry {
            let mistake = Mistake::new("this format needs schemas").hint(format!(
                "add `schema_registry: {{url: ...}}` to the pipeline, or name a file with `{prefix}schema`"
            ));
            self.report.blame(at.at(&format!("{prefix}format")), mistake);
        }
        self.has_registry.then_some(())
    }

    fn schema_file(
        &mut self,
        language: Language,
        file: &SchemaFile,
        message: Option<&str>,
        at: &Node,
    ) -> Option<RecordType> {
        let (path, message) = match file {
            Either::One(file) => (self.report.folder(at.place.layer).join(&file.0), message),
            Either::Many(given) => {
                (given.file.0.clone(), given.message.as_ref().map(|name| &*name.0).or(message))
            }
        };
        let opened = Rc::new(RefCell::new(vec![path.clone()]));
        let record_type = read_schema(language, &path, &opened).and_then(|schema| {
            Ok(RecordType::new(schema.into(), message).map_err(|why| in_file(&path, &why))?)
        });
        self.files.extend(opened.take());
        record_type.map_err(|why| self.report.blame(at, why)).ok()
    }
}

fn in_file(path: &Path, why: &str) -> String {
    // A compiler's error starts with the file's name and a line.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match why.strip_prefix(&*name) {
        Some(rest) if rest.starts_with(':') => format!("{}{rest}", path.display()),
        _ => format!("{}: {why}", path.display()),
    }
}

/// Adds each file that the schema imports to `opened`.
fn read_schema(
    language: Language,
    path: &Path,
    opened: &Rc<RefCell<Vec<PathBuf>>>,
) -> Result<Schema, Mistake> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let schema = match (language, &*extension) {
        (Language::Avro, "proto") | (Language::Protobuf, "avsc") => {
            let other = if language == Language::Avro { Language::Protobuf } else { Language::Avro };
            let mistake = Mistake::new(format!("{} is not a schema for {language}", path.display()));
            return Err(mistake.hint(format!("set the format to `{}`", other.format())));
        }
        (Language::Avro, _) => Schema::avro(&read_text(path, MAX_SCHEMA_BYTES)?, &[]),
        (Language::Protobuf, "proto") => {
            read_text(path, MAX_SCHEMA_BYTES)?;
            let (file, opened) = (path.to_owned(), opened.clone());
            // An import is written from the root of its project, which is some folder above the file.
            let imports = move |name: &str| {
                let mut places = file.ancestors().skip(1).map(|folder| folder.join(name));
                let Some(found) = places.find(|place| place.is_file()) else { return Ok(None) };
                opened.borrow_mut().push(found.clone());
                Ok(Some(read_text(&found, MAX_SCHEMA_BYTES)?))
            };
            Schema::protobuf(&path.file_name().unwrap_or_default().to_string_lossy(), Box::new(imports))
        }
        (Language::Protobuf, _) => {
            let mut bytes = Vec::new();
            let read = std::fs::File::open(path)
                .and_then(|file| file.take(MAX_SCHEMA_BYTES).read_to_end(&mut bytes));
            read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            Schema::descriptor_set(&bytes).map_err(|why| {
                format!("its name does not end in .proto, and it is not a descriptor set with all its imports: {why}")
            })
        }
    };
    Ok(schema.map_err(|why| in_file(path, &why))?)
}

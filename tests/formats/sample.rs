//! The values in `samples/`, and the registry that their framed forms refer to.

use std::fs;
use std::sync::LazyLock;

use super::*;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");

pub struct Sample {
    /// Starts with its format.
    pub name: String,
    /// A file in `schemas/`.
    pub schema: String,
    pub message: Option<String>,
    /// As Apache Avro's library or Google's protobuf writes it.
    pub plain: Vec<u8>,
    /// As Confluent's serializer writes it.
    pub framed: Vec<u8>,
    pub json: Value,
}

static SAMPLES: LazyLock<Vec<Sample>> =
    LazyLock::new(|| lines("values.jsonl").iter().map(Sample::of).collect());

impl Sample {
    fn of(entry: &Value) -> Sample {
        let text = |field: &str| entry[field].as_str().expect("a text");
        Sample {
            name: text("name").to_owned(),
            schema: text("schema").to_owned(),
            message: entry["message"].as_str().map(str::to_owned),
            plain: STANDARD.decode(text("plain")).unwrap(),
            framed: STANDARD.decode(text("framed")).unwrap(),
            json: parse(text("json")),
        }
    }

    pub fn format(&self) -> &str {
        self.name.split(' ').next().unwrap()
    }

    pub fn id(&self) -> u32 {
        u32::from_be_bytes(self.framed[1..5].try_into().unwrap())
    }

    /// The value of a `schema` key that names its file.
    pub fn local_schema(&self) -> String {
        match &self.message {
            None => format!("schemas/{}", self.schema),
            Some(message) => format!("{{file: schemas/{}, message: {message}}}", self.schema),
        }
    }

    /// The keys of a source or sink that has its schema in a file.
    pub fn local_options(&self) -> String {
        format!("format: {}, schema: {}", self.format(), self.local_schema())
    }

    /// The registry's entry for its schema.
    pub fn entry(&self) -> Value {
        lines("registry.jsonl").into_iter().find(|entry| entry["id"] == self.id()).expect("its schema")
    }
}

#[track_caller]
pub fn sample(name: &str) -> &'static Sample {
    SAMPLES.iter().find(|sample| sample.name == name).expect("a sample of that name")
}

/// Those of one format that are records. The others serve as keys.
pub fn samples(format: &str) -> Vec<&'static Sample> {
    SAMPLES.iter().filter(|sample| sample.format() == format && sample.json.is_object()).collect()
}

/// Holds what Confluent's serializers registered, which for Protobuf is compiled files.
pub fn full_registry() -> Registry {
    let registry = Registry::start();
    lines("registry.jsonl").into_iter().for_each(|entry| registry.register(entry));
    registry
}

/// The same with each Protobuf schema as text, which is how Java's serializers register it.
pub fn text_registry() -> Registry {
    let registry = Registry::start();
    for mut entry in lines("registry.jsonl") {
        if entry["schemaType"] == "PROTOBUF" {
            // A schema that is only imported has its file's name as its subject.
            let user = SAMPLES.iter().find(|sample| entry["id"] == sample.id());
            let file = user.map_or(entry["subject"].as_str().unwrap(), |sample| &sample.schema);
            entry["schema"] = fs::read_to_string(format!("{FOLDER}/schemas/{file}")).unwrap().into();
        }
        registry.register(entry);
    }
    registry
}

fn lines(file: &str) -> Vec<Value> {
    fs::read_to_string(format!("{FOLDER}/samples/{file}")).unwrap().lines().map(parse).collect()
}

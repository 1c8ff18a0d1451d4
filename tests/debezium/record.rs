//! Makes the files in `captures/` from a real Debezium.

use std::fs;

use base64::prelude::*;

use super::capture::{Encoding, folder};
use crate::support::*;

const TABLES: [&str; 5] = ["customers", "documents", "rarities", "extremes", "stock"];

/// The last changes are those of `stock`, which make this many records.
const STOCK_RECORDS: i64 = 5;

#[test]
#[ignore = "rewrites the captures: `make debezium-captures`"]
fn the_captures_are_made_anew() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::start_logical());
    postgres.run(include_str!("captures/before.sql"));
    let registries = [Apicurio::start(), Apicurio::start()];
    let registry_of = |encoding| &registries[usize::from(encoding == Encoding::Tuned)];
    let connectors = Encoding::ALL.map(|encoding| connector(encoding, &postgres, registry_of(encoding)));
    let connect = Connect::start(kafka, &connectors);
    postgres.run(include_str!("captures/changes.sql"));

    for encoding in Encoding::ALL {
        let prefix = encoding.name();
        let stock = kafka.topic_named(&format!("{prefix}.public.stock"));
        eventually("the last change", PATIENCE, || {
            connect.assert_healthy();
            stock.partitions() > 0 && stock.offsets(0).end == STOCK_RECORDS
        });
        let mut recording = Recording {
            encoding,
            registry: registry_of(encoding),
            lines: String::new(),
            schemas: Vec::new(),
        };
        for table in TABLES {
            recording.add(table, &format!("{prefix}.public.{table}"), usize::MAX);
        }
        recording.add("heartbeat", &format!("__debezium-heartbeat.{prefix}"), 1);
        recording.add("transaction", &format!("{prefix}.transaction"), 2);
        recording.add("message", &format!("{prefix}.message"), 1);
        recording.save();
    }
}

fn connector(encoding: Encoding, postgres: &Postgres, registry: &Apicurio) -> Connector {
    let connector = Connector::debezium(encoding.name(), postgres)
        .set("heartbeat.interval.ms", "1000")
        .set("provide.transaction.metadata", "true");
    match encoding {
        Encoding::Wrapped => connector,
        Encoding::Bare => connector.bare_json(),
        Encoding::Avro => connector.avro(registry),
        Encoding::Tuned => connector
            .avro(registry)
            .set("hstore.handling.mode", "map")
            .set("binary.handling.mode", "hex")
            .set("time.precision.mode", "connect")
            .set("unavailable.value.placeholder", "(not sent)"),
    }
}

struct Recording<'a> {
    encoding: Encoding,
    registry: &'a Apicurio,
    lines: String,
    schemas: Vec<String>,
}

impl Recording<'_> {
    fn add(&mut self, label: &str, topic: &str, limit: usize) {
        let records = Kafka::shared().topic_named(topic).records();
        assert!(!records.is_empty(), "{topic} is empty");
        for record in records.into_iter().take(limit) {
            let [key, value] = [record.key_bytes, record.value_bytes]
                .map(|bytes| bytes.map_or("-".into(), |b| self.text_of(b)));
            self.lines += &format!("{label}\t{key}\t{value}\n");
        }
    }

    fn text_of(&mut self, bytes: Vec<u8>) -> String {
        match self.encoding {
            Encoding::Bare => String::from_utf8(bytes).unwrap(),
            Encoding::Wrapped => {
                let text = String::from_utf8(bytes).unwrap();
                let (schema, payload) = text.split_once(r#","payload":"#).expect("the wrapper");
                let line = self.keep(schema.strip_prefix(r#"{"schema":"#).expect("the wrapper").to_owned());
                format!("{line} {}", payload.strip_suffix('}').unwrap())
            }
            Encoding::Avro | Encoding::Tuned => {
                let id = u32::from_be_bytes(bytes[1..5].try_into().unwrap());
                let (status, reply) = self.registry.get(&format!("/schemas/ids/{id}"));
                assert_eq!(status, 200, "schema {id}: {reply}");
                self.keep(format!("{id}\t{reply}"));
                BASE64_STANDARD.encode(bytes)
            }
        }
    }

    /// Gives the schema's line in its file.
    fn keep(&mut self, schema: String) -> usize {
        let known = self.schemas.iter().position(|kept| *kept == schema);
        1 + known.unwrap_or_else(|| {
            self.schemas.push(schema);
            self.schemas.len() - 1
        })
    }

    fn save(self) {
        let path = folder().join(self.encoding.name());
        fs::write(path.with_extension("records"), self.lines).unwrap();
        if !self.schemas.is_empty() {
            fs::write(path.with_extension("schemas"), self.schemas.join("\n") + "\n").unwrap();
        }
    }
}

//! Sinks, lookups and tables on real PostgreSQL and MySQL servers.

mod access;
mod bad_rows;
mod exactness;
mod ledger;
mod lookups;
mod offline;
mod sample;
mod stalls;
mod tables;
mod values;

use crate::support::*;

/// A database, a Redis as the home, and a topic.
struct Rig {
    database: Database,
    redis: Redis,
    topic: Topic,
}

impl Rig {
    /// The topic has one partition.
    fn new(kind: SqlKind, schema: &str) -> Rig {
        Rig { database: kind.start(schema), redis: Redis::start(), topic: Kafka::shared().topic(1) }
    }

    /// Adds the connection `shop`, at `${SQL_URL}`, and a source, where the YAML has none.
    fn pipeline(&self, yaml: &str) -> Pipeline {
        let mut yaml = dedent(yaml);
        let sections = [
            ("sql:", r#" {shop: {url: "${SQL_URL}", connect_timeout: 2s}}"#),
            ("sources:", r#" [{name: events, topic: "${TOPIC}", tombstones: delete}]"#),
        ];
        for (key, section) in sections {
            if !yaml.lines().any(|line| line.starts_with(key)) {
                yaml.extend([key, section, "\n"]);
            }
        }
        Pipeline::new(&yaml).between(&self.topic, &self.redis).env("SQL_URL", &self.database.url())
    }

    /// The offset and the error of each dead letter.
    fn errors(&self, pipeline: &Pipeline) -> Vec<(i64, String)> {
        self.redis
            .dead_letters(&pipeline.name)
            .into_iter()
            .map(|letter| (letter.offset, letter.error))
            .collect()
    }

    /// Checks that exactly these offsets are dead letters, each with an error that mentions its fact.
    #[track_caller]
    fn assert_errors(&self, pipeline: &Pipeline, expected: &[(i64, &str)]) {
        let mut errors = self.errors(pipeline);
        errors.sort();
        let offsets: Vec<_> = errors.iter().map(|(offset, _)| *offset).collect();
        assert_eq!(offsets, expected.iter().map(|(offset, _)| *offset).collect::<Vec<_>>(), "{errors:#?}");
        for ((_, error), (_, fact)) in errors.iter().zip(expected) {
            assert_mentions(error, &[fact]);
        }
    }
}

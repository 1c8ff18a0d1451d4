//! Kafka Connect, standalone, with Debezium's connector for PostgreSQL.

use std::fs;

use tempfile::TempDir;

use super::java::{downloaded, jvm};
use super::{Apicurio, Kafka, PATIENCE, Port, Postgres, Process, scratch_dir};

const AVRO_CONVERTER: &str = "io.apicurio.registry.utils.converter.AvroConverter";

const WORKER: &str = "
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
offset.storage.file.filename=offsets
offset.flush.interval.ms=1000
plugin.discovery=service_load
";

const DEBEZIUM: &str = "
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.hostname=127.0.0.1
# By default a truncate is skipped.
skipped.operations=none
poll.interval.ms=50
topic.creation.default.replication.factor=1
topic.creation.default.partitions=1
";

/// The settings of one connector. It writes JSON in the `schema`/`payload` wrapper unless told otherwise.
pub struct Connector {
    /// A table's topic is `<prefix>.public.<table>`.
    pub prefix: String,
    settings: Vec<String>,
}

impl Connector {
    /// Follows every table. `prefix` is of lower-case letters, digits and `_`, since it also names the slot.
    pub fn debezium(prefix: &str, postgres: &Postgres) -> Connector {
        let mut connector = Connector { prefix: prefix.to_owned(), settings: vec![DEBEZIUM.to_owned()] };
        for name in ["name", "topic.prefix", "slot.name", "publication.name"] {
            connector = connector.set(name, prefix);
        }
        connector
            .set("database.port", &postgres.port().to_string())
            .set("database.user", Postgres::USERNAME)
            .set("database.dbname", Postgres::DATABASE)
    }

    /// The last value wins.
    pub fn set(mut self, name: &str, value: &str) -> Connector {
        self.settings.push(format!("{name}={value}"));
        self
    }

    /// JSON without the wrapper.
    pub fn bare_json(self) -> Connector {
        self.convert("", "org.apache.kafka.connect.json.JsonConverter").convert(".schemas.enable", "false")
    }

    /// Avro in Confluent's framing, with the ids of the registry's Confluent API.
    pub fn avro(self, registry: &Apicurio) -> Connector {
        self.set("schema.name.adjustment.mode", "avro")
            .convert("", AVRO_CONVERTER)
            .convert(".apicurio.registry.url", &registry.native_url())
            .convert(".apicurio.registry.auto-register", "true")
            .convert(".apicurio.registry.headers.enabled", "false")
            .convert(".apicurio.registry.as-confluent", "true")
            .convert(".apicurio.registry.use-id", "contentId")
    }

    /// Sets something of both the keys' and the values' converter.
    fn convert(self, suffix: &str, value: &str) -> Connector {
        self.set(&format!("key.converter{suffix}"), value).set(&format!("value.converter{suffix}"), value)
    }
}

pub struct Connect {
    process: Process,
    _port: Port,
    _folder: TempDir,
}

impl Connect {
    /// Returns once each connector has taken its snapshot and follows the changes.
    pub fn start(kafka: &Kafka, connectors: &[Connector]) -> Connect {
        let (folder, port) = (scratch_dir(), Port::reserve());
        let worker =
            format!("{WORKER}bootstrap.servers={}\nlisteners=http://{}\n", kafka.brokers(), port.address());
        fs::write(folder.path().join("worker.properties"), worker).unwrap();
        // Apicurio's jar does not announce its converter, and a search of all jars takes many seconds.
        let services = folder.path().join("META-INF/services");
        fs::create_dir_all(&services).unwrap();
        fs::write(services.join("org.apache.kafka.connect.storage.Converter"), AVRO_CONVERTER).unwrap();

        let mut command = jvm(folder.path());
        command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        command.arg("-Dorg.slf4j.simpleLogger.log.io.debezium.pipeline.ChangeEventSourceCoordinator=info");
        command.arg("-cp").arg(format!(".:{}/*", downloaded("connect", "debezium").display()));
        command.args(["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"]);
        for connector in connectors {
            let file = format!("{}.properties", connector.prefix);
            fs::write(folder.path().join(&file), connector.settings.join("\n")).unwrap();
            command.arg(file);
        }
        let connect =
            Connect { process: Process::spawn("Kafka Connect", command, b""), _port: port, _folder: folder };
        connect.process.wait_some("Debezium to follow the changes", 3 * PATIENCE, || {
            connect.assert_healthy();
            (connect.process.stderr().matches("Starting streaming").count() >= connectors.len()).then_some(())
        });
        connect
    }

    /// A connector that fails leaves its worker running, so only the log tells.
    #[track_caller]
    pub fn assert_healthy(&self) {
        let log = self.process.stderr();
        if let Some(failure) = log.find("Task threw an uncaught") {
            panic!("a connector failed: {:.6000}", &log[failure..]);
        }
    }
}

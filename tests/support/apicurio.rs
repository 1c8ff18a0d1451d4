//! A real schema registry: Apicurio's, in memory, through Confluent's API.

use tempfile::TempDir;

use super::java::{downloaded, jvm};
use super::{PATIENCE, Port, Process, Value, scratch_dir};

pub struct Apicurio {
    process: Process,
    port: Port,
    _folder: TempDir,
}

impl Apicurio {
    /// Its database refuses writes that overlap, so each test, and each connector, needs a registry of its own.
    pub fn start() -> Apicurio {
        let (folder, port) = (scratch_dir(), Port::reserve());
        let mut command = jvm(folder.path());
        command.args(["-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}"), "-jar"]);
        command.arg(downloaded("connect", "debezium").join("registry/runner.jar"));
        let registry = Apicurio { process: Process::spawn("Apicurio", command, b""), port, _folder: folder };
        let is_serving = || agent().get(registry.url() + "/subjects").call().is_ok_and(|r| r.status() == 200);
        registry.process.wait_some("Apicurio to start", 3 * PATIENCE, || is_serving().then_some(()));
        registry
    }

    /// Where it speaks Confluent's API.
    pub fn url(&self) -> String {
        format!("http://{}/apis/ccompat/v6", self.port.address())
    }

    /// Where it speaks its own, which its converter needs.
    pub(super) fn native_url(&self) -> String {
        format!("http://{}/apis/registry/v2", self.port.address())
    }

    /// The status code and body of a path of Confluent's API.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, Value) {
        read(agent().get(self.url() + path).call())
    }

    /// Adds a version to a subject, from `{schema, schemaType, references}`, and gives the schema's id.
    #[track_caller]
    pub fn register(&self, subject: &str, version: Value) -> u32 {
        let request = agent().post(format!("{}/subjects/{subject}/versions", self.url()));
        let (status, reply) =
            read(request.content_type("application/vnd.schemaregistry.v1+json").send(version.to_string()));
        assert_eq!(status, 200, "the registry refuses the schema: {reply}");
        reply["id"].as_u64().and_then(|id| id.try_into().ok()).expect("an id")
    }
}

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(PATIENCE)).build().new_agent()
}

#[track_caller]
fn read(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> (u16, Value) {
    let mut response = response.expect("an answer from the registry");
    let body = response.body_mut().read_to_string().unwrap();
    (response.status().as_u16(), serde_json::from_str(&body).expect("JSON from the registry"))
}

//! A real PostgreSQL, and SQL through `psql`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::wait::poll;
use super::{Certificates, PATIENCE, Port, Process, Signal, Value, scratch_dir, secs};

/// The user and group that run the server when the tests run as root, which PostgreSQL refuses.
const NOBODY: u32 = 65_534;

const SETTINGS: [&str; 7] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "shared_buffers=16MB",
    "dynamic_shared_memory_type=mmap",
    "timezone=UTC",
    "log_checkpoints=off",
];

/// Who may log in, and how. The user `secure` needs TLS and a certificate.
const LOGINS: &str = "
    host all,replication etl 127.0.0.1/32 trust
    hostssl all secure 127.0.0.1/32 scram-sha-256 clientcert=verify-ca
    host all secure 127.0.0.1/32 reject
    host all all 127.0.0.1/32 scram-sha-256
";

/// A server with one empty database, whose superuser needs no password.
pub struct Postgres {
    process: Mutex<Process>,
    port: Port,
    settings: Vec<String>,
    folder: TempDir,
}

impl Postgres {
    pub const USERNAME: &str = "etl";
    pub const DATABASE: &str = "postgres";

    pub fn start() -> Postgres {
        Postgres::start_with(&[])
    }

    /// One whose changes Debezium can follow.
    pub fn start_logical() -> Postgres {
        Postgres::start_with(&["wal_level=logical"])
    }

    /// One that also speaks TLS, with the shared certificates.
    pub fn start_tls() -> Postgres {
        Postgres::start_with(&["ssl=on", "ssl_ca_file=root.crt"])
    }

    /// With extra `name=value` settings.
    pub fn start_with(settings: &[&str]) -> Postgres {
        let (folder, port) = (scratch_dir(), Port::reserve());
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
            fs::set_permissions(folder.path().parent().unwrap(), Permissions::from_mode(0o755)).unwrap();
        }
        let mut initdb = as_owner_of(folder.path(), "initdb");
        initdb.args(["--username", Postgres::USERNAME, "--auth=trust", "--encoding=UTF8", "--no-locale"]);
        initdb.args(["--no-sync", "--wal-segsize=1"]);
        let initdb = Process::spawn("initdb", initdb, b"");
        assert!(initdb.wait(PATIENCE).success(), "cannot make PostgreSQL's data folder");

        let (data, certificates) = (folder.path().join("data"), Certificates::shared());
        fs::write(data.join("pg_hba.conf"), LOGINS).unwrap();
        let Certificates { ca_file, server, .. } = certificates;
        for (name, file) in
            [("root.crt", ca_file), ("server.crt", &server.cert_file), ("server.key", &server.key_file)]
        {
            fs::copy(file, data.join(name)).unwrap();
            fs::set_permissions(data.join(name), Permissions::from_mode(0o600)).unwrap();
            chown(data.join(name), Some(data.metadata().unwrap().uid()), None).unwrap();
        }

        let settings: Vec<_> = SETTINGS.iter().chain(settings).map(|setting| setting.to_string()).collect();
        Postgres { process: launch(folder.path(), &port, &settings).into(), port, settings, folder }
    }

    /// Ends it as a crash would, and starts it again.
    pub fn restart(&self) {
        self.quit();
        *self.process.lock() = launch(self.folder.path(), &self.port, &self.settings);
    }

    /// Sends `STOP` or `CONT` to the server, and to the process that it has for each connection.
    pub fn signal_all(&self, signal: &str) {
        let id = self.process.lock().id();
        let script =
            format!("kill -{signal} {id} && kill -{signal} $(cat /proc/{id}/task/{id}/children); true");
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    /// A server that is killed outright leaves a segment of shared memory behind.
    fn quit(&self) {
        if self.process.lock().ended().is_none() {
            self.signal_all("CONT");
            let process = self.process.lock();
            process.signal(Signal::Quit);
            poll(secs(10), || process.ended());
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("postgres://{}@{}/{}", Postgres::USERNAME, self.port.address(), Postgres::DATABASE)
    }

    /// Runs statements, each in a transaction of its own unless they say otherwise, and gives what they print.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        let mut command = program("psql");
        command.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        command.env("PGCLIENTENCODING", "UTF8").arg(self.url());
        let psql = Process::spawn("psql", command, sql.as_bytes());
        assert!(psql.wait(PATIENCE).success(), "PostgreSQL refuses: {sql}");
        psql.stdout().trim_end_matches('\n').to_owned()
    }

    /// The rows of one query, as objects. A number with more digits than a float holds needs a cast to text.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Value> {
        let rows = self.run(&format!("select coalesce(json_agg(found), '[]') from ({query}) found"));
        serde_json::from_str(&rows).expect("JSON from PostgreSQL")
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.quit();
    }
}

fn launch(folder: &Path, port: &Port, settings: &[String]) -> Process {
    let mut server = as_owner_of(folder, "postgres");
    server.args(["-p", &port.to_string()]);
    for setting in settings {
        server.args(["-c", setting]);
    }
    let process = Process::spawn("PostgreSQL", server, b"");
    process.wait_until("PostgreSQL to start", || process.stderr().contains("ready to accept connections"));
    process
}

fn as_owner_of(folder: &Path, name: &str) -> Command {
    let mut command = program(name);
    command.current_dir(folder).env("PGDATA", folder.join("data"));
    if folder.metadata().unwrap().uid() == NOBODY {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// A program of the newest version in Debian's place for them, else from `PATH`, shielded from `PG*` variables.
fn program(name: &str) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions
        .filter(|version| version.path().join("bin/postgres").exists())
        .max_by_key(|version| version.file_name().to_string_lossy().parse::<u32>().ok());
    let mut command =
        Command::new(newest.map_or(PathBuf::from(name), |version| version.path().join("bin").join(name)));
    for (variable, _) in std::env::vars_os() {
        if variable.to_string_lossy().starts_with("PG") {
            command.env_remove(variable);
        }
    }
    command
}

//! A real MariaDB, or the MySQL that `ETL_TEST_MYSQL_SERVER` names.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Certificates, PATIENCE, Port, Process, Server, scratch_dir};

/// A small server, whose zone and mode are ones that `etl` must not depend on.
const SETTINGS: [&str; 9] = [
    "--bind-address=127.0.0.1",
    "--skip-log-bin",
    "--performance-schema=OFF",
    "--innodb-buffer-pool-size=16M",
    "--innodb-flush-log-at-trx-commit=2",
    "--character-set-server=utf8mb4",
    "--max-allowed-packet=4M",
    "--default-time-zone=+05:00",
    "--sql-mode=",
];

/// Making a data folder takes seconds, so each server gets a copy of this one.
static TEMPLATE: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = scratch_dir();
    let mut install = match chosen_server() {
        Some(mysql) => command(&mysql, folder.path(), &["--initialize-insecure"]),
        None => {
            let options = ["--auth-root-authentication-method=normal", "--skip-test-db"];
            command(Path::new("mariadb-install-db"), folder.path(), &options)
        }
    };
    install.arg(small_log());
    let install = Process::spawn("the installation of MySQL", install, b"");
    assert!(install.wait(2 * PATIENCE).success(), "cannot make MySQL's data folder");
    folder
});

fn chosen_server() -> Option<PathBuf> {
    env::var_os("ETL_TEST_MYSQL_SERVER").map(Into::into)
}

fn small_log() -> &'static str {
    if chosen_server().is_some() { "--innodb-redo-log-capacity=8M" } else { "--innodb-log-file-size=8M" }
}

fn command(program: &Path, folder: &Path, options: &[&str]) -> Command {
    let mut command = Command::new(program);
    // Debian keeps the server off the PATH of other users than root.
    command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default()));
    command.arg("--no-defaults").arg(format!("--datadir={}/data", folder.display())).args(options);
    if std::os::unix::fs::MetadataExt::uid(&folder.metadata().unwrap()) == 0 {
        command.arg("--user=root");
    }
    command
}

/// A server whose user `root` needs no password.
pub struct Mysql {
    process: Mutex<Process>,
    port: Port,
    has_tls: bool,
    folder: TempDir,
}

impl Mysql {
    pub fn start(has_tls: bool) -> Mysql {
        let (folder, port) = (scratch_dir(), Port::reserve());
        let copied =
            Command::new("cp").arg("-R").arg(TEMPLATE.path().join("data")).arg(folder.path()).status();
        assert!(copied.unwrap().success());
        Mysql { process: launch(folder.path(), &port, has_tls).into(), port, has_tls, folder }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Ends it as a crash would, and starts it again.
    pub fn restart(&self) {
        self.kill();
        *self.process.lock() = launch(self.folder.path(), &self.port, self.has_tls);
    }
}

impl Server for Mysql {
    fn process(&self) -> &Mutex<Process> {
        &self.process
    }
}

fn launch(folder: &Path, port: &Port, has_tls: bool) -> Process {
    let mut server = command(&chosen_server().unwrap_or("mariadbd".into()), folder, &SETTINGS);
    server.args([&format!("--port={port}"), small_log(), "--loose-mysqlx=OFF"]);
    server.args([format!("--socket={}/socket", folder.display()), format!("--tmpdir={}", folder.display())]);
    if has_tls {
        let Certificates { ca_file, server: identity, .. } = Certificates::shared();
        server.arg(format!("--ssl-ca={ca_file}"));
        server
            .args([format!("--ssl-cert={}", identity.cert_file), format!("--ssl-key={}", identity.key_file)]);
    }
    let process = Process::spawn("MySQL", server, b"");
    process.wait_until("MySQL to start", || process.stderr().contains("ready for connections"));
    process
}

//! A real MariaDB, and a client of the simulation's own.

use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Pool};

use crate::runtime::child::Child;

/// A row for the shut box is rejected until that box is in `boxes`.
const SCHEMA: &str = "create database sim; use sim;
    create table boxes (name varchar(9) primary key);
    create table boxed (id int, box varchar(9), foreign key (box) references boxes (name));
    create table counts (id int primary key, n int)";

pub struct Database {
    pub url: String,
    client: Pool,
    _server: (Child, tempfile::TempDir),
}

impl Database {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new("mariadbd");
        // Debian keeps the server off the PATH of other users than root.
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        command.args(["--no-defaults", "--skip-grant-tables", "--user=root", "--bind-address=127.0.0.1"]);
        command.args(["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--socket=socket"]);
        command.arg(format!("--port={port}")).arg(format!("--datadir={}", folder.path().display()));
        let server = Child::spawn(&mut command, &folder.path().join("server.log")).unwrap();
        let (address, began) = (format!("mysql://root@127.0.0.1:{port}"), Instant::now());
        let mut first = loop {
            match Conn::from_url(format!("{address}?prefer_socket=false")).await {
                Ok(first) => break first,
                Err(error) => assert!(began.elapsed().as_secs() < 60, "MariaDB does not start: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        first.query_drop(SCHEMA).await.unwrap();
        let url = format!("{address}/sim");
        Self { client: Pool::new(&*format!("{url}?prefer_socket=false")), url, _server: (server, folder) }
    }

    async fn run(&self, statements: &str) {
        self.client.get_conn().await.unwrap().query_drop(statements).await.unwrap();
    }

    pub async fn reset(&self) {
        let emptied =
            ["boxed", "boxes", "counts", "etl_markers"].map(|table| format!("delete from {table};"));
        self.run(&(emptied.concat() + "insert into boxes values ('open')")).await;
    }

    pub async fn open_box(&self) {
        self.run("insert ignore into boxes values ('shut')").await;
    }

    pub async fn contents(&self) -> Contents {
        let mut client = self.client.get_conn().await.unwrap();
        let counts: Vec<(i64, usize)> = client.query("select id, n from counts").await.unwrap();
        Contents {
            open: client.query("select id from boxed where box = 'open'").await.unwrap(),
            shut: client.query("select id from boxed where box = 'shut'").await.unwrap(),
            counted: counts.into_iter().flat_map(|(id, times)| std::iter::repeat_n(id, times)).collect(),
        }
    }
}

/// Each list has a record's id once for each time that it was written.
pub struct Contents {
    pub open: Vec<i64>,
    pub shut: Vec<i64>,
    pub counted: Vec<i64>,
}

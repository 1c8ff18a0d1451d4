//! A SQL server of either kind, for scenarios that must hold on both.

use mysql_async::prelude::Queryable;
use tokio::runtime::Runtime;
use tokio_postgres::SimpleQueryMessage;

use super::mysql::Mysql;
use super::{Postgres, Server};

/// Which [`Database`] a scenario is to start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SqlKind {
    Postgres,
    Mysql,
}

impl SqlKind {
    /// Chooses between two spellings.
    pub fn pick<T>(self, postgres: T, mysql: T) -> T {
        if self == SqlKind::Postgres { postgres } else { mysql }
    }

    /// Starts a server, and runs `schema` in its database `shop`.
    pub fn start(self, schema: &str) -> Database {
        self.start_server(false, schema)
    }

    pub fn start_tls(self, schema: &str) -> Database {
        self.start_server(true, schema)
    }

    fn start_server(self, has_tls: bool, schema: &str) -> Database {
        let server = match self {
            SqlKind::Postgres if has_tls => SqlServer::Postgres(Postgres::start_tls()),
            // Its zone is one that `etl` must not depend on.
            SqlKind::Postgres => SqlServer::Postgres(Postgres::start_with(&["timezone=Asia/Karachi"])),
            SqlKind::Mysql => SqlServer::Mysql(Mysql::start(has_tls)),
        };
        let database = Database { kind: self, server };
        database.session_in(self.pick("postgres", "mysql")).run("create database shop");
        database.run(schema);
        database
    }
}

enum SqlServer {
    Postgres(Postgres),
    Mysql(Mysql),
}

pub struct Database {
    pub kind: SqlKind,
    server: SqlServer,
}

impl Database {
    pub fn address(&self) -> String {
        match &self.server {
            SqlServer::Postgres(server) => format!("127.0.0.1:{}", server.port()),
            SqlServer::Mysql(server) => format!("127.0.0.1:{}", server.port()),
        }
    }

    /// For the superuser.
    pub fn url(&self) -> String {
        self.url_at(&self.address())
    }

    /// For the superuser, through a proxy.
    pub fn url_at(&self, address: &str) -> String {
        format!("{}@{address}/shop", self.kind.pick("postgres://etl", "mysql://root"))
    }

    pub fn url_as(&self, login: &str) -> String {
        format!("{}://{login}@{}/shop", self.kind.pick("postgres", "mysql"), self.address())
    }

    /// A connection of the superuser's. Dropping it ends its transaction and frees its locks.
    pub fn session(&self) -> Session {
        self.session_in("shop")
    }

    fn session_in(&self, database: &str) -> Session {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let url = self.url().replace("/shop", &format!("/{database}"));
        let client = runtime.block_on(async {
            if self.kind == SqlKind::Mysql {
                return Client::Mysql(
                    mysql_async::Conn::from_url(url + "?prefer_socket=false").await.unwrap(),
                );
            }
            let (client, socket) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
            tokio::spawn(socket);
            Client::Postgres(client.into())
        });
        let mut session = Session { client: Some(client), runtime };
        session.run(self.kind.pick("set time zone 'UTC'", "set time_zone = '+00:00'"));
        session
    }

    #[track_caller]
    pub fn run(&self, statements: &str) {
        self.session().run(statements);
    }

    /// Each row is its values, joined by `|`.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        self.session().run(query)
    }

    /// A null is 0.
    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.rows(query)[0].replace("NULL", "0").parse().expect("a number")
    }

    /// Keeps every other session from reading or writing the table, until the result is dropped.
    pub fn lock(&self, table: &str) -> Session {
        let mut session = self.session();
        session
            .run(&self.kind.pick(format!("begin; lock table {table}"), format!("lock tables {table} write")));
        session
    }

    /// The server's numbers for the sessions that wait for a lock on a table, or in PostgreSQL on anything.
    pub fn waiting_for_locks(&self) -> Vec<String> {
        self.rows(self.kind.pick(
            "select pid from pg_stat_activity where wait_event_type = 'Lock'",
            "select id from information_schema.processlist where state like 'Waiting for table%lock'",
        ))
    }

    /// Has the server close the connections of all other clients of the database.
    pub fn close_connections(&self) {
        let mut session = self.session();
        let others = self.kind.pick(
            "select pid from pg_stat_activity where datname = 'shop' and pid <> pg_backend_pid()",
            "select id from information_schema.processlist where db = 'shop' and id <> connection_id()",
        );
        for id in session.run(others) {
            // It fails for one that has just ended.
            let _ = session
                .try_run(&self.kind.pick(format!("select pg_terminate_backend({id})"), format!("kill {id}")));
        }
    }

    /// The user has no rights yet.
    pub fn add_user(&self, name: &str, password: &str) {
        self.run(&format!("create user {name} {} '{password}'", self.kind.pick("password", "identified by")));
    }

    /// SIGSTOP: connections stay open and nothing answers, the test's own queries included.
    pub fn freeze(&self) {
        match &self.server {
            SqlServer::Postgres(server) => server.signal_all("STOP"),
            SqlServer::Mysql(server) => server.freeze(),
        }
    }

    pub fn thaw(&self) {
        match &self.server {
            SqlServer::Postgres(server) => server.signal_all("CONT"),
            SqlServer::Mysql(server) => server.thaw(),
        }
    }

    /// Ends it as a crash would, and starts it again.
    pub fn restart(&self) {
        match &self.server {
            SqlServer::Postgres(server) => server.restart(),
            SqlServer::Mysql(server) => server.restart(),
        }
    }
}

enum Client {
    Postgres(Box<tokio_postgres::Client>),
    Mysql(mysql_async::Conn),
}

pub struct Session {
    client: Option<Client>,
    runtime: Runtime,
}

impl Session {
    /// Gives the rows of a query, each as its values joined by `|`.
    #[track_caller]
    pub fn run(&mut self, statements: &str) -> Vec<String> {
        match self.try_run(statements) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}, from: {statements}"),
        }
    }

    pub fn try_run(&mut self, statements: &str) -> Result<Vec<String>, String> {
        let line = |values: Vec<Option<String>>| {
            values.into_iter().map(|value| value.unwrap_or("NULL".into())).collect::<Vec<_>>().join("|")
        };
        let mut lines = Vec::new();
        match self.client.as_mut().unwrap() {
            Client::Postgres(client) => {
                for message in self
                    .runtime
                    .block_on(client.simple_query(statements))
                    .map_err(|error| format!("{error:?}"))?
                {
                    if let SimpleQueryMessage::Row(row) = message {
                        lines.push(line(
                            (0..row.len()).map(|column| row.get(column).map(Into::into)).collect(),
                        ));
                    }
                }
            }
            Client::Mysql(conn) => {
                let rows =
                    self.runtime.block_on(conn.query(statements)).map_err(|error| error.to_string())?;
                for row in rows {
                    lines.push(line(
                        mysql_async::Row::unwrap(row).into_iter().map(mysql_async::from_value).collect(),
                    ));
                }
            }
        }
        Ok(lines)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _inside = self.runtime.enter();
        self.client = None;
    }
}

/// Makes two tests of each named function, which takes a [`SqlKind`].
macro_rules! on_both_servers {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use crate::support::SqlKind;

            #[test]
            fn postgres() {
                super::$scenario(SqlKind::Postgres);
            }

            #[test]
            fn mysql() {
                super::$scenario(SqlKind::Mysql);
            }
        }
    )+};
}
pub(crate) use on_both_servers;

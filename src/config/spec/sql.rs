//! SQL connections, and the sinks that write rows.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::connections::{Delivery, Pool, Tls, five_seconds};
use super::redis_url::Address;
use super::scalars::{File, OneOrMany, Period, Secret, Text, scalar};
use crate::model::Name;
use crate::model::mistake::Mistake;
use crate::model::template::Template;

#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// `postgres://user@host:5432/database` or `mysql://user@host:3306/database`.
    pub url: SqlUrl,
    /// The user to log in as, if the URL names none.
    pub username: Option<Text>,
    /// The user's password.
    pub password: Option<Secret>,
    /// A file that holds the password. It is read for each new connection.
    pub password_file: Option<File>,
    /// `true`, or the files to use.
    #[serde(default)]
    pub tls: Tls,
    /// How long connecting and logging in may take.
    #[serde(default = "five_seconds")]
    pub connect_timeout: Period,
    /// Limits on the connections to the server.
    #[serde(default)]
    pub pool: Pool,
    /// Whether a row may be written again after a crash. `exactly_once` needs the table `etl_markers`.
    #[serde(default)]
    pub delivery: Delivery,
}

impl Sql {
    pub fn user(&self) -> Option<&str> {
        self.username.as_ref().map(|name| &*name.0).or(self.url.username.as_deref())
    }
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Insert {
    /// The connection to write to.
    pub sql: Option<Name>,
    /// The table, or `schema.table`. It must exist.
    pub table: Text,
    /// The value of each column; by default the record's top-level fields.
    pub columns: Option<BTreeMap<String, Template>>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upsert {
    /// The connection to write to.
    pub sql: Option<Name>,
    /// The table, or `schema.table`. It must exist.
    pub table: Text,
    /// The columns of the table's primary key, or of a unique index. A deletion deletes the row that they find.
    pub key: OneOrMany<Text>,
    /// The value of each column; by default the record's top-level fields.
    pub columns: Option<BTreeMap<String, Template>>,
    /// The columns whose values are added to what the row has. The others are replaced.
    pub add: Option<OneOrMany<Text>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    /// MariaDB too.
    Mysql,
}

#[derive(Clone, PartialEq)]
pub struct SqlUrl {
    pub dialect: Dialect,
    pub address: Address,
    pub database: String,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: bool,
}

// No error quotes the URL, since it may hold a password.
impl FromStr for SqlUrl {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let mistake = |what: &str| {
            Mistake::new(what)
                .hint("write postgres://user@host:5432/database or mysql://user@host:3306/database")
        };
        let malformed = || mistake("this is not the URL of a PostgreSQL or MySQL database");
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(malformed)?;
        let (dialect, port) = match scheme.to_lowercase().trim_start_matches("jdbc:") {
            "postgres" | "postgresql" => (Dialect::Postgres, 5432),
            "mysql" | "mariadb" => (Dialect::Mysql, 3306),
            _ => return Err(malformed()),
        };
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (host, database) = rest.split_once('/').unwrap_or((rest, ""));
        if host.contains(',') {
            return Err(Mistake::new("the URL takes one server")
                .hint("give the name or the proxy that leads to the primary"));
        }
        let decode = |part: &str| {
            (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned())
        };
        let (username, password) = login.split_once(':').unwrap_or((login, ""));
        Ok(Self {
            dialect,
            address: Address::parse(host, port).ok_or_else(malformed)?,
            database: decode(database.trim_end_matches('/'))
                .ok_or_else(|| mistake("the URL names no database"))?,
            username: decode(username),
            password: decode(password).map(Secret),
            tls: asks_for_tls(options)?,
        })
    }
}

/// The one option that a URL may have is the one that providers put in theirs.
fn asks_for_tls(options: &str) -> Result<bool, Mistake> {
    let options = options.to_lowercase().replace(['-', '_'], "");
    match options.split_once('=') {
        None if options.is_empty() => Ok(false),
        Some(("sslmode", "disable" | "disabled")) => Ok(false),
        Some(("sslmode", "require" | "required" | "verifyca" | "verifyfull" | "verifyidentity")) => Ok(true),
        _ => Err(Mistake::new("after `?`, the URL takes only sslmode=require or sslmode=disable")
            .hint("use the keys beside `url`, such as `username`, `password` and `tls`")),
    }
}

impl fmt::Display for SqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.dialect == Dialect::Postgres { "postgres://" } else { "mysql://" })?;
        match (&self.username, &self.password) {
            (user, Some(password)) => write!(f, "{}:{password}@", user.as_deref().unwrap_or_default())?,
            (Some(user), None) => write!(f, "{user}@")?,
            (None, None) => {}
        }
        write!(f, "{}/{}{}", self.address, self.database, if self.tls { "?sslmode=require" } else { "" })
    }
}

scalar!(SqlUrl, "a database's URL", {"type": "string", "examples": [
    "postgres://etl@localhost:5432/shop", "mysql://etl@localhost:3306/shop"
]});

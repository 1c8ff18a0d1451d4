//! What a server or a client library reported, sorted by who can mend it.

use super::Sql;
use crate::status::Trouble;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// A value of a row: a constraint, a wrong type, too long.
    Row,
    /// Likewise, where other rows decide: a foreign key or a unique index.
    Conflict,
    /// The pipeline does not fit the database: a table, a column or a grant is missing.
    Misfit,
    Login,
    Tls,
    /// The server is a replica, or has been made read-only.
    ReadOnly,
    /// All that may end by itself: a deadlock, a restart, a broken connection.
    Passing,
}

#[derive(Debug)]
pub struct Fault {
    pub cause: Cause,
    pub message: String,
}

impl Fault {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    /// For an error of the connection itself, whose innermost part says the most.
    pub fn of_connection(error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = std::iter::successors(Some(error), |error| error.source());
        let message = chain.last().unwrap_or(error).to_string();
        let is_tls = ["certificate", "alert", "support TLS"].iter().any(|word| message.contains(word));
        Self::new(if is_tls { Cause::Tls } else { Cause::Passing }, message)
    }

    pub fn while_connecting(self, sql: &Sql) -> Trouble {
        let Self { cause, message } = self;
        let (trouble, key) = match cause {
            Cause::Login => (
                sql.refusal(format!("the login was refused, so check the user, the password, and whether the user needs TLS: {message}")),
                "password",
            ),
            Cause::Tls => {
                (sql.refusal(format!("TLS is not set up as the server needs it: {message}")), "tls")
            }
            Cause::Misfit => (sql.refusal(format!("cannot use the database: {message}")), "url"),
            Cause::Row | Cause::Conflict | Cause::ReadOnly | Cause::Passing => {
                (Trouble::new(sql.label(), format!("cannot connect: {message}")), "url")
            }
        };
        trouble.governed_by(&sql.setting(key))
    }

    /// `doing` is like "writing to orders".
    pub fn while_doing(self, sql: &Sql, doing: &str) -> Trouble {
        let message = format!("{doing} failed: {}", self.message);
        match self.cause {
            Cause::Passing => Trouble::new(sql.label(), message),
            Cause::ReadOnly => {
                Trouble::new(sql.label(), format!("{message}; the URL must lead to the primary"))
                    .governed_by(&sql.setting("url"))
            }
            Cause::Row | Cause::Conflict | Cause::Misfit | Cause::Login | Cause::Tls => sql.refusal(message),
        }
    }
}

//! The URL of a Redis connection: standalone, Sentinel or Cluster.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::scalars::{Secret, scalar};
use crate::model::mistake::Mistake;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, default_port),
        };
        let host = host.trim_matches(['[', ']']);
        let valid = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || ".-_:%".contains(c));
        valid.then(|| Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}:{}", self.host, self.port)
    }
}

#[derive(Clone, PartialEq)]
pub enum Deployment {
    Standalone,
    Sentinel { service: String },
    Cluster,
}

#[derive(Clone, PartialEq)]
pub struct RedisUrl {
    pub deployment: Deployment,
    /// The server; or the Sentinels; or some of the Cluster's nodes. Never empty.
    pub addresses: Vec<Address>,
    pub tls: bool,
    pub database: u8,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

// No error quotes the URL, since it may hold a password.
impl FromStr for RedisUrl {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let malformed = || {
            Mistake::new("this is not a Redis URL").hint(
                "write redis://host:6379/0, rediss://host:6379, \
                             redis-cluster://a:6379,b:6379 or redis-sentinel://a:26379,b:26379/service",
            )
        };
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(malformed)?;
        let (user, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (scheme, kind) = scheme.split_once('-').unwrap_or((scheme, ""));
        let (deployment, port, database) = match (scheme, kind) {
            ("redis" | "rediss", "") => (Deployment::Standalone, 6379, path),
            ("redis" | "rediss", "cluster") => (Deployment::Cluster, 6379, path),
            ("redis" | "rediss", "sentinel") => {
                let (service, database) = path.split_once('/').unwrap_or((path, ""));
                if service.is_empty() {
                    return Err(Mistake::new("the service's name is missing")
                        .hint("write redis-sentinel://a:26379/mymaster"));
                }
                (Deployment::Sentinel { service: service.into() }, 26379, database)
            }
            _ => return Err(malformed()),
        };
        let addresses: Option<Vec<_>> =
            hosts.split(',').map(|host| Address::parse(host.trim(), port)).collect();
        let addresses = addresses.ok_or_else(malformed)?;
        if addresses.len() > 1 && deployment == Deployment::Standalone {
            return Err(Mistake::new("redis:// takes one server")
                .hint("for several, use redis-cluster:// or redis-sentinel://"));
        }
        let database = if database.is_empty() { Ok(0) } else { database.parse() };
        let database = database.map_err(|_| "the URL must end in a database number, or in nothing")?;
        if database != 0 && deployment == Deployment::Cluster {
            return Err("Redis Cluster has only database 0".into());
        }
        let decode =
            |part: &str| (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into());
        // As with redis-cli, credentials without a colon are a password.
        let (username, password) = user.split_once(':').unwrap_or(("", user));
        let (username, password) = (decode(username), decode(password).map(Secret));
        Ok(Self { deployment, addresses, tls: scheme == "rediss", database, username, password })
    }
}

impl RedisUrl {
    pub fn hosts(&self) -> String {
        self.addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, service) = match &self.deployment {
            Deployment::Standalone => ("", String::new()),
            Deployment::Sentinel { service } => ("-sentinel", format!("/{service}")),
            Deployment::Cluster => ("-cluster", String::new()),
        };
        write!(f, "redis{}{kind}://", if self.tls { "s" } else { "" })?;
        if let Some(password) = &self.password {
            write!(f, "{}:{password}@", self.username.as_deref().unwrap_or_default())?;
        }
        write!(f, "{}{service}/{}", self.hosts(), self.database)
    }
}

scalar!(RedisUrl, "a Redis URL", {"type": "string", "examples": [
    "redis://localhost:6379/0", "redis-cluster://a:6379,b:6379", "redis-sentinel://a:26379,b:26379/mymaster"
]});

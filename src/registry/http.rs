//! One request to the registry, with its login, its deadline, and words for each way that it can fail.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider, parse_pem};

use crate::config::spec::SchemaRegistry;
use crate::credentials::{Certificates, current_secret, unusable};
use crate::schema::MAX_SCHEMA_BYTES;
use crate::status::{Limit, Trouble, Wait};

const URL_SETTING: &str = "schema_registry.url";

pub struct Client {
    agent: ureq::Agent,
    spec: SchemaRegistry,
    pub what: Arc<str>,
    pub limit: Limit,
}

#[derive(serde::Deserialize, Default)]
struct ErrorReply {
    error_code: u32,
    #[serde(default)]
    message: String,
}

fn tls_config(spec: &SchemaRegistry) -> Result<TlsConfig, String> {
    let Certificates { authorities, identity } = Certificates::read(&spec.tls.files().unwrap_or_default())?;
    let roots = authorities.map_or(RootCerts::PlatformVerifier, |authorities| {
        authorities.iter().map(|der| Certificate::from_der(der).to_owned()).into()
    });
    let mut config = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots);
    if let Some(identity) = identity {
        let certificate = |item| if let Ok(PemItem::Certificate(one)) = item { Some(one) } else { None };
        let chain: Vec<_> = parse_pem(&identity.chain).filter_map(certificate).collect();
        let key = PrivateKey::from_pem(&identity.key).map_err(unusable)?;
        config = config.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
    }
    Ok(config.build())
}

impl Client {
    pub fn new(spec: &SchemaRegistry) -> Result<Self, String> {
        let config = ureq::Agent::config_builder()
            .tls_config(tls_config(spec)?)
            // The deadline is ours, and must come first. This one only frees the thread.
            .timeout_global(Some(spec.timeout.0 * 2))
            .http_status_as_error(false)
            // A redirect could take the login to another host.
            .max_redirects(0)
            .proxy(None)
            // Requests are rare, and a connection that has been idle may have been dropped without a word.
            .max_idle_connections(0);
        Ok(Self {
            agent: config.build().into(),
            spec: spec.clone(),
            what: format!("schema registry ({})", spec.url).into(),
            limit: Limit::new(spec.timeout.0, "schema_registry.timeout"),
        })
    }

    /// Gives `None` only if the registry itself says that it has no such thing.
    pub async fn get<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        wait: &Wait,
        path: String,
    ) -> Result<Option<T>, Trouble> {
        let client = self.clone();
        let request = tokio::task::spawn_blocking(move || client.get_blocking(&path));
        wait.within(&self.what, self.limit, request)
            .await?
            .map_err(|ended| self.trouble(ended.to_string()))?
    }

    fn get_blocking<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Trouble> {
        let mut request = self.agent.get(format!("{}{path}", self.spec.url));
        request = request.header("Accept", "application/vnd.schemaregistry.v1+json, application/json");
        if let Some(login) = self.authorization() {
            request = request.header("Authorization", login);
        }
        let mut reply = request.call().map_err(|error| self.explain(&error))?;
        // In JSON a schema's text is escaped, which can double it.
        let body = reply.body_mut().with_config().limit(2 * MAX_SCHEMA_BYTES).read_to_vec();
        let (status, body) = (reply.status(), body.map_err(|error| self.explain(&error))?);
        let error: ErrorReply = serde_json::from_slice(&body).unwrap_or_default();
        let not_a_registry = || {
            let message =
                format!("its reply to GET {path} ({status}) is not a registry's; check the URL and its path");
            self.trouble(message).governed_by(URL_SETTING)
        };
        match status.as_u16() {
            200 => serde_json::from_slice(&body).map(Some).map_err(|_| not_a_registry()),
            404 if error.error_code / 100 == 404 => Ok(None),
            401 => Err(self.trouble(self.describe_refused_login()).refusal()),
            403 => Err(self.trouble(format!("{status}: grant this user the right to read {path}")).refusal()),
            408 | 429 | 500.. => Err(self.trouble(format!("{status} {:.200}", error.message).trim_end())),
            _ => Err(not_a_registry()),
        }
    }

    fn authorization(&self) -> Option<String> {
        let spec = &self.spec;
        let Some(user) = &spec.username else {
            let token = current_secret(spec.token.as_ref(), spec.token_file.as_ref())?;
            return Some(format!("Bearer {}", token.trim()));
        };
        let password =
            current_secret(spec.password.as_ref(), spec.password_file.as_ref()).unwrap_or_default();
        Some(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    fn describe_refused_login(&self) -> &'static str {
        match (&self.spec.username, &self.spec.token) {
            (Some(_), _) => {
                "401 Unauthorized: it refuses the login; check schema_registry.username and its password"
            }
            (None, Some(_)) => "401 Unauthorized: it refuses the login; check schema_registry.token",
            (None, None) => {
                "401 Unauthorized: it wants a login; set schema_registry.username and password, or token"
            }
        }
    }

    fn explain(&self, error: &ureq::Error) -> Trouble {
        match error {
            ureq::Error::NativeTls(why) => {
                self.trouble(format!("TLS failed: {why}")).governed_by("schema_registry.tls")
            }
            ureq::Error::Io(why) => self.trouble(why.to_string()).governed_by(URL_SETTING),
            other => self.trouble(other.to_string()).governed_by(URL_SETTING),
        }
    }

    pub fn trouble(&self, message: impl Into<String>) -> Trouble {
        Trouble::new(self.what.clone(), message)
    }
}

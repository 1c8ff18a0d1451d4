//! What every librdkafka client shares: its settings, its log, and the cause of its last failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::sync::watch;

use crate::config::spec::{self, Mechanism};
use crate::status::{Limit, Trouble, Wait};

/// librdkafka repeats a lasting failure about every 30 s.
const CAUSE_HOLDS: Duration = Duration::from_secs(45);

/// The user's `properties` win over `defaults`.
pub fn settings(spec: &spec::Kafka, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", spec.bootstrap())
        .set("client.id", "etl")
        .set("socket.keepalive.enable", "true");
    config
        .set("reconnect.backoff.max.ms", "1000")
        .set("enable.metrics.push", "false")
        .set("allow.auto.create.topics", "false");
    let tls = spec.tls.files();
    let protocol = match (&spec.sasl, &tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    let tls = tls.unwrap_or_default();
    for (key, file) in [
        ("ssl.ca.location", tls.ca_file),
        ("ssl.certificate.location", tls.cert_file),
        ("ssl.key.location", tls.key_file),
    ] {
        if let Some(file) = file {
            config.set(key, file.to_string());
        }
    }
    if let Some(sasl) = &spec.sasl {
        let mechanism = match sasl.mechanism {
            Mechanism::Plain => "PLAIN",
            Mechanism::ScramSha256 => "SCRAM-SHA-256",
            Mechanism::ScramSha512 => "SCRAM-SHA-512",
        };
        config.set("sasl.mechanism", mechanism).set("sasl.username", &sasl.username.0);
        config.set("sasl.password", sasl.password.as_ref().map_or("", |secret| &secret.0));
    }
    let given = spec.properties.iter().map(|(key, value)| (key.as_str(), value.0.as_str()));
    for (key, value) in defaults.iter().copied().chain(given) {
        config.set(key, value);
    }
    config.set_log_level(if spec.properties.contains_key("debug") {
        RDKafkaLogLevel::Debug
    } else {
        RDKafkaLogLevel::Info
    });
    config
}

/// Asks librdkafka whether it takes a property.
pub fn check_property(key: &str, value: &str) -> Result<(), String> {
    ClientConfig::new()
        .set(key, value)
        .create_native_config()
        .map(drop)
        .map_err(|error| format!("librdkafka refuses this: {}", describe(&error)))
}

/// An error's own words, without the property's value that its `Display` would add.
pub fn describe(error: &KafkaError) -> String {
    match (error, error.rdkafka_error_code()) {
        (KafkaError::ClientConfig(_, why, ..), _) => why.clone(),
        (_, Some(code)) => code.to_string(),
        _ => error.to_string(),
    }
}

/// A client's view of its brokers. librdkafka reports symptoms by the dozen: they go to the debug
/// log, and only the cause joins a stall.
pub struct Health {
    pub what: Arc<str>,
    pub limit: Limit,
    cause: Mutex<Option<(Instant, String)>>,
    refusal: watch::Sender<Option<Trouble>>,
}

impl Health {
    pub fn new(spec: &spec::Kafka) -> Arc<Self> {
        let (what, limit) = (spec.label().into(), Limit::new(spec.timeout.0, "kafka.timeout"));
        Arc::new(Self { what, limit, cause: Mutex::default(), refusal: watch::Sender::default() })
    }

    pub fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match level {
            RDKafkaLogLevel::Emerg | RDKafkaLogLevel::Alert | RDKafkaLogLevel::Critical => {
                tracing::warn!(target: "librdkafka", "{facility}: {message}")
            }
            _ => tracing::debug!(target: "librdkafka", "{facility}: {message}"),
        }
    }

    pub fn note(&self, error: &KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        let reason = reason.split(" (after ").next().unwrap_or_default();
        let refused = |what: &str, setting| {
            Some(self.trouble(format!("{what}: {reason}")).governed_by(setting).refusal())
        };
        let refusal = match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown | Code::PartitionEOF) => return,
            Some(Code::Authentication | Code::SaslAuthenticationFailed)
                if !reason.contains("Broker transport failure") && !reason.contains("Timed out") =>
            {
                refused("authentication failed, so check the mechanism, username and password", "kafka.sasl")
            }
            _ if reason.contains("certificate verify failed") || reason.contains("SSL alert") => {
                refused("the TLS handshake failed", "kafka.tls")
            }
            _ => None,
        };
        if refusal.is_some() {
            self.refusal.send_replace(refusal);
        }
        *self.cause.lock() = Some((Instant::now(), reason.into()));
    }

    pub fn trouble(&self, message: impl Into<String>) -> Trouble {
        Trouble::new(self.what.clone(), message)
    }

    /// Adds what librdkafka last said to a trouble that has only a symptom.
    pub fn explain(&self, mut trouble: Trouble) -> Trouble {
        if let Some((_, cause)) = self.cause.lock().as_ref().filter(|(at, _)| at.elapsed() < CAUSE_HOLDS) {
            trouble.message = format!("{}; last error: {cause}", trouble.message);
        }
        trouble
    }

    /// Runs one of librdkafka's blocking calls on a thread that can be left behind. The call is given
    /// a timeout of its own, a little after ours.
    pub async fn blocking<T: Send + 'static>(
        &self,
        wait: &Wait,
        call: impl FnOnce(Duration) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T, Trouble> {
        let timeout = self.limit.time + Duration::from_millis(200);
        let mut refusal = self.refusal.subscribe();
        let answered = tokio::select! {
            biased;
            answered = wait.within(&self.what, self.limit, tokio::task::spawn_blocking(move || call(timeout))) => answered,
            Some(refused) = async { refusal.wait_for(Option::is_some).await.ok()?.clone() } => {
                self.refusal.send_replace(None);
                return Err(refused);
            }
        };
        match answered.map_err(|trouble| self.explain(trouble))? {
            Ok(Ok(value)) => {
                *self.cause.lock() = None;
                Ok(value)
            }
            Ok(Err(error)) => {
                let trouble = self.trouble(describe(&error));
                let denied = [
                    Code::TopicAuthorizationFailed,
                    Code::GroupAuthorizationFailed,
                    Code::ClusterAuthorizationFailed,
                ];
                Err(if error.rdkafka_error_code().is_some_and(|code| denied.contains(&code)) {
                    trouble.refusal()
                } else {
                    self.explain(trouble)
                })
            }
            Err(ended) => Err(self.trouble(ended.to_string())),
        }
    }
}

/// Gives a client's context, which has a field `health`, its log and its errors.
macro_rules! reports_health {
    ($context:ty) => {
        impl rdkafka::ClientContext for $context {
            fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                self.health.log(level, facility, message);
            }

            fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
                self.health.note(&error, reason);
            }
        }
    };
}
pub(super) use reports_health;

/// The context of a client that needs nothing else.
pub struct Plain {
    pub health: Arc<Health>,
}

reports_health!(Plain);

impl rdkafka::consumer::ConsumerContext for Plain {}

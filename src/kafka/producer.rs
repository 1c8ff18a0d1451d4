//! Sends an outbox's records to Kafka, in order, until each is acknowledged or is itself at fault.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, ProducerContext, ThreadedProducer};
use tokio::sync::watch;

use super::client::{self, Health, describe, reports_health};
use super::topics::REKEY_MAX_BYTES;
use crate::config::spec;
use crate::model::effects::Message;
use crate::model::outbox::Tag;
use crate::model::{Name, TaskId};
use crate::status::{Limit, Trouble, Wait};

/// The reports on one round of sending.
#[derive(Default)]
struct Round {
    reported: usize,
    /// The earliest record that failed.
    failed: Option<(usize, Code)>,
}

struct Context {
    health: Arc<Health>,
}

reports_health!(Context);

impl ProducerContext for Context {
    type DeliveryOpaque = Box<(watch::Sender<Round>, usize)>;

    fn delivery(&self, result: &DeliveryResult, report: Self::DeliveryOpaque) {
        let (round, place) = *report;
        round.send_modify(|round| {
            round.reported += 1;
            if let Err((error, _)) = result
                && round.failed.is_none_or(|(earliest, _)| place < earliest)
            {
                round.failed = Some((place, error.rdkafka_error_code().unwrap_or(Code::Fail)));
            }
        });
    }
}

type Client = Arc<ThreadedProducer<Context>>;

pub struct Producer {
    spec: spec::Kafka,
    /// For re-key records, of which none may be missing before a later one.
    is_gapless: bool,
    health: Arc<Health>,
    client: Mutex<Option<Client>>,
}

impl Producer {
    /// Connects when it is first used.
    pub fn new(spec: &spec::Kafka, is_gapless: bool) -> Self {
        Self { spec: spec.clone(), is_gapless, health: Health::new(spec), client: Mutex::default() }
    }

    /// A client that has failed for good is replaced.
    fn client(&self, topic: Name) -> Result<Client, KafkaError> {
        let mut kept = self.client.lock();
        if let Some(failed) = kept.take_if(|client| client.client().fatal_error().is_some()) {
            tokio::task::spawn_blocking(move || drop(failed));
        }
        if let Some(client) = &*kept {
            return Ok(client.clone());
        }
        let defaults = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("queue.buffering.max.kbytes", "262144"),
        ];
        let mut settings = client::settings(&self.spec, &defaults);
        if self.is_gapless {
            // A record that timed out would be a gap. The wait for it has a deadline of its own.
            settings.remove("delivery.timeout.ms").set("message.timeout.ms", "0");
            settings.set("enable.gapless.guarantee", "true").set("message.max.bytes", REKEY_MAX_BYTES);
        }
        let client: Client = Arc::new(settings.create_with_context(Context { health: self.health.clone() })?);
        // The library asks for its producer id when it gets metadata from a broker that it already knew,
        // or else only after half a second.
        let (asking, timeout) = (client.clone(), self.health.limit.time);
        let ask = move |_| asking.client().fetch_metadata(Some(&topic), timeout).map(drop);
        tokio::task::spawn_blocking(move || (0..2).try_for_each(ask));
        Ok(kept.insert(client).clone())
    }

    /// `messages` have their places in the outbox. Gives the places and errors of those that Kafka will
    /// never take. After any other failure, all from that record on are sent again.
    pub async fn send(
        &self,
        wait: &Wait,
        limit: Limit,
        (task, tag): (TaskId, Tag),
        mut messages: &[(usize, &Message)],
    ) -> Vec<(usize, String)> {
        let mut rejected = Vec::new();
        // A broker refuses a whole batch for one record's fault, which only sending singly can place.
        let mut singly = 0;
        while let Some((_, first)) = messages.first() {
            let chosen = if singly > 0 { &messages[..1] } else { messages };
            let (failed, code, is_alone) = match self.round(wait, limit, (task, tag), chosen).await {
                Ok(()) => {
                    messages = &messages[chosen.len()..];
                    singly -= usize::from(singly > 0);
                    continue;
                }
                Err(failure) => failure,
            };
            let topic = messages.get(failed).map_or(first.topic, |(_, message)| message.topic);
            messages = &messages[failed..];
            let is_own_fault = matches!(
                code,
                Code::MessageSizeTooLarge
                    | Code::InvalidMessageSize
                    | Code::MessageBatchTooLarge
                    | Code::InvalidRecord
            );
            if !is_own_fault || self.is_gapless {
                let reason = self.client.lock().as_ref().and_then(|client| client.client().fatal_error());
                let reason = reason.map_or(code.to_string(), |(_, reason)| reason);
                let hint =
                    if reason.contains("too large") { "; raise the topic's max.message.bytes" } else { "" };
                wait.retry(
                    self.health.explain(self.health.trouble(format!("topic {topic}: {reason}{hint}"))),
                )
                .await;
            } else if is_alone {
                rejected
                    .push((messages[0].0, format!("Kafka will not take this record for {topic}: {code}")));
                messages = &messages[1..];
            } else {
                singly = messages.len().min(64);
            }
        }
        rejected
    }

    /// A failure gives the first record that failed, why, and whether no other can have caused it.
    async fn round(
        &self,
        wait: &Wait,
        limit: Limit,
        (task, tag): (TaskId, Tag),
        messages: &[(usize, &Message)],
    ) -> Result<(), (usize, Code, bool)> {
        let client = self.client(messages[0].1.topic).map_err(|error| {
            self.health.note(&error, &describe(&error));
            (0, Code::InvalidArgument, true)
        })?;
        let (reports, mut round) = watch::channel(Round::default());
        let mut refused = None;
        for (at, (place, message)) in messages.iter().enumerate() {
            let mut record =
                BaseRecord::<[u8], [u8], _>::with_opaque_to(&message.topic, Box::new((reports.clone(), at)));
            (record.key, record.payload, record.partition) =
                (message.key.as_deref(), message.value.as_deref(), message.partition);
            if !self.is_gapless {
                let id = format!("{task}/{}/{}/{place}", tag.epoch.0, tag.sequence);
                let pairs = message.headers.iter().chain([(&b"etl-id"[..], id.as_bytes())]);
                let add = |headers: OwnedHeaders, (name, value): (&[u8], &[u8])| {
                    headers.insert(Header { key: &String::from_utf8_lossy(name), value: Some(value) })
                };
                record.headers = Some(pairs.fold(OwnedHeaders::new(), add));
            }
            if let Err((error, _)) = client.send(record) {
                refused = Some((at, error.rdkafka_error_code().unwrap_or(Code::Fail), true));
                break;
            }
        }
        let sent = refused.map_or(messages.len(), |(at, ..)| at);
        // The library is still trying, so a passed deadline is reported, and the wait goes on.
        loop {
            match wait.within(&self.health.what, limit, round.wait_for(|round| round.reported == sent)).await
            {
                Ok(round) => {
                    let failed =
                        round.ok().and_then(|round| round.failed).map(|(at, code)| (at, code, sent == 1));
                    return failed.or(refused).map_or(Ok(()), Err);
                }
                Err(trouble) => {
                    let message = format!("topic {}: {}", messages[0].1.topic, trouble.message);
                    wait.report(self.health.explain(Trouble { message, ..trouble }));
                }
            }
        }
    }
}

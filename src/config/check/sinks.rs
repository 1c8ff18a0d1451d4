//! Checks each sink by itself.

use super::Check;
use super::commands::{self, Word};
use super::formats::OutputKeys;
use crate::config::plan::{CommandTemplate, KafkaSink, Kind, Plan, SinkPlan, Write};
use crate::config::spec::scalars::Either;
use crate::config::spec::{self, Argument, Delivery, Hset, OutputFormat, Setex, Sink, Ttl};
use crate::config::text::suggest;
use crate::config::text::tree::Node;
use crate::model::mistake::Mistake;
use crate::model::path::Path;
use crate::model::template::Template;
use crate::model::value_template::ValueTemplate;

impl Check<'_> {
    pub(super) fn sink(&mut self, sink: &Sink, at: &Node) -> Option<Kind> {
        self.exactly_one(at, &["setex", "hset", "commands", "kafka", "insert", "upsert"])?;
        if sink.insert.is_some() || sink.upsert.is_some() {
            self.refuse_keys(at, &["redis"], "a sink that writes to Redis");
            let checked = match &sink.insert {
                Some(insert) => self.insert(sink.name, insert, at.at("insert")),
                None => self.upsert(sink.name, sink.upsert.as_ref()?, at.at("upsert")),
            };
            return checked.map(|sink| Kind::Sink(SinkPlan::Sql(sink)));
        }
        if let Some(kafka) = &sink.kafka {
            if sink.redis.is_some() {
                self.report.blame(at.at("redis"), "a kafka sink has no use for `redis`");
            }
            return self
                .kafka_sink(kafka, at.at("kafka"))
                .map(|sink| Kind::Sink(SinkPlan::Kafka(sink.into())));
        }
        let write = if let Some(setex) = &sink.setex {
            self.key(&setex.key, at.at("setex").at("key"));
            if !setex.jitter.0.is_zero() && (matches!(setex.ttl, Ttl::Never) || setex.jitter.0.as_secs() == 0)
            {
                self.report
                    .blame(at.at("setex").at("jitter"), "`jitter` needs a TTL, and must be at least 1s");
            }
            Write::Setex(setex.clone())
        } else if let Some(hset) = &sink.hset {
            self.key(&hset.key, at.at("hset").at("key"));
            if hset.fields.as_ref().is_some_and(|fields| fields.is_empty()) {
                self.report.blame(
                    at.at("hset").at("fields"),
                    Mistake::new("`fields` is empty").hint("leave it out to write every field"),
                );
            }
            Write::Hset(hset.clone())
        } else {
            let (list, at) = (sink.commands.as_ref()?, at.at("commands"));
            if list.is_empty() {
                self.report.blame(at, "`commands` is empty");
            }
            let checked =
                list.iter().enumerate().filter_map(|(index, words)| self.command(words, at.nth(index)));
            Write::Commands(checked.collect())
        };
        Some(Kind::Sink(SinkPlan::Redis { connection: self.connection(sink.redis, at)?, write }))
    }

    /// Checks each `only_if_newer`. `places` has where each node was written.
    pub(super) fn guarded_sinks(&mut self, plan: &Plan, places: &[&Node]) {
        for (node, at) in plan.nodes.iter().zip(places) {
            let Some(sink @ SinkPlan::Redis { connection, write }) = node.sink() else { continue };
            let Some(field) = sink.version_field() else { continue };
            let is_plain = plan
                .spec
                .redis
                .named(*connection)
                .is_some_and(|redis| redis.delivery == Delivery::AtLeastOnce);
            let checked = if is_plain {
                Err(Mistake::new(format!(
                    "`only_if_newer` compares in a script, and redis {connection} runs none"
                ))
                .hint("remove its `delivery: at_least_once`"))
            } else {
                check_version_field(field, write)
            };
            if let Err(why) = checked {
                self.report.blame(at.at(sink.kind_name()).at("only_if_newer"), why);
            }
        }
    }

    fn kafka_sink(&mut self, spec: &spec::KafkaSink, at: &Node) -> Option<KafkaSink> {
        if spec.headers.contains_key("etl-id") {
            self.report.blame(at.at("headers"), "the header `etl-id` is written by etl itself");
        }
        if spec.key.is_none() && spec.key_format != OutputFormat::Text {
            self.report.blame(at.at("key_format"), "`key_format` needs `key`");
        }
        let value = OutputKeys {
            prefix: "",
            format: spec.format,
            subject: spec.subject.as_ref(),
            default_subject: format!("{}-value", spec.topic),
            message: spec.message.as_ref(),
            schema: spec.schema.as_ref(),
        };
        let key = OutputKeys {
            prefix: "key_",
            format: spec.key_format,
            subject: spec.key_subject.as_ref(),
            default_subject: format!("{}-key", spec.topic),
            message: spec.key_message.as_ref(),
            schema: spec.key_schema.as_ref(),
        };
        let (value, key) = (self.output(value, at), self.output(key, at));
        Some(KafkaSink { spec: spec.clone(), key: key?, value: value? })
    }

    fn key(&mut self, key: &Template, at: &Node) {
        if key.prefix().starts_with("etl:") {
            self.report.blame(
                at,
                Mistake::new("keys under `etl:` belong to etl itself").hint("choose another prefix"),
            );
        }
    }

    fn command(&mut self, words: &[Argument], at: &Node) -> Option<CommandTemplate> {
        let (name, key, rest) = match words {
            [Either::One(name), Either::One(key), rest @ ..] if name.constant().is_some() => {
                (name, key, rest)
            }
            _ => {
                self.report.blame(
                    at,
                    Mistake::new("a command starts with its name and its key")
                        .hint("write it like [INCR, \"n:{{ id }}\"]"),
                );
                return None;
            }
        };
        self.key(key, at.nth(1));
        let known: Vec<_> = (rest.iter())
            .map(|word| match word {
                Either::One(template) => template.constant().map_or(Word::Rendered, Word::Constant),
                Either::Many(_) => Word::Spread,
            })
            .collect();
        let name =
            commands::check(name.constant()?, &known).map_err(|why| self.report.blame(at, why)).ok()?;
        Some(CommandTemplate { name, key: key.clone(), rest: rest.to_vec() })
    }
}

fn check_version_field(field: &Path, write: &Write) -> Result<(), Mistake> {
    let names = field.names().ok_or("`only_if_newer` names a field, and no item of a list")?;
    let written: Vec<&str> = match write {
        Write::Hset(_) if names.len() > 1 => {
            return Err(Mistake::new("a hash has only top-level fields")
                .hint(format!("write `{field}` to a field of its own under `fields`, and name that")));
        }
        Write::Hset(Hset { fields: Some(fields), .. }) => fields.keys().map(String::as_str).collect(),
        Write::Setex(Setex { value: ValueTemplate::Map(fields), .. }) => {
            fields.iter().map(|(name, _)| &**name).collect()
        }
        _ => return Ok(()),
    };
    if written.contains(&names[0]) {
        return Ok(());
    }
    Err(Mistake::new(format!("`{field}` is not written, so there would be nothing to compare with"))
        .hint(suggest(names[0], written)))
}

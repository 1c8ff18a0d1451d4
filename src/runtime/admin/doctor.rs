//! Checks the live servers against a pipeline. Each check is tried once, and nothing is written.

use crate::config::Plan;
use crate::config::plan::{Kind, Read, Write};
use crate::config::spec::{Delivery, Ttl};
use crate::kafka::{Kafka, Position};
use crate::model::template::Template;
use crate::model::{Name, TaskId};
use crate::redis::{Finding, Redis, Severity};
use crate::runtime::notes;
use crate::runtime::process::{Fatal, Servers, Topics, home_limit};
use crate::status::{CHECKPOINT, Status, Trouble, Wait};

struct Doctor<'a, F> {
    plan: &'a Plan,
    wait: Wait,
    report: F,
}

pub async fn doctor(plan: &Plan, file: &str, report: impl FnMut(Finding)) -> Result<(), Fatal> {
    let status = Status::new(plan.spec.name);
    let servers = Servers::new(plan, &status)?;
    let mut doctor = Doctor { plan, wait: status.wait(CHECKPOINT, None), report };
    let mut is_home_up = false;
    for (index, redis) in servers.redis.iter().enumerate() {
        let checked = doctor.redis(index, redis).await;
        is_home_up |= checked.is_ok() && index == plan.home;
        checked.unwrap_or_else(|trouble| doctor.fail(trouble));
    }
    match doctor.kafka(&servers.kafka).await {
        Ok(topics) if is_home_up => {
            doctor.stored(&servers, &topics, file).await.unwrap_or_else(|trouble| doctor.fail(trouble))
        }
        Ok(_) => {}
        Err(trouble) => doctor.fail(trouble),
    }
    Ok(())
}

impl<F: FnMut(Finding)> Doctor<'_, F> {
    fn say(&mut self, severity: Severity, about: impl Into<std::sync::Arc<str>>, text: impl Into<String>) {
        (self.report)(Finding { severity, about: about.into(), text: text.into() });
    }

    fn fail(&mut self, trouble: Trouble) {
        let remedy = trouble.setting.map_or(String::new(), |setting| format!("; see {setting}"));
        let remedy = if trouble.is_refusal {
            remedy
        } else {
            format!("; check that it is running and can be reached from here{remedy}")
        };
        self.say(Severity::Failure, trouble.waiting_on, format!("{}{remedy}", trouble.message));
    }

    async fn redis(&mut self, index: usize, redis: &Redis) -> Result<(), Trouble> {
        redis.inspect(&self.wait).await?.into_iter().for_each(&mut self.report);
        let (about, needed) = (format!("redis {}", redis.name), needed_commands(self.plan, index));
        match redis.refused_commands(&self.wait, home_limit(self.plan), &needed).await {
            Ok(refused) if refused.is_empty() => {
                self.say(Severity::Fine, about, "this user may run every command that the pipeline needs")
            }
            Ok(refused) => self.say(
                Severity::Failure,
                about,
                format!("this user may not run: {}; grant them with ACL SETUSER", refused.join(", ")),
            ),
            Err(_) if redis.spec.delivery == Delivery::AtLeastOnce && index != self.plan.home => {
                self.say(
                    Severity::Unknown,
                    about,
                    "its permissions are unknown, since it runs no scripts for this user",
                );
            }
            Err(trouble) => self.say(
                Severity::Failure,
                about,
                format!("scripts do not run: {}; grant +script|load and +evalsha", trouble.message),
            ),
        }
        Ok(())
    }

    async fn kafka(&mut self, kafka: &Kafka) -> Result<Topics, Trouble> {
        let (plan, mut topics) = (self.plan, Topics::new());
        let read = plan
            .nodes
            .iter()
            .flat_map(|node| node.topics().into_iter().map(|topic| (topic, node.source().is_none())));
        let written = plan
            .nodes
            .iter()
            .filter_map(|node| if let Kind::Kafka(sink) = &node.kind { Some(sink.topic.0) } else { None });
        let tables = plan.spec.tables.values().filter_map(|table| Some(table.topic?.0));
        for (number, (name, is_rekey)) in
            read.chain(written.chain(tables).map(|topic| (topic, false))).enumerate()
        {
            let found = kafka.topic(&self.wait, name).await;
            let about = format!("topic {name}");
            if number == 0 {
                let brokers = found.clone().and(kafka.broker_count(&self.wait, name).await.or(Ok(0)))?;
                self.say(
                    Severity::Fine,
                    kafka.trouble(String::new()).waiting_on,
                    format!("reachable and logged in, {brokers} in the cluster"),
                );
            }
            match found {
                Ok(Some(topic)) => {
                    self.topic(kafka, name, &topic.leaders).await;
                    topics.insert(name, topic);
                }
                Ok(None) if is_rekey => self.say(
                    Severity::Fine,
                    about,
                    "will be created at the first start, which needs the Create permission",
                ),
                Ok(None) => {
                    self.say(Severity::Failure, about, "does not exist; create it, or correct its name")
                }
                Err(trouble) => self.say(
                    Severity::Failure,
                    about,
                    format!("{}; grant Describe and Read on it", trouble.message),
                ),
            }
        }
        let about = format!("group {}", plan.group());
        let first = TaskId { topic: plan.topics()[0], partition: 0 };
        match (kafka.group_offset(&self.wait, first).await, kafka.member_count(&self.wait).await) {
            (Ok(Some(offset)), Ok(members @ 1..)) if !offset.is_ours => {
                self.say(Severity::Warning, about, format!("another tool is using it, with {members} running; stop that first, or choose another kafka.group"));
            }
            (Ok(Some(offset)), _) if !offset.is_ours => {
                self.say(Severity::Fine, about, "has another tool's offsets, which will be taken over")
            }
            (Ok(_), Err(trouble)) if !trouble.is_refusal => self.say(
                Severity::Unknown,
                about,
                format!("its members cannot be listed: {}", trouble.message),
            ),
            (Ok(_), Ok(members)) => {
                self.say(Severity::Fine, about, format!("is usable, with {members} running"))
            }
            (Err(trouble), _) | (_, Err(trouble)) => self.say(
                Severity::Failure,
                about,
                format!("{}; grant Describe and Read on it", trouble.message),
            ),
        }
        Ok(topics)
    }

    async fn topic(&mut self, kafka: &Kafka, name: Name, leaders: &[i32]) {
        let (about, count) = (format!("topic {name}"), leaders.len());
        let tasks = TaskId::all(name, count).collect();
        match kafka.offsets(&self.wait, tasks, Position::Latest).await {
            Ok(_) => self.say(
                Severity::Fine,
                about,
                format!("exists, and the leaders of its {count} partitions answer"),
            ),
            Err(trouble) => self.say(
                Severity::Failure,
                about,
                format!(
                    "a partition's leader does not answer: {}; check the brokers' advertised.listeners",
                    trouble.message
                ),
            ),
        }
    }

    async fn stored(&mut self, servers: &Servers, topics: &Topics, file: &str) -> Result<(), Trouble> {
        let plan = self.plan;
        let known = servers.home.notes(&self.wait, home_limit(plan)).await?;
        for (id, node) in plan.nodes.iter().enumerate() {
            let (about, was) =
                (format!("stage {}", node.name), known.get(&format!("{}{}", notes::STAGE, node.name)));
            match was.zip(notes::fingerprint(plan, topics, id)) {
                Some((was, is)) if *was != is => self.say(
                    Severity::Failure,
                    about,
                    notes::changed_fingerprint(node.name, was, &is, file).message,
                ),
                Some(_) => self.say(Severity::Fine, about, "its stored state fits it"),
                None => {}
            }
        }
        Ok(())
    }
}

/// A sample of each command that the pipeline sends over one connection: its name and its key.
fn needed_commands(plan: &Plan, connection: usize) -> Vec<Vec<String>> {
    let mut needed = Vec::new();
    let mut need = |names: &[&str], key: String| {
        needed.extend(names.iter().map(|name| vec![name.to_string(), key.clone()]))
    };
    let (own, sample) = (|rest: &str| format!("etl:{}:{rest}", plan.spec.name), Template::sample);
    let redis = &plan.spec.redis.0[connection].1;
    if connection == plan.home {
        need(&["HMGET", "HSET", "HDEL", "HLEN", "HSCAN", "UNLINK"], own("task:topic:0"));
        need(&["HGET", "HGETALL", "HSETNX"], own("pipeline"));
        need(&["XADD", "XLEN", "XRANGE", "XREVRANGE", "XDEL"], own("dead"));
        need(&["TIME"], String::new());
    }
    if redis.min_replicas > 0 {
        need(&["WAIT"], String::new());
    }
    for node in &plan.nodes {
        match &node.kind {
            Kind::Lookup(lookup) if lookup.connection == connection => match lookup.read {
                Read::Get if !redis.is_cluster() => need(&["GET", "MGET", "EXISTS"], sample(&lookup.key)),
                read => need(&[read.command()], sample(&lookup.key)),
            },
            Kind::Redis { connection: used, write } if *used == connection => {
                if redis.delivery == Delivery::ExactlyOnce && (connection != plan.home || redis.is_cluster())
                {
                    need(&["HGET", "HSET"], own("marks"));
                }
                match write {
                    Write::Setex(setex) => need(
                        &[if matches!(setex.ttl, Ttl::Never) { "SET" } else { "SETEX" }],
                        sample(&setex.key),
                    ),
                    Write::Hset(hset) if matches!(hset.ttl, Ttl::Never) => {
                        need(&["HSET", "HDEL"], sample(&hset.key))
                    }
                    Write::Hset(hset) => need(&["HSET", "HDEL", "EXPIRE"], sample(&hset.key)),
                    Write::Commands(commands) => {
                        commands.iter().for_each(|command| need(&[command.name], sample(&command.key)))
                    }
                }
            }
            _ => {}
        }
    }
    needed
}

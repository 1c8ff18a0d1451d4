//! Checks the live servers against a pipeline. Each check is tried once, and nothing is written.

use crate::config::Plan;
use crate::config::spec::Delivery;
use crate::kafka::{Kafka, Position, Writer};
use crate::model::{Name, TaskId};
use crate::redis::{Finding, Home, Redis, Severity};
use crate::runtime::connections::{Connections, needed_commands};
use crate::runtime::fatal::Fatal;
use crate::runtime::limits::home_limit;
use crate::runtime::notes;
use crate::runtime::start::group_conflict;
use crate::runtime::topics::Topics;
use crate::status::{CHECKPOINT, Status, Trouble, Wait};

struct Doctor<'a, F> {
    plan: &'a Plan,
    wait: Wait,
    report: F,
}

pub async fn doctor(plan: &Plan, file: &str, report: impl FnMut(Finding)) -> Result<(), Fatal> {
    let status = Status::new(plan.spec.name);
    let (connections, kafka) = Connections::with_kafka(plan, &status)?;
    let mut doctor = Doctor { plan, wait: status.wait(CHECKPOINT, None), report };
    let mut is_home_up = false;
    for redis in &connections.redis {
        let checked = doctor.redis(redis).await;
        is_home_up |= checked.is_ok() && redis.name == plan.home;
        checked.unwrap_or_else(|trouble| doctor.fail(trouble));
    }
    match doctor.kafka(&kafka, file).await {
        Ok(topics) if is_home_up => doctor
            .stored(&connections.home, &topics, file)
            .await
            .unwrap_or_else(|trouble| doctor.fail(trouble)),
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

    async fn redis(&mut self, redis: &Redis) -> Result<(), Trouble> {
        redis.inspect(&self.wait).await?.into_iter().for_each(&mut self.report);
        let (about, needed) = (format!("redis {}", redis.name), needed_commands(self.plan, redis));
        match redis.refused_commands(&self.wait, home_limit(self.plan), &needed).await {
            Ok(refused) if refused.is_empty() => {
                self.say(Severity::Fine, about, "this user may run every command that the pipeline needs")
            }
            Ok(refused) => self.say(
                Severity::Failure,
                about,
                format!("this user may not run: {}; grant them with ACL SETUSER", refused.join(", ")),
            ),
            Err(_) if redis.spec.delivery == Delivery::AtLeastOnce && redis.name != self.plan.home => {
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

    async fn kafka(&mut self, kafka: &Kafka, file: &str) -> Result<Topics, Trouble> {
        let (plan, mut topics) = (self.plan, Topics::new());
        let read = plan
            .nodes
            .iter()
            .flat_map(|node| node.topics().into_iter().map(|topic| (topic, node.source().is_none())));
        let written = plan.nodes.iter().filter_map(|node| node.sink()?.topic());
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
        let read: Topics =
            topics.clone().into_iter().filter(|(name, _)| plan.topics().contains(name)).collect();
        if let Ok(Some(conflict)) = group_conflict(kafka, &self.wait, plan, &read, file).await {
            self.say(Severity::Failure, about, conflict.message);
            return Ok(topics);
        }
        let first = TaskId { topic: plan.topics()[0], partition: 0 };
        match (kafka.group_offset(&self.wait, first).await, kafka.member_count(&self.wait).await) {
            (Ok(Some(offset)), Ok(members @ 1..)) if offset.writer == Writer::OtherTool => {
                self.say(Severity::Warning, about, format!("another tool is using it, with {members} running; stop that first, or choose another kafka.group"));
            }
            (Ok(Some(offset)), _) if offset.writer == Writer::OtherTool => {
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

    async fn stored(&mut self, home: &Home, topics: &Topics, file: &str) -> Result<(), Trouble> {
        let plan = self.plan;
        let known = home.notes(&self.wait, home_limit(plan)).await?;
        for (id, node) in plan.nodes.iter().enumerate() {
            let (about, stored) =
                (format!("stage {}", node.name), known.get(&notes::fingerprint_field(&node.name)));
            let Some((stored, print)) = stored.zip(notes::fingerprint(plan, topics, id)) else { continue };
            match notes::check_fingerprint(node.name, stored, &print, file) {
                Ok(()) => self.say(Severity::Fine, about, "its stored state fits it"),
                Err(changed) => self.say(Severity::Failure, about, changed.message),
            }
        }
        Ok(())
    }
}

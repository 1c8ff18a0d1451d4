//! Keeps asking Kafka about the topics and the group, which also shows that it is there.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::{CurrentPlan, current};
use crate::kafka::{Kafka, Topic};
use crate::model::Name;
use crate::runtime::fatal::Fatal;
use crate::runtime::notes;
use crate::runtime::start::group_conflict;
use crate::runtime::topics::{Topics, made_anew};
use crate::status::{CHECKPOINT, Status};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// The group's offsets are looked at on every so many rounds.
const GROUP_EVERY: usize = 4;

pub struct TopicMonitor {
    kafka: Arc<Kafka>,
    status: Arc<Status>,
    plan: CurrentPlan,
    file: Arc<str>,
    topics: watch::Sender<Topics>,
}

impl TopicMonitor {
    pub fn new(
        kafka: &Arc<Kafka>,
        status: &Arc<Status>,
        plan: &CurrentPlan,
        file: &Arc<str>,
        topics: Topics,
    ) -> Arc<Self> {
        let topics = watch::Sender::new(topics);
        Arc::new(Self {
            kafka: kafka.clone(),
            status: status.clone(),
            plan: plan.clone(),
            file: file.clone(),
            topics,
        })
    }

    pub fn subscribe(&self) -> watch::Receiver<Topics> {
        self.topics.subscribe()
    }

    pub fn latest(&self) -> Topics {
        self.topics.borrow().clone()
    }

    /// Ends only with a reason to end the process.
    pub async fn run(&self) -> Result<std::convert::Infallible, Fatal> {
        loop {
            for round in 0..GROUP_EVERY {
                tokio::time::sleep(LOOK_EVERY).await;
                if let Some(why) = self.kafka.fatal_error() {
                    return Err(Fatal::person(format!("kafka has put this process out of the group: {why}")));
                }
                for name in self.latest().into_keys() {
                    self.refresh(name).await?;
                }
                if round == 1 {
                    self.check_group().await?;
                }
            }
        }
    }

    /// Two pipelines that start together both pass the check at the start. One failed attempt is left at that.
    async fn check_group(&self) -> Result<(), Fatal> {
        let (wait, plan) = (self.status.wait(CHECKPOINT, None), current(&self.plan));
        match group_conflict(&self.kafka, &wait, &plan, &self.latest(), &self.file).await {
            Ok(Some(conflict)) => Err(conflict),
            Ok(None) | Err(_) => Ok(()),
        }
    }

    /// Asks for a topic until it is there, and takes in what has changed.
    pub async fn refresh(&self, name: Name) -> Result<(), Fatal> {
        let (plan, kafka) = (current(&self.plan), &self.kafka);
        let wait = self.status.wait(plan.nodes[plan.entry(name)?].name, None);
        let find = || async {
            kafka
                .topic(&wait, name)
                .await?
                .ok_or_else(|| kafka.trouble(format!("the topic {name} no longer exists")))
        };
        let found: Topic = wait.persist(find).await;
        let before = self.latest();
        let old = before.get(&name).unwrap_or(&found);
        if found.is_other_than(&old.id) {
            return Err(made_anew(name, &self.file));
        }
        // A broker that is behind may still give the old count.
        if found.leaders.len() < old.leaders.len() || found == *old {
            return Ok(());
        }
        let mut after = before.clone();
        let id = if old.id.is_empty() { found.id.clone() } else { old.id.clone() };
        after.insert(name, Topic { id, ..found });
        for (id, node) in plan.nodes.iter().enumerate() {
            if let Some((was, is)) =
                notes::fingerprint(&plan, &before, id).zip(notes::fingerprint(&plan, &after, id))
            {
                notes::check_fingerprint(node.name, &was.encode(), &is, &self.file)?;
            }
        }
        self.topics.send_replace(after);
        Ok(())
    }
}

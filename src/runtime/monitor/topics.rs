//! Keeps asking Kafka about the topics and the group, which also shows that it is there.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::{CurrentPlan, current};
use crate::kafka::{Kafka, Topic};
use crate::model::Name;
use crate::runtime::fatal::Fatal;
use crate::runtime::notes;
use crate::runtime::options::{Options, Until};
use crate::runtime::start::{group_conflict, matching_topics};
use crate::runtime::topics::{Topics, check_truncates, made_anew, show_unmatched};
use crate::status::{CHECKPOINT, Status, Trouble, Wait};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// The group's offsets are looked at on every so many rounds.
const GROUP_EVERY: usize = 4;

pub struct TopicMonitor {
    kafka: Arc<Kafka>,
    status: Arc<Status>,
    plan: CurrentPlan,
    file: Arc<str>,
    /// A run with an end keeps to the topics that it began with.
    follows_patterns: bool,
    topics: watch::Sender<Topics>,
}

impl TopicMonitor {
    pub fn new(
        kafka: &Arc<Kafka>,
        status: &Arc<Status>,
        plan: &CurrentPlan,
        options: &Options,
        topics: Topics,
    ) -> Arc<Self> {
        let topics = watch::Sender::new(topics);
        Arc::new(Self {
            kafka: kafka.clone(),
            status: status.clone(),
            plan: plan.clone(),
            file: Arc::from(&*options.file),
            follows_patterns: options.until == Until::Stopped,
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
                if self.follows_patterns {
                    self.add_new_matches().await?;
                }
                if round == 1 {
                    self.check_group().await?;
                }
            }
        }
    }

    async fn add_new_matches(&self) -> Result<(), Fatal> {
        let (plan, known) = (current(&self.plan), self.latest());
        let Some(source) = plan.nodes.iter().find(|node| node.pattern().is_some()) else { return Ok(()) };
        let wait = self.status.wait(source.name, None);
        let found = wait.persist(|| matching_topics(&self.kafka, &wait, &plan, &known)).await;
        if found.is_empty() {
            return Ok(());
        }
        found
            .keys()
            .for_each(|topic| tracing::info!("the new topic {topic} matches a pattern, and will be read"));
        let mut after = self.latest();
        after.extend(found);
        self.publish(after)
    }

    /// Lets go of a pattern's topic that has been deleted. Tells whether it did.
    async fn forget_if_deleted(&self, name: Name, wait: &Wait) -> Result<bool, Trouble> {
        // A second question, so that one broker which is behind does not decide.
        if !self.follows_patterns || !self.kafka.topic_names(wait, |found| *found == *name).await?.is_empty()
        {
            return Ok(false);
        }
        if self.topics.send_if_modified(|topics| topics.remove(&name).is_some()) {
            tracing::info!("the topic {name} has been deleted, and is no longer read");
            show_unmatched(&self.status, &current(&self.plan), &self.latest());
        }
        Ok(true)
    }

    fn publish(&self, topics: Topics) -> Result<(), Fatal> {
        let plan = current(&self.plan);
        check_truncates(&plan, &topics)?;
        show_unmatched(&self.status, &plan, &topics);
        self.topics.send_replace(topics);
        Ok(())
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
        let entry = &plan.nodes[plan.entry(name)?];
        let wait = self.status.wait(entry.name, None);
        let find = || async {
            match kafka.topic(&wait, name).await? {
                None if entry.pattern().is_some() && self.forget_if_deleted(name, &wait).await? => Ok(None),
                None => Err(kafka.trouble(format!("the topic {name} no longer exists"))),
                found => Ok(found),
            }
        };
        let Some(found) = wait.persist(find).await else { return Ok(()) };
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
        self.publish(after)
    }
}

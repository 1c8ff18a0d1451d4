//! Moves a stopped pipeline, or clears one stage's state.

use super::Admin;
use crate::config::spec::Start;
use crate::kafka::Position;
use crate::model::checkpoint::{Changes, Progress, Rest, stage_prefix};
use crate::model::commands::Commands;
use crate::model::outbox::Epoch;
use crate::model::wire::Unreadable;
use crate::model::{NextOffset, TaskId};
use crate::redis::{Claim, Commit, Header, Verdict};
use crate::runtime::notes;
use crate::runtime::process::{Fatal, Topics, tasks_of};
use crate::runtime::start::unless_refused;
use crate::status::Wait;

pub enum Reset {
    To(Start),
    Stage(String),
}

fn started_meanwhile(task: TaskId) -> Fatal {
    Fatal::person(format!("a process has taken {task} during the reset; stop it, and reset again"))
}

impl Admin<'_> {
    /// Refuses a reset that would be undone by a running process, or would lose an outbox.
    pub async fn check_reset(&self, may_drop_outboxes: bool) -> Result<Topics, Fatal> {
        let topics = self.steps().find_topics(&self.servers.kafka).await?;
        if let members @ 1.. = self.member_count().await? {
            return Err(Fatal::person(format!(
                "the group {} still has {members} running; stop every process first. One that was killed leaves after its session.timeout.ms",
                self.plan.group()
            )));
        }
        for task in topics.keys().flat_map(|topic| tasks_of(&topics, *topic)) {
            if self.header(task).await?.is_some_and(|header| !header.outbox.is_empty()) && !may_drop_outboxes
            {
                return Err(Fatal::person(format!(
                    "{task} has an outbox that may not have been delivered. Run the pipeline, and stop it with SIGTERM; or drop those writes with --force"
                )));
            }
        }
        Ok(topics)
    }

    /// A damaged checkpoint counts as none: a reset is its remedy.
    async fn header(&self, task: TaskId) -> Result<Option<Header>, Fatal> {
        match self
            .step("reading checkpoints", async |wait| {
                Ok(self.servers.home.header(wait, self.limit, task).await)
            })
            .await?
        {
            Err(newer @ Unreadable::Newer(_)) => {
                Err(Fatal::person(format!("the checkpoint of {task} is refused and left as it is: {newer}")))
            }
            header => Ok(header.ok().flatten()),
        }
    }

    /// Gives what was done, for the operator.
    pub async fn reset(&self, topics: &Topics, reset: &Reset) -> Result<String, Fatal> {
        let (home, mut positions) = (&self.servers.home, Vec::new());
        let mut cleared = 0;
        for node in &self.plan.nodes {
            for task in node.topics().into_iter().flat_map(|topic| tasks_of(topics, topic)) {
                // What a re-key topic still holds was made from the input that is being left behind.
                let to = match reset {
                    Reset::To(start) if node.source().is_some() => Position::from(*start),
                    _ => Position::Latest,
                };
                let header = self.header(task).await?;
                let reset = async |wait: &Wait| {
                    let start = unless_refused(wait, || self.servers.kafka.offset(wait, task, to)).await?;
                    match (reset, header) {
                        (Reset::To(_), _) => {
                            let claimed = home
                                .claim(
                                    wait,
                                    self.limit,
                                    task,
                                    Claim::Replace(start),
                                    &topics[&task.topic].id,
                                    Epoch::default(),
                                )
                                .await;
                            positions.push((task, start));
                            claimed.map(drop).map_err(|why| Fatal::person(format!("{task}: {why}")))
                        }
                        (Reset::Stage(stage), Some(header)) => {
                            let position = if *node.name == **stage && node.source().is_none() {
                                start
                            } else {
                                header.position
                            };
                            cleared += self.clear_stage(wait, task, stage, &header, position).await?;
                            Ok(())
                        }
                        (Reset::Stage(_), None) => Ok(()),
                    }
                };
                self.step(&format!("resetting {task}"), reset).await?;
            }
        }
        let count = positions.len();
        let finish = async |wait: &Wait| {
            let is_outdated = |field: &&String| match reset {
                Reset::To(_) => *field != "v",
                Reset::Stage(stage) => field.strip_prefix(notes::STAGE) == Some(stage),
            };
            for field in wait.persist(|| home.notes(wait, self.limit)).await.keys().filter(is_outdated) {
                home.note(wait, self.limit, field, None).await;
            }
            if positions.is_empty() {
                Ok(())
            } else {
                unless_refused(wait, || self.servers.kafka.commit(wait, positions.clone())).await
            }
        };
        self.step("finishing the reset", finish).await?;
        Ok(match reset {
            Reset::To(start) => format!("moved {count} partitions to {start}, and cleared all state"),
            Reset::Stage(stage) => format!("cleared {cleared} state entries of stage {stage}"),
        })
    }

    /// Deletes through ordinary commits, a page at a time, so that Redis stays responsive.
    async fn clear_stage(
        &self,
        wait: &Wait,
        task: TaskId,
        stage: &str,
        header: &Header,
        position: NextOffset,
    ) -> Result<usize, Fatal> {
        let (home, prefix) = (&self.servers.home, stage_prefix(stage));
        let claimed = home
            .claim(
                wait,
                self.limit,
                task,
                Claim::Existing { has_outbox: false },
                &header.topic_id,
                Epoch::default(),
            )
            .await;
        let claimed = claimed.map_err(|why| {
            Fatal::person(format!("the checkpoint of {task} is refused: {why}; reset with --to"))
        })?;
        let mut tag = claimed
            .filter(|claimed| claimed.before == header.tag)
            .ok_or_else(|| started_meanwhile(task))?
            .tag;
        let (mut cursor, mut cleared) = (Some("0".into()), 0);
        while let Some(at) = cursor {
            let (page, next) = home.scan(wait, self.limit, task, at).await;
            let mut changes = Changes::default();
            page.pairs()
                .filter(|(field, _)| field.bytes().starts_with(&prefix))
                .for_each(|(field, _)| changes.delete(&[field.bytes()]));
            cleared += changes.count();
            (tag, cursor) = (tag.next(), next);
            let (progress, commands) =
                (Progress { position, rest: Rest::Busy, changes }, &Commands::default());
            let commit = Commit {
                task,
                tag,
                progress,
                outbox: Vec::new(),
                commands,
                dead: &[],
                replayed: &[],
                max_dead: 0,
                skipping: &[],
            };
            if !matches!(home.commit(wait, self.limit, commit).await, Verdict::Confirmed(_)) {
                return Err(started_meanwhile(task));
            }
            wait.progressed();
        }
        Ok(cleared)
    }
}

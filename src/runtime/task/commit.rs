//! The order of a commit: the script in the home Redis, then its outbox to everywhere else.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use crate::config::Plan;
use crate::config::plan::Node;
use crate::config::spec::{Delivery, OnError};
use crate::engine::{Batch, Engine};
use crate::model::commands::{Author, Commands};
use crate::model::dead_letter::{DeadLetter, Failed};
use crate::model::effects::Message;
use crate::model::outbox::{Outbox, Tag};
use crate::model::{Name, TaskId};
use crate::redis::{Commit, Home, Redis, Rejections, Verdict};
use crate::runtime::process::{home_limit, limit_of};
use crate::status::{CHECKPOINT, Limit, Status, Wait};

/// Sends records, each with its place in the outbox, to Kafka.
pub type Produce<'a> = dyn for<'c> Fn(&'c Wait, Limit, (TaskId, Tag), &'c [(usize, &'c Message)]) -> BoxFuture<'c, Rejections>
    + Send
    + Sync
    + 'a;

/// Where one task's commits go.
pub struct Targets<'a> {
    pub task: TaskId,
    pub plan: &'a Plan,
    pub status: &'a Arc<Status>,
    pub home: &'a Home,
    pub redis: &'a [Arc<Redis>],
}

/// What became of a commit's outputs.
#[derive(Default)]
pub struct Fates {
    /// Each with whether the commit script has already written it to the stream.
    pub rejected: Vec<(DeadLetter, bool)>,
    pub had_outbox: bool,
    /// Old failures, failing again, say nothing about the records now arriving.
    is_replay: bool,
    /// For each sink: how many records at the end of its writes were rejected, and whether that was all.
    runs: Vec<(Name, usize, bool)>,
}

impl Fates {
    /// `authors` are those of one batch's writes, in order.
    fn count_runs(&mut self, authors: impl Iterator<Item = Author>, rejections: &Rejections) {
        let mut rejected = rejections.iter().map(|(place, _)| *place).peekable();
        let mut writes = authors
            .enumerate()
            .map(|(place, author)| (author, rejected.next_if_eq(&place).is_some()))
            .peekable();
        while let Some((author, mut failed)) = writes.next() {
            while let Some((_, also)) =
                writes.next_if(|(next, _)| next.order == author.order && next.origin == author.origin)
            {
                failed |= also;
            }
            let at = self.runs.iter().position(|(sink, ..)| *sink == author.sink).unwrap_or_else(|| {
                self.runs.push((author.sink, 0, true));
                self.runs.len() - 1
            });
            let (_, trailing, all) = &mut self.runs[at];
            (*trailing, *all) = if failed { (*trailing + 1, *all) } else { (0, false) };
        }
    }

    fn of_commands(&mut self, task: TaskId, commands: &Commands, rejections: &Rejections, buried: bool) {
        self.count_runs(commands.iter().map(|command| command.author()), rejections);
        if !rejections.is_empty() {
            let commands: Vec<_> = commands.iter().collect();
            for (place, error) in rejections.iter().filter(|(place, _)| *place < commands.len()) {
                let letter = Failed::command(&commands[*place..]).into_letter(
                    commands[*place].author().sink,
                    task,
                    error.clone(),
                );
                self.rejected.push((letter, buried));
            }
        }
    }

    pub fn tell(self, engine: &mut Engine, plan: &Plan) {
        self.rejected.into_iter().for_each(|(letter, buried)| engine.rejected(letter, buried));
        for (sink, trailing, all) in self.runs.into_iter().filter(|_| !self.is_replay) {
            plan.find(&sink).into_iter().for_each(|sink| engine.rejected_in_a_row(sink, trailing, all));
        }
    }
}

/// A commit that Redis has confirmed, and whose outbox is yet to be delivered.
pub struct Committed {
    pub outbox: Outbox,
    pub fates: Fates,
}

impl Targets<'_> {
    /// The stage that a request is named for, and its limit: of the sinks that it serves, the first
    /// with the shortest timeout.
    fn serving(&self, authors: impl Iterator<Item = Author>) -> (Name, Limit) {
        let mut names: Vec<Name> = Vec::new();
        for author in authors {
            if !names.contains(&author.sink) {
                names.push(author.sink);
            }
        }
        let sinks = self.plan.nodes.iter().filter(|node| node.is_sink() && names.contains(&node.name));
        let shortest: Option<&Node> = sinks.min_by_key(|node| node.timeout);
        (
            shortest.map(|node| node.name).or(names.first().copied()).unwrap_or(CHECKPOINT),
            shortest.map_or_else(|| home_limit(self.plan), limit_of),
        )
    }

    fn wait(&self, authors: impl Iterator<Item = Author>) -> (Wait, Limit) {
        let (stage, limit) = self.serving(authors);
        (self.status.wait(stage, Some(self.task)), limit)
    }

    pub async fn store(&self, tag: Tag, Batch { effects, progress }: Batch) -> Result<Committed, Verdict> {
        let plan = self.plan;
        let mut outbox = Outbox { tag, messages: effects.messages, ..Outbox::default() };
        let (mut own, mut dead, mut replayed) = (
            Commands::default(),
            effects.dead.into_iter().map(|(_, letter)| letter).collect(),
            effects.replayed,
        );
        let spec = &self.home.redis.spec;
        for (index, commands) in
            effects.redis.into_iter().enumerate().filter(|(_, commands)| !commands.is_empty())
        {
            if index == plan.home && !spec.is_cluster() && spec.delivery == Delivery::ExactlyOnce {
                own = commands;
            } else {
                outbox.redis.push((self.redis[index].name, commands));
            }
        }
        if spec.is_cluster() {
            (outbox.dead, outbox.replayed) = (std::mem::take(&mut dead), std::mem::take(&mut replayed));
        }
        let first_dead = dead.first().map(|letter: &DeadLetter| Author {
            sink: letter.stage,
            origin: letter.origin,
            order: 0,
        });
        let elsewhere =
            outbox.redis.iter().flat_map(|(_, commands)| commands.iter()).map(|command| command.author());
        let elsewhere = elsewhere.chain(outbox.messages.iter().map(|message| message.author)).next();
        let (wait, limit) = if own.is_empty() {
            self.wait(elsewhere.or(first_dead).into_iter())
        } else {
            self.wait(own.iter().map(|command| command.author()))
        };
        let skipping: Vec<_> =
            plan.nodes.iter().filter(|node| node.on_error == OnError::Skip).map(|node| node.name).collect();
        let max_dead = plan.spec.dead_letters.max_entries.0;
        let commit = Commit {
            task: self.task,
            tag,
            progress,
            outbox: outbox.encode(),
            commands: &own,
            dead: &dead,
            replayed: &replayed,
            max_dead,
            skipping: &skipping,
        };
        let rejections = match self.home.commit(&wait, limit, commit).await {
            Verdict::Confirmed(rejections) => rejections,
            refused => return Err(refused),
        };
        let mut fates =
            Fates { is_replay: !replayed.is_empty() || !outbox.replayed.is_empty(), ..Fates::default() };
        fates.of_commands(self.task, &own, &rejections, true);
        Ok(Committed { outbox, fates })
    }

    /// Safe to repeat, also by another owner: every part carries the commit's own tag.
    pub async fn deliver(&self, Committed { outbox, mut fates }: Committed, produce: &Produce<'_>) -> Fates {
        if outbox.is_empty() {
            return fates;
        }
        fates.had_outbox = true;
        let (task, outbox) = (self.task, &outbox);
        let to_redis = outbox.redis.iter().map(|(name, commands)| async move {
            let Some(redis) = self.redis.iter().find(|redis| redis.name == *name) else {
                return Rejections::new();
            };
            let (wait, limit) = self.wait(commands.iter().map(|command| command.author()));
            redis.deliver(&wait, limit, (self.home.pipeline, task, outbox.tag), commands).await
        });
        let to_kafka = [true, false].map(|is_rekey| async move {
            let messages: Vec<_> = outbox
                .messages
                .iter()
                .enumerate()
                .filter(|(_, message)| message.partition.is_some() == is_rekey)
                .collect();
            if messages.is_empty() {
                return Rejections::new();
            }
            let (wait, limit) = self.wait(messages.iter().map(|(_, message)| message.author));
            produce(&wait, limit, (task, outbox.tag), &messages).await
        });
        let to_stream = async {
            if !outbox.dead.is_empty() || !outbox.replayed.is_empty() {
                let wait = self
                    .status
                    .wait(outbox.dead.first().map_or(CHECKPOINT, |letter| letter.stage), Some(task));
                self.home
                    .deliver_dead_letters(
                        &wait,
                        home_limit(self.plan),
                        task,
                        outbox,
                        self.plan.spec.dead_letters.max_entries.0,
                    )
                    .await;
            }
        };
        let (by_redis, by_kafka, ()) =
            tokio::join!(join_all(to_redis).boxed(), join_all(to_kafka).boxed(), to_stream);
        for ((_, commands), rejections) in outbox.redis.iter().zip(&by_redis) {
            fates.of_commands(task, commands, rejections, false);
        }
        let by_kafka: Rejections = by_kafka.concat();
        fates.count_runs(outbox.messages.iter().map(|message| message.author), &by_kafka);
        for (place, error) in &by_kafka {
            let message = &outbox.messages[*place];
            fates.rejected.push((
                Failed::message(message).into_letter(message.author.sink, task, error.clone()),
                false,
            ));
        }
        fates
    }
}

//! The order of a commit: the script in the home Redis, then its outbox to everywhere else.

use futures_util::future::join_all;

use super::connections::{Connections, Produce, best_effort_server};
use super::limits::{home_limit, limit_of};
use crate::config::Plan;
use crate::config::spec::OnError;
use crate::model::checkpoint::Mismatch;
use crate::model::commands::{Author, Commands};
use crate::model::outbox::Outbox;
use crate::model::writes::{Letters, Part, Writes};
use crate::redis;
use crate::status::{CHECKPOINT, Limit, Wait, Waits};
use crate::task::{Commit, Delivery};

/// Makes one task's commits.
pub struct Committer<'a, P> {
    pub plan: &'a Plan,
    pub waits: &'a Waits,
    pub connections: &'a Connections<P>,
}

/// A commit that Redis has confirmed, and whose outbox is yet to be delivered.
pub struct Stored {
    pub outbox: Outbox,
    pub delivery: Delivery,
}

impl From<Outbox> for Stored {
    fn from(outbox: Outbox) -> Self {
        Self { outbox, delivery: Delivery::default() }
    }
}

impl<P: Produce> Committer<'_, P> {
    pub async fn commit(&self, commit: Commit) -> Result<Delivery, Mismatch> {
        Ok(self.deliver(self.store(commit).await?).await)
    }

    /// A request is named for the first of the sinks that it serves with the shortest timeout, and has that limit.
    fn wait_for(&self, authors: impl Iterator<Item = Author>) -> (Wait, Limit) {
        let mut names = Vec::new();
        for author in authors {
            if !names.contains(&author.sink) {
                names.push(author.sink);
            }
        }
        let sinks = self.plan.nodes.iter().filter(|node| node.is_sink() && names.contains(&node.name));
        match sinks.min_by_key(|node| node.timeout) {
            Some(sink) => (self.waits.begin(sink.name), limit_of(sink)),
            None => (self.waits.begin(names.first().copied().unwrap_or(CHECKPOINT)), home_limit(self.plan)),
        }
    }

    pub async fn store(&self, Commit { tag, batch, may_overfill }: Commit) -> Result<Stored, Mismatch> {
        let (task, home, effects) = (self.waits.task, &self.connections.home, batch.effects);
        let (direct, parts): (Vec<_>, Vec<_>) =
            (effects.parts.into_iter().filter(|part| part.writes.count() > 0))
                .partition(|part| self.connections.applied_by_commit(part).is_some());
        let mut letters = Letters {
            added: effects.dead.into_iter().map(|(_, letter)| letter).collect(),
            replayed: effects.replayed,
        };
        let mut delivery = Delivery::default();
        delivery.is_replay = !letters.replayed.is_empty();

        let first_letter = letters.added.first().map(|letter| Author {
            sink: letter.stage,
            origin: letter.origin,
            order: 0,
        });
        let (wait, limit) = match direct.first() {
            Some(part) => self.wait_for(part.writes.authors()),
            None => self.wait_for(
                (parts.iter().filter(|part| best_effort_server(self.plan, part).is_none()))
                    .find_map(|part| part.writes.authors().next())
                    .or(first_letter)
                    .into_iter(),
            ),
        };
        let max_letters = Some(self.plan.spec.dead_letters.max_entries.0).filter(|_| !may_overfill);
        let mut outbox = Outbox { tag, parts };
        if home.redis.spec.is_cluster() && !letters.is_empty() {
            if let Some(max) = max_letters {
                home.wait_for_room(&wait, limit, letters.added.len(), max).await;
            }
            outbox.parts.push(Part {
                target: home.redis.name,
                writes: Writes::Letters(std::mem::take(&mut letters)),
            });
        }

        let skipping: Vec<_> = self
            .plan
            .nodes
            .iter()
            .filter(|node| node.on_error == OnError::Skip)
            .map(|node| node.name)
            .collect();
        let no_commands = Commands::default();
        let commit = redis::Commit {
            task,
            tag,
            progress: batch.progress,
            outbox: outbox.encode(),
            commands: direct
                .first()
                .and_then(|part| self.connections.applied_by_commit(part))
                .unwrap_or(&no_commands),
            letters: &letters,
            max_letters,
            skipping: &skipping,
        };
        let rejections = home.commit(&wait, limit, commit).await?;
        if let Some(part) = direct.first() {
            delivery.add(task, &part.writes, rejections, true);
        }
        Ok(Stored { outbox, delivery })
    }

    /// Safe to repeat, also by another owner: every part carries the commit's own tag.
    pub async fn deliver(&self, Stored { outbox, mut delivery }: Stored) -> Delivery {
        let from = (self.waits.task, outbox.tag);
        let deliver = |part| async move {
            let part: &Part = part;
            let (wait, limit) = self.wait_for(part.writes.authors());
            self.connections.deliver(self.plan, &wait, limit, from, part).await
        };
        let answers = join_all(outbox.parts.iter().map(deliver).collect::<Vec<_>>()).await;
        delivery.had_outbox = !outbox.is_empty();
        for (part, delivered) in outbox.parts.iter().zip(answers) {
            delivery.is_outdated |= delivered.is_outdated;
            if delivered.is_dropped {
                delivery.add_dropped(&part.writes);
            // These carry no sink's writes, and cannot be rejected.
            } else if !matches!(part.writes, Writes::Letters(_) | Writes::Rekey(_)) {
                delivery.add(from.0, &part.writes, delivered.rejections, false);
            }
        }
        delivery
    }
}

//! What the engine asks of the world: the outputs of a batch, as values.

use super::commands::Author;
use super::dead_letter::DeadLetter;
use super::writes::Part;
use super::{Name, Origin};

#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// One for each target that the task can write to.
    pub parts: Vec<Part>,
    /// Each with its place among the batch's effects.
    pub dead: Vec<(u32, DeadLetter)>,
    /// The stream entries of the dead letters that this batch replayed.
    pub replayed: Vec<String>,
    dead_bytes: usize,
    order: u32,
}

impl Effects {
    /// Gives the place of the part that has this one's target and kind, and adds it if there is none.
    pub fn place_of(&mut self, part: Part) -> usize {
        let is_same = |known: &Part| known.target == part.target && known.writes.kind() == part.writes.kind();
        self.parts.iter().position(is_same).unwrap_or_else(|| {
            self.parts.push(part);
            self.parts.len() - 1
        })
    }

    /// Takes the batch, leaving an empty one.
    pub fn take(&mut self) -> Self {
        let parts = self
            .parts
            .iter_mut()
            .map(|part| Part { target: part.target, writes: part.writes.take() })
            .collect();
        let (dead, replayed) = (std::mem::take(&mut self.dead), std::mem::take(&mut self.replayed));
        Self {
            parts,
            dead,
            replayed,
            dead_bytes: std::mem::take(&mut self.dead_bytes),
            order: std::mem::take(&mut self.order),
        }
    }

    pub fn author(&mut self, sink: Name, origin: Origin) -> Author {
        self.order += 1;
        Author { sink, origin, order: self.order }
    }

    pub fn add_dead_letter(&mut self, letter: DeadLetter) {
        self.order += 1;
        self.dead_bytes += letter.payload.len();
        self.dead.push((self.order, letter));
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.parts.iter().map(|part| part.writes.count()).sum::<usize>()
            + self.dead.len()
            + self.replayed.len()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.parts.iter().map(|part| part.writes.size()).sum::<usize>() + self.dead_bytes
    }
}

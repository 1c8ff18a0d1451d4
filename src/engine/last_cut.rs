//! What the last commit stored about the input, to tell whether another would store anything new.

use super::input::Input;
use crate::model::NextOffset;
use crate::model::checkpoint::{CLOCK_FIELD, Changes, Rest};

#[derive(Default)]
pub struct LastCut {
    position: NextOffset,
    rest: Rest,
    clock: Vec<u8>,
}

impl LastCut {
    pub fn new(input: &Input, rest: Rest) -> Self {
        Self { position: input.position(), rest, clock: input.encode_clock() }
    }

    pub fn position(&self) -> NextOffset {
        self.position
    }

    pub fn differs_in_rest_or_clock(&self, input: &Input, rest: Rest) -> bool {
        rest != self.rest || input.encode_clock() != self.clock
    }

    /// Notes a new cut, and adds the input's clock to `changes` if it has changed.
    pub fn advance(&mut self, input: &Input, rest: Rest, changes: &mut Changes) {
        let next = Self::new(input, rest);
        if next.clock != self.clock {
            changes.put(&[CLOCK_FIELD], |out| out.extend(&next.clock));
        }
        *self = next;
    }
}

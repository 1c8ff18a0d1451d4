//! The checkpoint deadline: from a commit's falling due to its being confirmed.

use std::time::Duration;

pub struct Deadline {
    limit: Duration,
    /// When the batch that is being built fell due, and when the one in flight did.
    building: Option<Duration>,
    in_flight: Option<Duration>,
    /// The deadlines missed in a row, and when the last one was.
    missed: Option<(u32, Duration)>,
}

pub struct Miss {
    /// When the commit fell due.
    pub due: Duration,
    pub in_a_row: u32,
}

impl Deadline {
    pub fn new(limit: Duration) -> Self {
        Self { limit, building: None, in_flight: None, missed: None }
    }

    /// What fell due may come to nothing, as when the commit in flight drops the outbox.
    pub fn set_due(&mut self, is_due: bool, now: Duration) {
        self.building = is_due.then(|| self.building.unwrap_or(now));
    }

    pub fn due(&self) -> Option<Duration> {
        self.building
    }

    pub fn sent(&mut self, now: Duration) {
        self.in_flight = Some(self.building.take().unwrap_or(now));
    }

    /// Gives when the confirmed commit fell due. A batch that waited behind a late one is not late itself.
    pub fn confirmed(&mut self, now: Duration) -> Duration {
        self.building = self.building.map(|_| now);
        self.missed = None;
        self.in_flight.take().unwrap_or(now)
    }

    pub fn next_miss(&self) -> Option<Duration> {
        let due = self.in_flight.or(self.building)?;
        Some(self.missed.map_or(due, |(_, last)| last.max(due)) + self.limit)
    }

    pub fn check(&mut self, now: Duration) -> Option<Miss> {
        if self.next_miss()? > now {
            return None;
        }
        let in_a_row = self.missed.map_or(1, |(count, _)| count + 1);
        self.missed = Some((in_a_row, now));
        Some(Miss { due: self.in_flight.or(self.building)?, in_a_row })
    }
}

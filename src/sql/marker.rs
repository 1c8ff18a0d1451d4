//! The row of `etl_markers` that tells a repeat from a new delivery. There is one for each task and connection.

use serde::{Deserialize, Serialize};

use crate::model::outbox::{EPOCHS_KEPT, Tag};
use crate::model::writes::Rejections;

pub const MARKERS: &str = "etl_markers";

/// Each takes the parameters that its comment names, as text.
pub struct MarkerStatements {
    pub create: &'static str,
    /// Pipeline, sender. It does nothing if the row is there.
    pub add: &'static str,
    /// Pipeline, sender. It gives the marks and the next offset.
    pub lock: &'static str,
    /// Marks, next offset, pipeline, sender.
    pub update: &'static str,
    /// Pipeline.
    pub remove: &'static str,
}

/// The last commit that was delivered in one epoch.
#[derive(Debug, Serialize, Deserialize)]
struct Mark {
    epoch: u64,
    sequence: u64,
    rejected: Rejections,
}

/// The newest epoch is first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Marks(Vec<Mark>);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    New,
    /// With the rows that were rejected then, unless a later commit has stored their dead letters.
    Repeat(Rejections),
    Outdated,
}

impl Marks {
    pub fn judge(&self, tag: Tag) -> Verdict {
        match self.0.iter().find(|mark| mark.epoch == tag.epoch.0) {
            Some(mark) if mark.sequence > tag.sequence => Verdict::Repeat(Rejections::new()),
            Some(mark) if mark.sequence == tag.sequence => Verdict::Repeat(mark.rejected.clone()),
            None if self.newer_epochs(tag) >= EPOCHS_KEPT => Verdict::Outdated,
            _ => Verdict::New,
        }
    }

    fn newer_epochs(&self, tag: Tag) -> usize {
        self.0.iter().filter(|mark| mark.epoch > tag.epoch.0).count()
    }

    pub fn note(&mut self, tag: Tag, rejected: Rejections) {
        self.0.retain(|mark| mark.epoch != tag.epoch.0);
        self.0.insert(self.newer_epochs(tag), Mark { epoch: tag.epoch.0, sequence: tag.sequence, rejected });
        self.0.truncate(EPOCHS_KEPT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::outbox::Epoch;

    fn tag(epoch: u64, sequence: u64) -> Tag {
        Tag { epoch: Epoch(epoch), sequence }
    }

    #[test]
    fn a_repeat_gives_the_same_rejections_until_a_later_commit_is_delivered() {
        let (mut marks, rejected) = (Marks::default(), vec![(3, "too long".to_string())]);
        marks.note(tag(5, 1), rejected.clone());
        assert_eq!(marks.judge(tag(5, 1)), Verdict::Repeat(rejected));
        assert_eq!(marks.judge(tag(5, 2)), Verdict::New);
        marks.note(tag(5, 2), Rejections::new());
        assert_eq!(marks.judge(tag(5, 1)), Verdict::Repeat(Rejections::new()));
    }

    #[test]
    fn an_earlier_epoch_has_news_until_it_is_older_than_all_that_are_kept() {
        let mut marks = Marks::default();
        [10, 30, 20, 40].into_iter().for_each(|epoch| marks.note(tag(epoch, 1), Rejections::new()));
        assert_eq!(marks.judge(tag(10, 2)), Verdict::New);
        assert_eq!(marks.judge(tag(15, 1)), Verdict::New);
        marks.note(tag(50, 1), Rejections::new());
        assert_eq!(marks.judge(tag(10, 1)), Verdict::Outdated);
        assert_eq!(marks.judge(tag(20, 1)), Verdict::Repeat(Rejections::new()));
    }
}

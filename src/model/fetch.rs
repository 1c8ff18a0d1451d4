//! What reading a partition gives.

use super::NextOffset;
use super::record::Fetched;

pub enum Event<'a> {
    Record(Fetched<'a>),
    /// There is nothing before this offset that has not been given.
    End(NextOffset),
    /// The next offset is not in the log, and fetching has stopped.
    OutOfRange,
    /// The batch that starts at this offset cannot be read. What follows it comes next.
    Damaged {
        offset: i64,
        why: String,
    },
    /// Fetching failed, and is being tried again.
    Trouble(String),
}

/// The records of one partition that have been fetched.
pub trait Records {
    /// Never blocks.
    fn next(&mut self) -> Option<Event<'_>>;

    /// Has [`Self::next`] give the record that it has just given, at `offset`, again.
    fn put_back(&mut self, offset: i64);
}

/// A partition that has not been opened has nothing to give.
impl<R: Records> Records for Option<R> {
    #[inline]
    fn next(&mut self) -> Option<Event<'_>> {
        self.as_mut()?.next()
    }

    fn put_back(&mut self, offset: i64) {
        if let Some(records) = self {
            records.put_back(offset);
        }
    }
}

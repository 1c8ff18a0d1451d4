//! How the rest of the process reaches a task.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::model::outbox::Tag;
use crate::model::{NextOffset, TaskId, WallTime};
use crate::status::{Status, Waits, wall_now};
use crate::task::{Input, Now};

/// The tasks that the group has given this process. The supervisor keeps the list.
pub type Assigned = watch::Receiver<BTreeMap<TaskId, Arc<TaskHandle>>>;

/// The moment from which tasks count their uptime.
pub static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Now {
    Now { wall: wall_now(), uptime: STARTED.elapsed() }
}

pub struct TaskHandle {
    pub task: TaskId,
    /// Anything may have happened: records, a new end, a reload.
    pub wake: Arc<Notify>,
    pub finishing: CancellationToken,
    /// Stops the task wherever it is. What it had not committed is read again by the next owner.
    pub abandon: CancellationToken,
    pub ended: CancellationToken,
    pub waits: Arc<Waits>,
    news: Mutex<News>,
    progress: Mutex<Progress>,
}

/// The latest that the monitors have learned for the task. It outlasts a restore.
#[derive(Clone, Copy, Default)]
struct News {
    end: Option<(NextOffset, WallTime)>,
    checked: Option<(Tag, Now)>,
}

/// What the task's driver lets others know.
#[derive(Clone, Copy)]
pub struct Progress {
    /// `None` until the task is first restored.
    pub committed: Option<NextOffset>,
    /// The task's last commit, while it has nothing to add to it.
    pub resting_at: Option<Tag>,
    /// When its restore last got further.
    pub restoring_at: Instant,
}

impl TaskHandle {
    pub fn new(task: TaskId, status: &Arc<Status>) -> Arc<Self> {
        let token = CancellationToken::new;
        Arc::new(Self {
            task,
            wake: Arc::default(),
            finishing: token(),
            abandon: token(),
            ended: token(),
            waits: Waits::new(status, task),
            news: Mutex::default(),
            progress: Progress { committed: None, resting_at: None, restoring_at: Instant::now() }.into(),
        })
    }

    /// Asks the task to commit what it has, and end.
    pub fn finish(&self) {
        self.finishing.cancel();
        self.wake.notify_one();
    }

    /// An end that has not moved is news only to a task that may be going idle.
    pub fn tell_end(&self, end: NextOffset, asked: WallTime, is_always_news: bool) {
        let old = self.news.lock().end.replace((end, asked));
        if is_always_news || old.is_none_or(|(old, _)| old != end) {
            self.wake.notify_one();
        }
    }

    pub fn tell_checked(&self, tag: Tag, asked: Now) {
        self.news.lock().checked = Some((tag, asked));
    }

    /// Each of these may be given to the task any number of times.
    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        let News { end, checked } = *self.news.lock();
        let end = end.map(|(end, asked)| Input::End { end, asked });
        let checked = checked.map(|(tag, asked)| Input::Checked(tag, asked.uptime));
        [end, checked, self.finishing.is_cancelled().then_some(Input::Finish)].into_iter().flatten()
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    pub fn set_progress(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
    }
}

pub fn wake_all(tasks: &Assigned) {
    tasks.borrow().values().for_each(|handle| handle.wake.notify_one());
}

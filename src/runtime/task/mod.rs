//! One task: restored from Redis, run until something ends that, and restored again.

pub mod commit;
mod compute;
mod deadline;
mod flight;
mod opening;
mod publish;
mod replay;
pub mod restore;
mod session;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use publish::DeadLetterLog;

use super::Until;
use super::process::{Fatal, Process};
use super::worker::Local;
use crate::model::outbox::{Epoch, Tag};
use crate::model::{NextOffset, TaskId, WallTime};
use crate::status::{CHECKPOINT, Trouble, Wait};

/// How the rest of the process reaches a task.
pub struct Control {
    pub task: TaskId,
    /// Anything may have happened: records, a new end, a reload.
    pub wake: Arc<Notify>,
    finishing: CancellationToken,
    /// Stops the task wherever it is. What it had not committed is read again by the next owner.
    pub abandon: CancellationToken,
    pub ended: CancellationToken,
    /// The partition's end, and when the broker was asked for it.
    end: Mutex<Option<(NextOffset, WallTime)>>,
    /// The task's last commit, while it has nothing to add to it.
    pub resting_at: Mutex<Option<Tag>>,
    /// A commit that was found in place on the task's behalf, and when Redis was asked.
    pub vouched: Mutex<Option<(Tag, Instant)>>,
}

impl Control {
    pub fn new(task: TaskId) -> Self {
        let token = CancellationToken::new;
        Self {
            task,
            wake: Arc::default(),
            finishing: token(),
            abandon: token(),
            ended: token(),
            end: Mutex::default(),
            resting_at: Mutex::default(),
            vouched: Mutex::default(),
        }
    }

    /// Asks the task to commit what it has, and end.
    pub fn finish(&self) {
        self.finishing.cancel();
        self.wake.notify_one();
    }

    /// An end that has not moved is news only to a task that may be going idle.
    pub fn observe_end(&self, end: NextOffset, asked: WallTime, is_always_news: bool) {
        let old = self.end.lock().replace((end, asked));
        if is_always_news || old.is_none_or(|(old, _)| old != end) {
            self.wake.notify_one();
        }
    }
}

/// Why a session ended.
pub enum Ending {
    /// It was asked to, or there is a new plan. All is committed and delivered.
    Finished,
    Fenced,
    RolledBack,
    /// The checkpoint is gone.
    Missing,
    /// The next offset is not in the log.
    OutOfRange,
    /// The commit waits for room in the dead-letter stream, which only the replay behind it can make.
    InTheWay,
    /// Too many deadlines were missed. The stall stays until the task is restored.
    Failed(Wait),
    /// `on_error: exit`, at this offset. The records before it are read again, and committed first.
    Halted(NextOffset, Fatal),
    Fatal(Fatal),
}

/// What a task carries from one session to the next.
#[derive(Default)]
pub struct Memory {
    pub epoch: Epoch,
    pub position: Option<NextOffset>,
    pub halt: Option<(NextOffset, Fatal)>,
}

pub async fn run(process: Arc<Process>, local: Rc<Local>, control: Arc<Control>) {
    let _ended = control.ended.clone().drop_guard();
    if let Some(Err(fatal)) = control.abandon.run_until_cancelled(sessions(&process, &local, &control)).await
    {
        process.alarm.raise(fatal);
    }
}

async fn sessions(process: &Arc<Process>, local: &Local, control: &Arc<Control>) -> Result<(), Fatal> {
    let task = control.task;
    let (mut memory, mut stall, mut fenced) = (Memory::default(), None, 0);
    while let Some(session) = control
        .finishing
        .run_until_cancelled(session::Session::open(process, local, control, &mut memory))
        .await
    {
        drop(stall.take());
        match session?.run(&mut memory).await {
            Ending::Finished => fenced = 0,
            Ending::Fenced => {
                fenced += 1;
                stall = control
                    .finishing
                    .run_until_cancelled(outwait_other_claim(process, task, &memory, fenced))
                    .await;
            }
            Ending::RolledBack | Ending::Missing
                if control.finishing.is_cancelled() && process.until != Until::Stopped =>
            {
                return Err(Fatal::person(format!(
                    "redis lost the last commits of {task} as the run was ending; run it again"
                )));
            }
            Ending::RolledBack => tracing::warn!(
                "redis has lost commits of {task}, as in a failover; restoring from what it has, and reading those records again"
            ),
            Ending::Missing | Ending::OutOfRange | Ending::InTheWay => {}
            Ending::Failed(wait) => {
                process.servers.redis.iter().for_each(|redis| redis.drop_idle_connections());
                stall = Some(wait);
            }
            Ending::Halted(offset, fatal) => memory.halt = Some((offset, fatal)),
            Ending::Fatal(fatal) => return Err(fatal),
        }
    }
    memory.halt.map_or(Ok(()), |(_, fatal)| Err(fatal))
}

/// Either this process was paused and has been replaced, and the group is about to say so; or the other
/// claim was such a zombie's. Only a current member can commit an offset, which tells the two apart.
async fn outwait_other_claim(process: &Arc<Process>, task: TaskId, memory: &Memory, times: u32) -> Wait {
    let wait = process.status.wait(CHECKPOINT, Some(task));
    let message = "another process has claimed it, though the group gives it to this one; claiming it again. If this \
                   repeats, two pipelines share one name";
    wait.report(Trouble::new(format!("the checkpoint of {task}"), message));
    let positions = vec![(task, memory.position.unwrap_or_default())];
    let confirm = |process: Arc<Process>| async move {
        loop {
            tokio::time::sleep(Duration::from_millis(750) * (1 << times.min(4))).await;
            if process
                .servers
                .kafka
                .commit(&process.status.wait(CHECKPOINT, None), positions.clone())
                .await
                .is_ok()
            {
                return;
            }
        }
    };
    process.spawn(confirm).await;
    wait
}

//! The threads that run tasks. Each has its own Lua VMs, which its tasks share in turn.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use tokio::sync::{mpsc, oneshot};

use super::process::{Fatal, Process};
use super::task::{self, Control};
use crate::config::Plan;
use crate::engine::Setup;
use crate::model::table::Tables;
use crate::script::{self, Pulse, StartError};

/// It is read after every stage of every record, which the system's clock is too slow for.
fn stopwatch() -> u64 {
    static CLOCK: LazyLock<(quanta::Clock, u64)> = LazyLock::new(|| {
        let clock = quanta::Clock::new();
        (clock.clone(), clock.raw())
    });
    let (clock, start) = &*CLOCK;
    clock.delta_as_nanos(*start, clock.raw())
}

/// What a worker's tasks see of it.
pub struct Local {
    /// What a task takes up when it next restores.
    pub setup: RefCell<Option<Rc<Setup>>>,
    pub pulse: Arc<Pulse>,
}

impl Local {
    pub fn is_current(&self, setup: &Rc<Setup>) -> bool {
        self.setup.borrow().as_ref().is_some_and(|current| Rc::ptr_eq(current, setup))
    }
}

enum Order {
    /// Makes a plan's VMs, and keeps them aside.
    Prepare(Arc<Plan>, Tables, oneshot::Sender<Result<(), StartError>>),
    Activate(oneshot::Sender<()>),
    Run(Arc<Control>),
}

pub struct Worker {
    /// Bounded by the group: there is one order for each partition, and two for each reload.
    orders: mpsc::UnboundedSender<Order>,
    pub pulse: Arc<Pulse>,
}

impl Worker {
    pub fn spawn(number: usize, process: Arc<Process>) -> Result<Self, Fatal> {
        let failed = |error| Fatal::person(format!("cannot start a worker: {error}"));
        let ((orders, received), pulse) = (mpsc::unbounded_channel(), Arc::<Pulse>::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(failed)?;
        let own_pulse = pulse.clone();
        let work =
            move || tokio::task::LocalSet::new().block_on(&runtime, serve(process, own_pulse, received));
        std::thread::Builder::new()
            .name(format!("worker-{number}"))
            .stack_size(script::STACK)
            .spawn(work)
            .map_err(failed)?;
        Ok(Self { orders, pulse })
    }

    pub fn prepare(&self, plan: &Arc<Plan>, tables: &Tables) -> oneshot::Receiver<Result<(), StartError>> {
        let (done, prepared) = oneshot::channel();
        let _ = self.orders.send(Order::Prepare(plan.clone(), tables.clone(), done));
        prepared
    }

    /// Puts the plan that was last prepared in force.
    pub fn activate(&self) -> oneshot::Receiver<()> {
        let (done, activated) = oneshot::channel();
        let _ = self.orders.send(Order::Activate(done));
        activated
    }

    pub fn run(&self, control: Arc<Control>) {
        let _ = self.orders.send(Order::Run(control));
    }
}

async fn serve(process: Arc<Process>, pulse: Arc<Pulse>, mut orders: mpsc::UnboundedReceiver<Order>) {
    let local = Rc::new(Local { setup: RefCell::default(), pulse });
    let mut prepared = None;
    while let Some(order) = orders.recv().await {
        match order {
            Order::Prepare(plan, tables, done) => {
                let scripts = script::start(&plan, &tables, &local.pulse);
                let _ =
                    done.send(scripts.map(|scripts| prepared = Some(Setup::new(plan, scripts, stopwatch))));
            }
            Order::Activate(done) => {
                local.setup.replace(prepared.take());
                let _ = done.send(());
            }
            Order::Run(control) => {
                drop(tokio::task::spawn_local(task::run(process.clone(), local.clone(), control)))
            }
        }
    }
    // No more orders come once the process is stopping, but the tasks still have their last commits to make.
    std::future::pending().await
}

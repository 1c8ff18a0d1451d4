//! The threads that run tasks. Each has its own Lua VMs, which its tasks share in turn.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use tokio::sync::{mpsc, oneshot, watch};

use super::driver::{self, Local, Services};
use super::fatal::{Alarm, Fatal};
use super::handle::TaskHandle;
use crate::config::Plan;
use crate::engine::{Setup, Subjects};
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

/// Whoever has more orders for a worker waits. Only a stuck script makes that long, and the watchdog has that.
const QUEUED_ORDERS: usize = 64;

enum Order {
    /// Makes a plan's VMs, and keeps them aside.
    Prepare(Arc<Plan>, Tables, Subjects, oneshot::Sender<Result<(), StartError>>),
    Activate(oneshot::Sender<()>),
    Run(Arc<TaskHandle>),
}

pub struct Worker {
    orders: mpsc::Sender<Order>,
    pub pulse: Arc<Pulse>,
}

impl Worker {
    pub fn spawn(number: usize, services: Arc<Services>, alarm: Alarm) -> Result<Self, Fatal> {
        let failed = |error| Fatal::person(format!("cannot start a worker: {error}"));
        let ((orders, received), pulse) = (mpsc::channel(QUEUED_ORDERS), Arc::<Pulse>::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(failed)?;
        let own_pulse = pulse.clone();
        let work = move || {
            tokio::task::LocalSet::new().block_on(&runtime, serve(services, alarm, own_pulse, received))
        };
        std::thread::Builder::new()
            .name(format!("worker-{number}"))
            .stack_size(script::STACK)
            .spawn(work)
            .map_err(failed)?;
        Ok(Self { orders, pulse })
    }

    /// A worker ends only by a panic, and that ends the process, so this then never returns.
    async fn ask<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> T {
        let (done, answer) = oneshot::channel();
        let _ = self.orders.send(order(done)).await;
        match answer.await {
            Ok(answer) => answer,
            Err(_) => std::future::pending().await,
        }
    }

    pub async fn prepare(
        &self,
        plan: &Arc<Plan>,
        tables: &Tables,
        subjects: &Subjects,
    ) -> Result<(), StartError> {
        self.ask(|done| Order::Prepare(plan.clone(), tables.clone(), subjects.clone(), done)).await
    }

    /// Puts the plan that was last prepared in force.
    pub async fn activate(&self) {
        self.ask(Order::Activate).await
    }

    pub async fn run(&self, handle: Arc<TaskHandle>) {
        let _ = self.orders.send(Order::Run(handle)).await;
    }
}

async fn run_task(services: Arc<Services>, alarm: Alarm, local: Local, handle: Arc<TaskHandle>) {
    let _ended = handle.ended.clone().drop_guard();
    if let Some(Err(fatal)) = handle.abandon.run_until_cancelled(driver::run(&services, local, &handle)).await
    {
        alarm.raise(fatal);
    }
}

async fn serve(services: Arc<Services>, alarm: Alarm, pulse: Arc<Pulse>, mut orders: mpsc::Receiver<Order>) {
    let (mut prepared, mut active) = (None, None::<watch::Sender<Rc<Setup>>>);
    while let Some(order) = orders.recv().await {
        match order {
            Order::Prepare(plan, tables, subjects, done) => {
                let scripts = script::start(&plan, &tables, &pulse);
                let _ = done.send(
                    scripts.map(|scripts| prepared = Some(Setup::new(plan, scripts, subjects, stopwatch))),
                );
            }
            Order::Activate(done) => {
                match (prepared.take(), &active) {
                    (Some(setup), Some(active)) => drop(active.send_replace(setup)),
                    (Some(setup), None) => active = Some(watch::Sender::new(setup)),
                    (None, _) => {}
                }
                let _ = done.send(());
            }
            Order::Run(handle) => match &active {
                Some(active) => {
                    let local = Local { setup: active.subscribe(), pulse: pulse.clone() };
                    tokio::task::spawn_local(run_task(services.clone(), alarm.clone(), local, handle));
                }
                None => alarm.raise(Fatal::person("a worker has no plan")),
            },
        }
    }
    // No more orders come once the process is stopping, but the tasks still have their last commits to make.
    std::future::pending().await
}

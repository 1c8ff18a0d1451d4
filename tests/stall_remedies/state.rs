//! Keyed stages that have no room for their state, or hear no watermark.

use super::job::*;
use crate::stalls::tally::Tally;
use crate::support::*;

on_both_homes!(
    max_state_is_raised_and_state_ttl_keeps_the_state_from_growing_again,
    a_process_is_added_to_share_the_state,
    a_stalled_sender_is_mended,
    a_sender_without_an_owner_is_taken_over,
);

/// Keeps 10 kB for each record that is marked as heavy.
const HOARD: &str = r#"
    runtime: {max_state: 1MiB}
    stages:
      - name: hoard
        key_by: "{{ n }}"
        repartition: false
        time: processing
        lua:
          source: |
            function process(event, ctx)
              if event.heavy then ctx.state.kept = ("x"):rep(10000) end
              return event
            end
"#;

/// Takes on about 1.5 MB of state, half of it in each task.
fn overfill(kind: HomeKind) -> (Job, Etl) {
    let job = Job::new(kind, HOARD);
    let etl = job.flowing();
    job.tally.send_with(150, |_| json!({"heavy": true}));
    job.stalls(&etl, "room for state", "state is over max_state");
    (job, etl)
}

fn max_state_is_raised_and_state_ttl_keeps_the_state_from_growing_again(kind: HomeKind) {
    let (job, etl) = overfill(kind);

    job.edit("max_state: 1MiB", "max_state: 2MiB");
    reload(&etl);
    job.goes_on(&etl);

    job.edit("time: processing", "time: processing\n    state_ttl: 1s");
    reload(&etl);
    etl.wait_eq("the keys", 0, || entry(&etl, "stages", "name", "hoard")["keys"].take());
    job.tally.send_with(150, |_| json!({"heavy": true}));
    job.finish(etl);
}

fn a_process_is_added_to_share_the_state(kind: HomeKind) {
    let (job, first) = overfill(kind);

    let second = job.pipeline.start();
    job.goes_on(&first);
    job.goes_on(&second);
    assert_eq!((first.tasks().len(), second.tasks().len()), (1, 1));

    // Neither could hold it all, so they stop together.
    second.signal(Signal::Term);
    job.tally.finish(first, &job.store());
    second.finish().success();
}

/// Each partition has one key, so the re-key keeps its order. Only senders use `${PROFILES_URL}`.
const REKEYED: &str = r#"
    checkpoint: {deadline: 3s}
    redis:
      main: {url: "${REDIS_URL}", pool: {acquire_timeout: 250ms}}
      profiles: {url: "${PROFILES_URL}", pool: {acquire_timeout: 250ms}}
    stages:
      - {name: profile, timeout: 1s, lookup: {redis: profiles, get: profile, into: profile}}
      - name: gather
        timeout: 500ms
        key_by: "{{ @partition }}"
        lua: {source: "function process(e) return e end"}
"#;

/// One sender, and one task that it sends to.
fn rekeyed(kind: HomeKind, profiles: &Redis) -> Job {
    Job::of(Tally::new(1), kind.start_with(&FORGIVING), REKEYED)
        .env("PROFILES_URL", &profiles.url())
        .set("sinks.tally.redis=main")
        .set("sinks.tally.timeout=1s")
}

fn a_stalled_sender_is_mended(kind: HomeKind) {
    let profiles = Redis::start();
    let job = rekeyed(kind, &profiles);
    let etl = job.flowing();

    profiles.freeze();
    job.stalls(&etl, &format!("the task {}", job.tally.task(0)), "it has sent no watermark");
    etl.wait_for_stall(&[&job.tally.task(0), "redis profiles"]);

    profiles.thaw();
    job.finish(etl);
}

fn a_sender_without_an_owner_is_taken_over(kind: HomeKind) {
    let profiles = Redis::start();
    let job = rekeyed(kind, &profiles).env("SESSION_TIMEOUT_MS", "8000");
    let mut processes = [job.flowing(), job.flowing()];
    eventually("each process to have one task", PATIENCE, || {
        processes.iter().all(|etl| etl.tasks().len() == 1)
    });
    processes.sort_by_key(|etl| etl.tasks() == [job.tally.task(0)]);
    let [receiver, sender] = processes;
    job.goes_on(&receiver);

    sender.kill();
    job.tally.send(10);
    receiver.wait_for_log(&[&format!("stalled: the task {}", job.tally.task(0)), "it has sent no watermark"]);

    job.finish(receiver);
}

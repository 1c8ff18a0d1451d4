//! A task that takes over its checkpoint is neither silent for ever, nor too quick to call it lost.

use super::tally::Tally;
use crate::support::*;

const PASS: &str = "function process(event) return event end\n";

#[test]
fn a_task_that_a_running_process_never_gets_to_restore_is_a_stall() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let yaml = r#"
        runtime: {workers: 1, startup_timeout: 2m}
        checkpoint: {deadline: 4s}
        stages: [{name: clean, lua: {file: clean.lua}}]
    "#;
    let pipeline = tally.pipeline(&redis.url(), yaml).file("clean.lua", PASS).short_session();
    let pipeline = pipeline.set("sinks.tally.timeout=2s").set("redis.main.pool.acquire_timeout=1s");
    let (staying, leaving) = (pipeline.running(), pipeline.running());
    staying.wait_eq("the tasks of each", (1, 1), || (staying.tasks().len(), leaving.tasks().len()));
    tally.pass(10, &staying, &redis);
    let moving = leaving.tasks().remove(0);

    // The only worker is taken by a reload, so the task that comes to it next cannot begin.
    pipeline.write("clean.lua", format!("{PASS}function init() print('spinning') while true do end end"));
    staying.signal(Signal::Hangup);
    staying.wait_for_log(&["spinning"]);
    leaving.stop();

    let stall = staying.wait_for_stall(&[&moving, "its checkpoint to restore"]);
    assert_eq!(stall["waiting_on"], "its worker");
    assert_eq!(staying.get("/ready").0, 503);
    staying.wait_for_log(&["stalled:", "its worker"]);

    staying.kill();
    pipeline.write("clean.lua", PASS);
    tally.send(10);
    tally.finish(pipeline.running(), &redis);
}

#[test]
fn a_checkpoint_that_appears_just_after_the_first_look_is_not_taken_for_lost() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let pipeline = tally.pipeline(&proxy.url(), "checkpoint: {on_loss: exit}");
    tally.send(10);
    pipeline.run_to_end();
    tally.send(10);
    let key = pipeline.checkpoint_key(&tally.topic, 0);
    redis.run(&["RENAME", &key, "aside"]);
    let mut monitor = redis.connect().unwrap();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();

    // The delay gives the test time to act between the first look and what `etl` makes of it.
    proxy.set(Fault::Delay(millis(700)));
    let etl = pipeline.start();
    let commands = std::iter::repeat_with(|| monitor.recv_response().expect("a command"));
    let mut commands = commands.map(|command| redis::from_redis_value::<String>(command).unwrap());
    commands.find(|command| command.contains(&key));
    redis.run(&["RENAME", "aside", &key]);
    proxy.set(Fault::None);

    tally.finish(etl, &redis).never_mentions("no checkpoint");
}

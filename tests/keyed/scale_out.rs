//! One process, then three, then two, with `kill -9` in between, against an independent computation.

use std::collections::BTreeMap;

use super::{MINUTE, T0, job};
use crate::support::*;

const PARTITIONS: i32 = 6;
const PHASES: usize = 6;

struct Event {
    user: u32,
    ts: i64,
    partition: i32,
}

/// Each user's results, in order.
type Results = BTreeMap<String, Vec<String>>;

/// Twenty minutes of events. Users are spread over all partitions, and times are shuffled by less than
/// `out_of_order`, so none is late.
fn events(seed: u64) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(seed);
    let event = |n: i64| Event {
        user: random.u32(..100),
        ts: T0 + n * 200 + random.i64(0..4000),
        partition: random.i32(0..PARTITIONS),
    };
    (0..6000).map(event).collect()
}

fn send(topic: &Topic, events: &[Event]) {
    let record = |event: &Event| Record::json(json!({"user": event.user, "ts": event.ts}));
    topic.send_all(events.iter().map(|event| record(event).partition(event.partition)));
}

/// The list `results`, whose items are a user, a space and a result.
fn results(redis: &Redis) -> Results {
    let mut results = Results::new();
    for item in redis.list("results") {
        let (user, result) = item.split_once(' ').expect("a user and a result");
        results.entry(user.to_owned()).or_default().push(result.to_owned());
    }
    results
}

/// Waits until each process has tasks, and together they have those of the source and the re-key topic.
fn wait_until_shared(processes: &[&Etl]) {
    processes[0].wait_until("the tasks to be shared", || {
        let shares: Vec<usize> = processes.iter().map(|etl| etl.tasks().len()).collect();
        !shares.contains(&0) && shares.iter().sum::<usize>() == 2 * PARTITIONS as usize
    });
}

/// Runs the events through a changing group, and compares the results with `expected`.
fn scale_and_crash(pipeline: Pipeline, events: &[Event], expected: &Results) -> Redis {
    let (topic, redis) = (Kafka::shared().topic(PARTITIONS), Redis::start());
    let pipeline = pipeline.between(&topic, &redis).short_session();
    let count = || redis.query::<usize>(&["LLEN", "results"]);
    let mut phases = events.chunks(events.len().div_ceil(PHASES));
    // Returns at the first new result, so that what follows meets work in flight.
    let mut begin_phase = |etl: &Etl| {
        let before = count();
        send(&topic, phases.next().expect("a phase"));
        etl.wait_until("more results", || count() > before);
    };

    let alone = pipeline.running();
    begin_phase(&alone);
    begin_phase(&alone);
    alone.kill();

    let [first, second, third] = [(); 3].map(|()| pipeline.start());
    wait_until_shared(&[&first, &second, &third]);
    begin_phase(&first);
    begin_phase(&first);
    third.kill();

    wait_until_shared(&[&first, &second]);
    begin_phase(&first);
    second.kill();
    let second = pipeline.start();
    wait_until_shared(&[&first, &second]);
    begin_phase(&first);

    // A stranger's event an hour on takes every watermark past all that came before.
    let closing = (0..PARTITIONS).map(|partition| Event { user: 999, ts: T0 + 80 * MINUTE, partition });
    send(&topic, &closing.collect::<Vec<_>>());
    let total: usize = expected.values().map(Vec::len).sum();
    first.wait_until("all the results", || count() >= total);
    first.stop();
    second.stop();

    let found = results(&redis);
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (user, expected) in expected {
        assert_eq!(&found[user], expected, "the results of user {user}");
    }
    assert_eq!(redis.dead_letters(&pipeline.name), []);
    redis
}

#[test]
fn a_re_keyed_window_count_is_the_same_through_scaling_and_kills() {
    let pipeline = job(r#"
        stages:
          - name: per_minute
            key_by: "{{ user }}"
            window: {tumbling: 1m, aggregate: {events: count, earliest: min(ts)}}
        sinks:
          - {name: results, commands: [[RPUSH, results, "{{ key }} {{ start }} {{ events }} {{ earliest }}"]]}
          - {name: late, from: per_minute.late, commands: [[INCR, late]]}
    "#);
    let mut events = events(1);
    let mut windows = BTreeMap::<(u32, i64), Vec<i64>>::new();
    for event in &events {
        windows.entry((event.user, event.ts - event.ts % MINUTE)).or_default().push(event.ts);
    }
    let mut expected = Results::new();
    for ((user, start), times) in windows {
        let result = format!("{start} {} {}", times.len(), times.iter().min().unwrap());
        expected.entry(user.to_string()).or_default().push(result);
    }
    // Each of these follows an event five minutes newer in its own partition, and so is late.
    for index in (1..=10).rev().map(|n| n * 550) {
        let Event { user, ts, partition } = events[index];
        events.insert(index + 1, Event { user, ts: ts - 5 * MINUTE, partition });
    }

    let redis = scale_and_crash(pipeline, &events, &expected);

    assert_eq!(redis.number("late"), 10);
}

/// Reports each visit: a run of a user's events with gaps under 20 s. It keeps the times sorted and its
/// timer on the end of the first visit, so the order in which partitions deliver makes no difference.
const VISITS: &str = r#"
    local GAP = 20000

    local function length_of_first_visit(times)
      local length = 1
      while times[length + 1] and times[length + 1] - times[length] < GAP do
        length = length + 1
      end
      return length
    end

    local function keep(ctx, times)
      if #times == 0 then
        ctx.state = nil
      else
        ctx.state.times = times
        ctx:set_timer("over", times[length_of_first_visit(times)] + GAP)
      end
    end

    function process(_, ctx)
      local times = ctx.state.times or {}
      table.insert(times, ctx.time)
      table.sort(times)
      keep(ctx, times)
    end

    function on_timer(_, ctx)
      local times = ctx.state.times
      local length = length_of_first_visit(times)
      keep(ctx, table.move(times, length + 1, #times, 1, {}))
      return {user = ctx.key, first = times[1], events = length, over = ctx.time}
    end
"#;

#[test]
fn a_timer_job_is_the_same_through_scaling_and_kills() {
    let pipeline = job(r#"
        stages:
          - {name: visits, key_by: "{{ user }}", lua: {file: visits.lua}}
        sinks:
          - {name: results, commands: [[RPUSH, results, "{{ user }} {{ first }} {{ events }} {{ over }}"]]}
    "#);
    let events = events(2);
    let mut times = BTreeMap::<String, Vec<i64>>::new();
    for event in &events {
        times.entry(event.user.to_string()).or_default().push(event.ts);
    }
    let visits = |(user, mut times): (String, Vec<i64>)| {
        times.sort();
        let describe =
            |visit: &[i64]| format!("{} {} {}", visit[0], visit.len(), visit[visit.len() - 1] + 20_000);
        (user, times.chunk_by(|a, b| b - a < 20_000).map(describe).collect())
    };
    let expected: Results = times.into_iter().map(visits).collect();

    scale_and_crash(pipeline.file("visits.lua", VISITS), &events, &expected);
}

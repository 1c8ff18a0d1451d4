//! A key that is at a limit of its own fails its own records, and stops no other key.

use super::*;

/// How many records in a row the full key fails: four times `max_consecutive`.
const FAILING: i64 = 20;

const SCRIPT: &str = r#"
    stages:
      - name: grow
        key_by: "{{ id }}"
        timeout: 5s
        lua:
          source: |
            function process(event, ctx)
              assert(not event.bad, "a bad record")
              ctx.state.text = (ctx.state.text or "") .. ("x"):rep(event.bytes or 0)
              for n = 1, event.timers or 0 do
                ctx:set_timer(event.ts .. " " .. n, "1h")
              end
              ctx:set_timer("clear", "1m")
              return {what = "took"}
            end
            function on_timer(name, ctx)
              if name == "clear" then
                ctx.state = nil
                return {what = "cleared"}
              end
            end
    sinks:
      - {name: results, commands: [[RPUSH, "results:{{ @key }}", "{{ what }}"]]}
"#;

const WINDOW: &str = r#"
    stages:
      - name: grow
        key_by: "{{ id }}"
        timeout: 5s
        window:
          tumbling: 1m
          lua:
            source: |
              function add(acc, event) acc.text = (acc.text or "") .. ("x"):rep(event.bytes or 1) end
              function finish(acc) return {size = #acc.text} end
    sinks:
      - {name: results, commands: [[RPUSH, "results:{{ key }}", "{{ size }}"]]}
"#;

struct Run {
    topic: Topic,
    redis: Redis,
    pipeline: Pipeline,
    etl: Etl,
}

impl Run {
    /// Sends the key `full` one record with `field`, then [`FAILING`] more, and then one to the key `other`.
    fn start(yaml: &str, field: &str, value: i64) -> Run {
        let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
        let pipeline = job(yaml).set("dead_letters.max_consecutive=5").between(&topic, &redis);
        create_re_key_topic(&pipeline, "grow", 1);
        topic.send_all((0..=FAILING).map(|n| json!({"id": "full", "ts": T0 + n, field: value})));
        topic.send(json!({"id": "other", "ts": T0 + 100}));
        let etl = pipeline.start();
        Run { topic, redis, pipeline, etl }
    }

    /// Takes the watermark past every timer and window so far.
    fn move_time_on(&self) {
        self.topic.send(json!({"id": "clock", "ts": T0 + 120 * MINUTE}));
    }

    /// Fails as soon as `max_consecutive` stops the task.
    #[track_caller]
    fn wait_for_results(&self, key: &str, expected: &[&str]) {
        self.etl.wait_eq("the results", expected, || {
            assert_eq!(log_lines(&self.etl, "a fix to stage"), [""; 0]);
            self.redis.list(&format!("results:{key}"))
        });
    }

    #[track_caller]
    fn assert_only_the_full_key_failed(&self, limit: &str) {
        assert_eq!(dead_offsets(&self.redis, &self.pipeline), Vec::from_iter(1..=FAILING));
        for letter in self.redis.dead_letters(&self.pipeline.name) {
            assert_mentions(&letter.error.replace(',', ""), &[limit]);
        }
        assert_never_stalled(&self.etl);
    }
}

fn fill_a_key_until_its_timer_clears_it(field: &str, value: i64, limit: &str) {
    let run = Run::start(SCRIPT, field, value);
    run.wait_for_results("other", &["took"]);

    run.move_time_on();
    run.wait_for_results("full", &["took", "cleared"]);

    run.topic.send(json!({"id": "full", "ts": T0 + 120 * MINUTE, field: value}));
    run.wait_for_results("full", &["took", "cleared", "took"]);
    run.assert_only_the_full_key_failed(limit);
}

#[test]
fn a_key_with_too_much_state_stops_neither_other_keys_nor_the_timer_that_clears_it() {
    fill_a_key_until_its_timer_clears_it("bytes", 600_000, "1MiB");
}

#[test]
fn a_key_with_too_many_timers_stops_neither_other_keys_nor_those_timers() {
    fill_a_key_until_its_timer_clears_it("timers", 600, "1000");
}

#[test]
fn a_key_with_too_large_an_accumulator_stops_neither_other_keys_nor_its_window() {
    let run = Run::start(WINDOW, "bytes", 600_000);

    run.move_time_on();

    run.wait_for_results("other", &["1"]);
    run.wait_for_results("full", &["600000"]);
    run.assert_only_the_full_key_failed("1MiB");
}

#[test]
fn the_errors_of_a_keyed_script_itself_still_count_towards_max_consecutive() {
    let run = Run::start(SCRIPT, "bad", 1);

    run.etl.wait_for_stall(&["a fix to stage grow", "max_consecutive"]);

    run.etl.wait_eq("the dead offsets", [0, 1, 2, 3, 4], || dead_offsets(&run.redis, &run.pipeline));
    assert!(!run.redis.exists("results:other"));
}

//! `/health`, `/ready`, `/status` and `/metrics`, in good times and while everything is stuck.

use super::runaways::{Job, PATTERN};
use super::tally::Tally;
use crate::support::*;

const CLEAN: &str = r#"
    stages:
      - name: clean
        lua:
          source: |
            function process(event)
              assert(event.n % 50 ~= 25, "a bad record")
              if event.n % 10 ~= 0 then return event end
            end
"#;

fn passes_clean(n: i64) -> bool {
    n % 50 != 25 && n % 10 != 0
}

#[test]
fn status_and_metrics_account_for_every_record() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), CLEAN);
    let etl = pipeline.running();
    tally.send(100);
    let records = json!({"read": 100, "dropped": 10, "dead": 2});
    etl.wait_eq("the counts", records, || {
        let counts = etl.status()["records"].take();
        json!({"read": counts["read"], "dropped": counts["dropped"], "dead": counts["dead"]})
    });
    for task in [tally.task(0), tally.task(1)] {
        etl.wait_eq("the committed offset", 50, || entry(&etl, "tasks", "task", &task)["offset"].take());
        etl.wait_eq("the lag", 0.0, || metric(&etl, "etl_lag", &[("task", &task)]));
        assert!(metric(&etl, "etl_checkpoint_age_seconds", &[("task", &task)]) < 30.0);
    }

    assert_eq!(etl.status()["pipeline"], pipeline.name);
    let stage = entry(&etl, "stages", "name", "clean");
    assert_eq!((&stage["kind"], &stage["from"]), (&json!("lua"), &json!(["events"])));
    assert_eq!(
        [&stage["in"], &stage["out"], &stage["dropped"]["filtered"], &stage["dead"]],
        [100, 88, 10, 2]
    );

    let (clean, main) = (("stage", "clean"), ("redis", "main"));
    assert_eq!(metric(&etl, "etl_records_in_total", &[clean]), 100.0);
    assert_eq!(metric(&etl, "etl_records_out_total", &[clean]), 88.0);
    assert_eq!(metric(&etl, "etl_records_dropped_total", &[clean, ("reason", "filtered")]), 10.0);
    assert_eq!(metric(&etl, "etl_records_dead_total", &[clean]), 2.0);
    assert_eq!(metric(&etl, "etl_records_in_total", &[("stage", "tally")]), 88.0);
    assert!(metric(&etl, "etl_stage_latency_seconds_bucket", &[clean, ("le", "+Inf")]) >= 1.0);
    assert!(metric(&etl, "etl_checkpoint_duration_seconds_count", &[]) >= 2.0);
    assert_eq!(metric(&etl, "etl_pool_size", &[main]), 4.0);
    assert!(metric(&etl, "etl_pool_in_use", &[main]) <= 4.0);
    assert_eq!(metric(&etl, "etl_pool_timeouts_total", &[main]), 0.0);
    assert_eq!((metric(&etl, "etl_stalls", &[]), metric(&etl, "etl_ready", &[])), (0.0, 1.0));
    tally.finish_with_only(etl, &redis, passes_clean);
}

#[test]
fn every_route_shows_an_outage_except_health_and_none_shows_a_record() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.impatient(&redis.url(), CLEAN);
    let etl = pipeline.running();
    assert_eq!((etl.get("/health").0, etl.get("/ready").0), (200, 200));

    redis.freeze();
    tally.send_with(99, |_| json!({"card": "private-contents"}));
    named_within(&etl, secs(1), &["tally"]);

    assert_eq!(etl.get("/health").0, 200);
    let (code, body) = etl.get("/ready");
    assert_eq!(code, 503);
    let ready: Value = serde_json::from_str(&body).expect("JSON from /ready");
    assert_mentions(&ready["stalls"].to_string(), &["tally", &tally.task(0), &redis.address()]);
    assert_eq!(etl.status()["state"], "stalled");
    etl.wait_eq("the lag", 99, || etl.status()["lag"].take());
    let task = entry(&etl, "tasks", "task", &tally.task(0));
    assert_mentions(&task["waiting_on"].to_string(), &["redis main"]);
    assert_eq!((metric(&etl, "etl_stalls", &[]), metric(&etl, "etl_ready", &[])), (1.0, 0.0));
    assert_eq!(metric(&etl, "etl_stalled", &[("stage", "tally")]), 1.0);
    for route in ["/", "/health", "/ready", "/status", "/metrics"] {
        assert!(!etl.get(route).1.contains("private-contents"), "{route} shows a record");
    }

    redis.thaw();
    recovers(&etl);
    assert_eq!(etl.status()["state"], "running");
    assert_eq!((metric(&etl, "etl_stalls", &[]), metric(&etl, "etl_ready", &[])), (0.0, 1.0));
    assert!(metric(&etl, "etl_stalls_begun_total", &[]) >= 1.0);
    tally.finish_with_only(etl, &redis, passes_clean);
}

#[test]
fn the_routes_answer_while_the_only_worker_is_stuck_in_a_script() {
    let job = Job::new(&format!("print('now stuck'); {PATTERN}"), "3s");
    let etl = job.pipeline.running();
    job.tally.send(20);
    etl.wait_for_log(&["now stuck"]);

    // The worker never comes back, so any answer at all was given without it.
    for route in ["/", "/health", "/status", "/metrics"] {
        assert_eq!(etl.get(route).0, 200, "{route}");
    }
    named_within(&etl, secs(3), &["clean", &job.tally.task(0)]);
    let (code, body) = etl.get("/ready");
    assert_eq!(code, 503);
    assert_mentions(&body, &["clean"]);
    assert_eq!(metric(&etl, "etl_stalled", &[("stage", "clean")]), 1.0);

    etl.finish().exits(3);
    job.finish(job.pipeline.running());
}

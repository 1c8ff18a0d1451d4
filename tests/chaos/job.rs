//! The pipeline under test, and its input.

use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;

use parking_lot::Mutex;

use super::deployment::Deployment;
use crate::support::*;

pub const PARTITIONS: i64 = 3;
pub const WINDOW_MS: i64 = 200;

/// Each of the three stages that begin a task has one for each partition.
pub const TASKS: usize = 3 * PARTITIONS as usize;

/// 2025-01-01T00:00:00Z, in ms.
const T0: i64 = 1_735_689_600_000;
const STEP_MS: i64 = 10;
const USERS: i64 = 12;
const VISIT_LENGTH: i64 = 4;

/// Only records move event time, so the results are the same however the run goes. Scripts have long
/// timeouts, since a process may be paused in the middle of one.
const YAML: &str = r#"
    kafka:
      brokers: "${BROKERS}"
      timeout: 2s
      properties: {session.timeout.ms: "2000", heartbeat.interval.ms: "250"}
    redis:
      main:
        url: "${REDIS_URL}"
        min_replicas: ${MIN_REPLICAS}
        connect_timeout: 1s
        pool: {acquire_timeout: 1s}
    sql:
      shop: {url: "${SQL_URL}", connect_timeout: 1s, pool: {size: 1, acquire_timeout: 1s}}
    checkpoint: {interval: 500ms}
    runtime: {workers: 2, startup_timeout: 1m}
    sources:
      - name: events
        topic: "${TOPIC}"
        event_time: {field: ts, unit: ms, out_of_order: 10ms, idle_after: never}
    stages:
      - {name: profile, timeout: 1s, lookup: {get: "profile:{{ user }}", into: profile}}
      - {name: known, timeout: 1s, lookup: {table: people, match: {id: "{{ user }}"}, into: person, on_miss: error}}
      - name: weigh
        timeout: 10s
        key_by: "{{ n }}"
        repartition: false
        state_ttl: 1s
        lua: {file: weigh.lua}
      - name: pages
        timeout: 10s
        key_by: "{{ page }}"
        window: {tumbling: "${WINDOW_MS}ms", aggregate: {views: count, weight: sum(weight)}}
      - name: visits
        from: weigh
        timeout: 10s
        key_by: "{{ visit }}"
        lua:
          source: |
            function process(event, ctx)
              ctx.state.views = (ctx.state.views or 0) + 1
              ctx.state.weight = (ctx.state.weight or 0) + event.weight
              ctx:set_timer("over", event.visit_ends)
            end
            function on_timer(_, ctx)
              local visit = {visit = ctx.key, views = ctx.state.views, weight = ctx.state.weight}
              ctx.state = nil
              return visit
            end
    sinks:
      - name: counters
        from: weigh
        timeout: 1s
        commands:
          - [INCRBY, "weight:{{ user }}", "{{ weight }}"]
          - [RPUSH, "seen:{{ @partition }}", "{{ n }}"]
          - [INCR, counted]
      - name: page_results
        from: pages
        timeout: 1s
        commands:
          - [RPUSH, pages, "{{ key }} {{ start }} {{ views }} {{ weight }}"]
          - [INCRBY, windowed, "{{ views }}"]
      - name: visit_results
        from: visits
        timeout: 1s
        commands:
          - [RPUSH, visits, "{{ visit }} {{ views }} {{ weight }}"]
          - [INCRBY, visited, "{{ views }}"]
      - name: sql_log
        from: weigh
        timeout: 1s
        insert: {table: log, columns: {n: "{{ n }}", weight: "{{ weight }}"}}
      - name: sql_totals
        from: pages
        timeout: 1s
        upsert: {table: pages, key: page, columns: {page: "{{ key }}", views: "{{ views }}"}, add: views}
      - name: copies
        from: weigh
        timeout: 2s
        kafka: {topic: "${COPIES}", key: "{{ user }}", value: "{{ n }} {{ weight }}"}
"#;

/// `log` has no key, so that a repeat is stored and not refused.
const SCHEMA: &str = "
    create table people (id int primary key);
    create table log (n bigint, weight bigint);
    create table pages (page varchar(9) primary key, views bigint)";

/// State that ran ahead of the offset would make a dead letter here.
const WEIGH: &str = r#"
    function process(event, ctx)
      assert(not ctx.state.is_seen, "this record has been here before")
      ctx.state.is_seen = true
      event.weight = event.profile and event.profile.weight or 1
      return event
    end
"#;

/// What the lookup finds. Every fourth user is a miss.
pub fn profile_weight(user: i64) -> Option<i64> {
    (user % 4 != 0).then_some(10 + user)
}

pub struct Job<'a> {
    pub redis: &'a Deployment,
    pub database: Database,
    /// The pipeline connects to the database through this.
    pub sql_proxy: Proxy,
    pub pipeline: Pipeline,
    pub input: Topic,
    pub copies: Topic,
    sent: AtomicI64,
    sending: Mutex<()>,
}

impl<'a> Job<'a> {
    pub fn new(kafka: &Kafka, redis: &'a Deployment) -> Job<'a> {
        let (input, copies) = (kafka.topic(PARTITIONS as i32), kafka.topic(2));
        for (user, weight) in (0..USERS).filter_map(|user| Some((user, profile_weight(user)?))) {
            redis.run(&["SET", &format!("profile:{user}"), &json!({"weight": weight}).to_string()]);
        }
        let kind = if matches!(redis, Deployment::Sentinel(_)) { SqlKind::Mysql } else { SqlKind::Postgres };
        let people: Vec<_> = (0..USERS).map(|user| format!("({user})")).collect();
        let database = kind.start(&format!("{SCHEMA}; insert into people values {}", people.join(", ")));
        let sql_proxy = Proxy::to(&database.address());
        let pipeline = Pipeline::new(YAML)
            .env("SQL_URL", &database.url_at(&sql_proxy.address()))
            .file("weigh.lua", WEIGH)
            .between(&input, redis)
            .env("COPIES", &copies.name)
            .env("WINDOW_MS", &WINDOW_MS.to_string())
            .env("MIN_REPLICAS", &redis.replicas().to_string());
        Job {
            redis,
            database,
            sql_proxy,
            pipeline,
            input,
            copies,
            sent: AtomicI64::new(0),
            sending: Mutex::new(()),
        }
    }

    /// Changes the script's text, and not what it does.
    pub fn edit_script(&self) {
        self.pipeline.write("weigh.lua", format!("{}-- {}\n", dedent(WEIGH), unique("edition")));
    }

    pub fn sent(&self) -> i64 {
        self.sent.load(Ordering::SeqCst)
    }

    /// How many records have reached the counters, a closed window and a fired timer. 0 while Redis is away.
    pub fn progress(&self) -> [i64; 3] {
        ["counted", "windowed", "visited"].map(|key| self.redis.try_query(&["GET", key]).unwrap_or(0))
    }

    /// Sends `batch` records about five times a second, for as long as `scenario` runs.
    pub fn under_load<T: Send>(&self, batch: i64, scenario: impl FnOnce() -> T + Send) -> T {
        let load = || {
            self.send(batch);
            thread::sleep(millis(150));
        };
        under_load(load, scenario)
    }

    /// Sends one burst, and then nothing during `outage`, in which a retry could repeat an input record.
    pub fn with_load_held(&self, outage: impl FnOnce()) {
        self.send(300);
        let _sending = self.sending.lock();
        outage();
    }

    fn send(&self, count: i64) {
        let _sending = self.sending.lock();
        let first = self.sent();
        self.input.send_all((first..first + count).map(|n| {
            let visit = n / VISIT_LENGTH;
            let event = json!({
                "n": n,
                "ts": T0 + n * STEP_MS,
                "user": n % USERS,
                "page": format!("p{}", n % 7),
                "visit": visit,
                "visit_ends": T0 + (visit + 1) * VISIT_LENGTH * STEP_MS,
            });
            Record::json(event).partition((n % PARTITIONS) as i32)
        }));
        self.sent.store(first + count, Ordering::SeqCst);
    }
}

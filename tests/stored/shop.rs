//! A pipeline with state of each kind that two builds of `etl` run in turn, and what it must come to.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::support::*;

/// `by_user` needs no re-key; `by_page` and `pages` each have their own. Ten seconds of event time pass with
/// every hundred records.
const PIPELINE: &str = r#"
    kafka:
      brokers: "${BROKERS}"
      sasl: {mechanism: plain, username: "${USERNAME}", password: "${PASSWORD}"}
      properties: {session.timeout.ms: "6000", heartbeat.interval.ms: "250"}
    redis:
      home: {url: "${REDIS_URL}"}
      second: {url: "${SECOND_URL}/0"}
      third: {url: "${THIRD_URL}/0"}
    sources:
      - {name: events, topic: "${TOPIC}", event_time: {field: t, unit: ms, out_of_order: 0s, idle_after: never}}
    stages:
      - name: by_user
        key_by: "{{ @key }}"
        lua:
          source: |
            function process(event, ctx)
              ctx.state.n = (ctx.state.n or 0) + 1
              return {n = ctx.state.n}
            end
      - name: by_page
        from: events
        key_by: "{{ page }}"
        lua:
          params: {strict: true}
          source: |
            function process(event, ctx)
              assert(not (event.odd and ctx.params.strict), "odd")
              ctx.state.n = (ctx.state.n or 0) + 1
              return {id = event.id, n = ctx.state.n}
            end
      - name: pages
        from: events
        key_by: "{{ page }}"
        window: {tumbling: 10s, aggregate: {n: count, ids: sum(id), price: sum(price)}}
    sinks:
      - {name: on_home, from: events, redis: home, commands: [[RPUSH, "ids:{{ @partition }}", "{{ id }}"]]}
      - {name: on_second, from: events, redis: second, commands: [[INCR, count], [INCRBY, sum, "{{ id }}"]]}
      - {name: onward, from: events, kafka: {topic: "${ONWARD}"}}
      - {name: user_counts, from: by_user, redis: home, commands: [[RPUSH, "user:{{ @key }}", "{{ n }}"]]}
      - {name: page_counts, from: by_page, redis: home, commands: [[RPUSH, "page:{{ @key }}", "{{ n }}"]]}
      - {name: on_third, from: by_page, redis: third, commands: [[RPUSH, passed, "{{ id }}"]]}
      - {name: windows, from: pages, redis: home, commands: [[RPUSH, windows, "{{ key }} {{ start }} {{ n }} {{ ids }} {{ price }}"]]}
"#;

pub const PARTITIONS: i64 = 3;
pub const PAGES: i64 = 5;
const USERS: i64 = 6;

#[derive(Clone, Copy)]
pub enum Build {
    Released,
    New,
}

impl Build {
    fn binary(self) -> PathBuf {
        match self {
            Build::Released => env::var_os("ETL_TEST_RELEASED_BINARY")
                .expect("ETL_TEST_RELEASED_BINARY, which `make upgrade-test` sets")
                .into(),
            Build::New => Etl::binary(),
        }
    }
}

/// What is wrong with a record follows from its id.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// It has no key for `by_page` or `pages`.
    NoPage,
    /// `by_page` refuses it while it is strict.
    Odd,
    NotJson,
}

fn flaw(id: i64) -> Flaw {
    match id % 30 {
        0 => Flaw::NoPage,
        7 => Flaw::Odd,
        17 => Flaw::NotJson,
        _ => Flaw::None,
    }
}

fn time(id: i64) -> i64 {
    1_735_689_600_000 + id / 100 * 10_000
}

fn record(id: i64) -> Record {
    let page = (flaw(id) != Flaw::NoPage).then_some(id % PAGES);
    let event = json!({"id": id, "t": time(id), "page": page, "price": 0.25, "odd": flaw(id) == Flaw::Odd});
    let record = if flaw(id) == Flaw::NotJson { Record::raw("not JSON") } else { Record::json(event) };
    record.key((id % USERS).to_string()).partition((id % PARTITIONS) as i32)
}

pub struct Shop {
    pub pipeline: Pipeline,
    pub home: Home,
    /// It is behind both proxies.
    pub other: Redis,
    /// The way to the sink that the source's tasks write.
    pub to_second: Proxy,
    /// The way to the sink that the tasks of `by_page` write.
    pub to_third: Proxy,
    pub events: Topic,
    onward: Topic,
    /// Records have the ids from zero up to this.
    sent: AtomicI64,
}

impl Shop {
    pub fn new(kind: HomeKind) -> Shop {
        let (kafka, home, other) = (Kafka::guarded(), kind.start(), Redis::start());
        let (events, onward) = (kafka.topic(PARTITIONS as i32), kafka.topic(1));
        let (to_second, to_third) = (Proxy::to(&other.address()), Proxy::to(&other.address()));
        let pipeline = Pipeline::new(PIPELINE)
            .between(&events, &home)
            .env("BROKERS", &kafka.address(Listener::Sasl))
            .env("USERNAME", Kafka::USERNAME)
            .env("PASSWORD", Kafka::PASSWORD)
            .env("SECOND_URL", &to_second.url())
            .env("THIRD_URL", &to_third.url())
            .env("ONWARD", &onward.name);
        Shop { pipeline, home, other, to_second, to_third, events, onward, sent: AtomicI64::new(0) }
    }

    pub fn spawn(&self, build: Build, command: &str, args: &[&str]) -> Etl {
        self.pipeline.spawn_binary(&build.binary(), command, args, b"")
    }

    #[track_caller]
    pub fn run_to_end(&self, build: Build) {
        self.spawn(build, "run", &["--until-end"]).finish().success();
    }

    pub fn send(&self, count: i64) {
        let first = self.sent();
        self.events.send_all((first..first + count).map(record));
        self.sent.store(first + count, Ordering::Relaxed);
    }

    pub fn sent(&self) -> i64 {
        self.sent.load(Ordering::Relaxed)
    }

    /// The Kafka sink's topic and both re-key topics.
    pub fn written_topics(&self) -> [Topic; 3] {
        let rekey = |stage| Kafka::guarded().topic_named(&format!("{}-{stage}-rekey", self.pipeline.name));
        [self.onward.clone(), rekey("by_page"), rekey("pages")]
    }

    /// The ids of the records that were sent and have one of these flaws.
    fn ids(&self, flaws: &[Flaw]) -> Vec<i64> {
        (0..self.sent()).filter(|id| flaws.contains(&flaw(*id))).collect()
    }

    fn readable(&self) -> Vec<i64> {
        self.ids(&[Flaw::None, Flaw::NoPage, Flaw::Odd])
    }

    /// How many of the records sent so far `by_page` is to pass while it is strict.
    pub fn flawless(&self) -> usize {
        self.ids(&[Flaw::None]).len()
    }

    /// How many records `by_page` has committed.
    pub fn passed(&self) -> usize {
        (0..PAGES).map(|page| self.home.list(&format!("page:{page}")).len()).sum()
    }

    /// Waits until the second Redis has at least what has been sent by now.
    #[track_caller]
    pub fn wait_for_second(&self, etl: &Etl) {
        let count = self.readable().len() as i64;
        etl.wait_until("the count on the second Redis", || self.other.number("count") >= count);
    }

    /// Has a build read to the end, replay the dead letters with `by_page` mended, and close the windows.
    #[track_caller]
    pub fn finish(&self, build: Build) {
        self.run_to_end(build);
        self.assert_letters(&[Flaw::NoPage, Flaw::Odd, Flaw::NotJson]);
        let mended = ["--set", "stages.by_page.lua.params.strict=false"];
        self.spawn(build, "dead-letters replay", &mended).finish().success();
        self.spawn(build, "run", &["--until-end", "--close-windows"]).finish().success();
        self.assert_letters(&[Flaw::NoPage, Flaw::NotJson]);
    }

    #[track_caller]
    fn assert_letters(&self, flaws: &[Flaw]) {
        let stages = |id| match flaw(id) {
            Flaw::None => &[][..],
            Flaw::NoPage => &["by_page", "pages"],
            Flaw::Odd => &["by_page"],
            Flaw::NotJson => &["events"],
        };
        let letters_of = |id| stages(id).iter().map(move |stage| (id, stage.to_string()));
        let expected: Vec<_> = self.ids(flaws).into_iter().flat_map(letters_of).collect();
        let mut found: Vec<_> = (self.home.dead_letters(&self.pipeline.name).into_iter())
            .map(|letter| (letter.offset * PARTITIONS + i64::from(letter.partition), letter.stage))
            .collect();
        found.sort();
        assert_eq!(found, expected, "the dead letters");
    }

    /// Checks every result, after [`Shop::finish`].
    #[track_caller]
    pub fn assert_exact(&self) {
        self.assert_exact_on_the_home_before_any_rekey();
        self.assert_exact_behind_the_rekeys();

        let readable = self.readable();
        let totals = (self.other.number("count"), self.other.number("sum"));
        assert_eq!(totals, (readable.len() as i64, readable.iter().sum()), "the second Redis");

        // A repeat has the same `etl-id`, by which a reader drops it.
        let messages: BTreeSet<_> = (self.onward.records().iter())
            .map(|record| (record.json()["id"].as_i64().expect("an id"), record.headers["etl-id"].clone()))
            .collect();
        assert_eq!(messages.iter().map(|(id, _)| *id).collect::<Vec<_>>(), readable, "the Kafka sink");
    }

    #[track_caller]
    pub fn assert_exact_on_the_home_before_any_rekey(&self) {
        let readable = self.readable();
        for partition in 0..PARTITIONS {
            let ids: Vec<_> = readable.iter().copied().filter(|id| id % PARTITIONS == partition).collect();
            assert_eq!(self.home.list_difference(&format!("ids:{partition}"), &ids), None);
        }
        self.assert_counted_up("user", USERS, &readable);
    }

    #[track_caller]
    fn assert_exact_behind_the_rekeys(&self) {
        let with_page = self.ids(&[Flaw::None, Flaw::Odd]);
        self.assert_counted_up("page", PAGES, &with_page);
        let mut passed = self.other.numbers("passed");
        passed.sort();
        assert_eq!(passed, with_page, "what passed `by_page`");

        let mut windows = BTreeMap::<_, Vec<i64>>::new();
        for id in with_page {
            windows.entry((id % PAGES, time(id))).or_default().push(id);
        }
        let expected = windows.iter().map(|((page, start), ids)| {
            let count = ids.len() as f64;
            vec![*page as f64, *start as f64, count, ids.iter().sum::<i64>() as f64, 0.25 * count]
        });
        let mut lines = self.home.list("windows");
        lines.sort();
        let numbers = |line: &String| line.split(' ').map(|word| word.parse().expect("a number")).collect();
        let found: Vec<Vec<f64>> = lines.iter().map(numbers).collect();
        assert_eq!(found, expected.collect::<Vec<_>>(), "the windows");
    }

    /// Each key's state has counted 1, 2, 3 and so on, once for each of its records.
    #[track_caller]
    fn assert_counted_up(&self, prefix: &str, keys: i64, ids: &[i64]) {
        for key in 0..keys {
            let counts: Vec<_> = (1..=ids.iter().filter(|id| *id % keys == key).count() as i64).collect();
            assert_eq!(self.home.list_difference(&format!("{prefix}:{key}"), &counts), None);
        }
    }
}

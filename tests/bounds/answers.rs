//! What lookups fetch: `max_answer` for one answer, and a bound on all that are in flight.

use crate::stalls::tally::Tally;
use crate::support::*;

const MIB: usize = 1 << 20;

/// One lookup of each kind that can have a large answer. A record names the key for each.
const LOOKUPS: &str = r#"
    redis:
      main: {url: "${REDIS_URL}"}
      values: {url: "${VALUES_URL}"}
    checkpoint: {deadline: 2m}
    stages:
      - {name: get, lookup: {redis: values, get: "string:{{ get }}", into: a, format: text}}
      - name: hget
        lookup: {redis: values, hget: {key: "field:{{ hget }}", field: f}, into: b, format: text}
      - {name: hgetall, lookup: {redis: values, hgetall: "hash:{{ hgetall }}", into: c}}
    sinks:
      - {name: found, redis: main, commands: [[RPUSH, found, "{{ a }} {{ b }} {{ c.f0 }}"]]}
"#;

/// Each kind of lookup, and the prefix of its keys.
const KINDS: [(&str, &str); 3] = [("get", "string"), ("hget", "field"), ("hgetall", "hash")];

/// The job [`LOOKUPS`], whose values are on a Redis of their own, so that its traffic is the lookups' alone.
struct Lookups {
    tally: Tally,
    home: Redis,
    values: Home,
    pipeline: Pipeline,
}

impl Lookups {
    fn new(kind: HomeKind, settings: &[&str]) -> Lookups {
        let (tally, home, values) = (Tally::new(1), Redis::start(), kind.start());
        let pipeline = tally.pipeline(&home.url(), LOOKUPS).env("VALUES_URL", &values.url());
        let pipeline = settings.iter().fold(pipeline.set("sinks.tally.redis=main"), |job, one| job.set(one));
        values.run(&["SET", "string:small", "x"]);
        values.run(&["HSET", "field:small", "f", "y"]);
        values.run(&["HSET", "hash:small", "f0", "z"]);
        Lookups { tally, home, values, pipeline }
    }

    /// Stores an answer of about this size for each kind. The hash has it in forty fields.
    fn store_large(&self, size: usize) {
        let value = "v".repeat(size);
        self.values.run(&["SET", "string:large", &value]);
        self.values.run(&["HSET", "field:large", "f", &value]);
        for field in 0..40 {
            self.values.run(&["HSET", "hash:large", &format!("f{field}"), &value[..size / 40]]);
        }
    }

    /// Sends one record for each of `kinds`, which meets the large answer of that kind, if it is one.
    fn send(&self, kinds: &[&str]) {
        for kind in kinds {
            let mut record = json!({"get": "small", "hget": "small", "hgetall": "small"});
            record[kind] = "large".into();
            self.tally.send_with(1, |_| record.clone());
        }
    }

    /// Sends seven records, of which every second meets a large answer, and waits until all are dealt with.
    fn pass_large_among_small(&self, etl: &Etl) {
        let before = self.home.number("total");
        self.send(&["none", "get", "none", "hget", "none", "hgetall", "none"]);
        etl.wait_until("the last record", || self.home.numbers("seen:0").contains(&(before + 7)));
    }

    #[track_caller]
    fn assert_each_large_answer_is_a_dead_letter(&self) {
        let letters = self.home.dead_letters(&self.pipeline.name);
        assert_eq!(
            letters.iter().map(|letter| &letter.stage).collect::<Vec<_>>(),
            KINDS.map(|(kind, _)| kind)
        );
        for (letter, (_, prefix)) in letters.iter().zip(KINDS) {
            assert_mentions(&letter.error, &[&format!("{prefix}:large"), "max_answer"]);
        }
        let found = self.home.list("found");
        assert!(found.len() >= 4 && found.iter().all(|answers| answers == "x y z"), "{found:?}");
    }

    fn bytes_sent(&self) -> usize {
        let sent = |server: &Redis| server.info("total_net_output_bytes").unwrap().parse::<usize>().unwrap();
        self.values.servers().iter().map(sent).sum()
    }
}

/// The most memory that the process has had.
fn peak(etl: &Etl) -> usize {
    etl.figure("VmHWM") as usize * 1024
}

fn refuses_without_fetching(job: &Lookups) {
    job.store_large(40 * MIB);
    let etl = job.pipeline.running();
    job.send(&["none"]);
    etl.wait_eq("the total", 1, || job.home.number("total"));
    let (sent_before, peak_before) = (job.bytes_sent(), peak(&etl));

    job.pass_large_among_small(&etl);

    let (sent, grown) = (job.bytes_sent() - sent_before, peak(&etl) - peak_before);
    assert!(sent < 4 * MIB, "Redis sent {} MiB", sent / MIB);
    assert!(grown < 32 * MIB, "the process grew by {} MiB", grown / MIB);
    job.assert_each_large_answer_is_a_dead_letter();
    job.tally.finish_with_only(etl, &job.home, |n| n == 1 || n % 2 == 0);
}

fn an_answer_over_the_default_limit_is_a_dead_letter_and_is_never_fetched(kind: HomeKind) {
    refuses_without_fetching(&Lookups::new(kind, &[]));
}

fn the_limit_holds_on_an_at_least_once_connection_too(kind: HomeKind) {
    refuses_without_fetching(&Lookups::new(kind, &["redis.values.delivery=at_least_once"]));
}

on_both_homes!(
    an_answer_over_the_default_limit_is_a_dead_letter_and_is_never_fetched,
    the_limit_holds_on_an_at_least_once_connection_too,
);

const SMALL_LIMITS: [&str; 3] = [
    "stages.get.lookup.max_answer=4KiB",
    "stages.hget.lookup.max_answer=4KiB",
    "stages.hgetall.lookup.max_answer=4KiB",
];

#[test]
fn a_value_of_just_max_answer_is_fetched_and_one_byte_more_is_not() {
    let job = Lookups::new(HomeKind::Standalone, &SMALL_LIMITS);
    for size in [4096, 4097] {
        job.store_large(size);
        job.send(&["get", "hget"]);
        job.pipeline.run_to_end();
    }

    assert_eq!(job.home.numbers("seen:0"), [1, 2]);
    assert_eq!(job.home.dead_letters(&job.pipeline.name).len(), 2);
}

#[test]
fn records_whose_answers_were_too_large_are_replayed_once_the_limit_is_raised() {
    let job = Lookups::new(HomeKind::Standalone, &SMALL_LIMITS);
    job.store_large(8000);
    job.send(&["get", "hget", "hgetall"]);
    job.pipeline.run_to_end();
    assert_eq!(job.home.number("total"), 0);

    let raised = SMALL_LIMITS.iter().fold(job.pipeline, |job, limit| job.set(&limit.replace("4KiB", "1MiB")));
    raised.command("dead-letters replay", &[]).success();

    assert_eq!(job.home.number("total"), 3);
    assert_eq!(job.home.dead_letters(&raised.name), []);
}

/// What the manual had users grant before there was a `max_answer`: nothing that measures a value.
const EARLIER_ACL: &str = "~etl:* +evalsha +script|load +time +wait +ping +unlink +hget +hmget +hgetall +hscan \
    +hlen +hset +hsetnx +hdel +xadd +xlen +xrange +xrevrange +xdel \
    %R~string:* %R~field:* %R~hash:* +get +mget +exists +cluster|slots +asking";

fn as_a_user_who_may_not_measure(kind: HomeKind, settings: &[&str]) -> Lookups {
    let user = ["redis.values.username=etl", "redis.values.password=s3cret"];
    let job = Lookups::new(kind, &[&user, settings].concat());
    for server in job.values.servers() {
        server.add_user("etl", "s3cret", EARLIER_ACL);
    }
    job
}

fn a_user_who_may_not_measure_values_still_gets_them(kind: HomeKind) {
    let job = as_a_user_who_may_not_measure(kind, &[]);
    job.send(&["none"; 3]);

    job.pipeline.run_to_end().never_mentions("stalled:");

    assert_eq!(job.home.list("found"), ["x y z"; 3]);
}

on_both_homes!(a_user_who_may_not_measure_values_still_gets_them);

#[test]
fn the_limit_holds_for_a_user_who_may_not_measure_values() {
    let job = as_a_user_who_may_not_measure(HomeKind::Standalone, &SMALL_LIMITS);
    job.store_large(8000);
    let etl = job.pipeline.running();

    job.pass_large_among_small(&etl);

    job.assert_each_large_answer_is_a_dead_letter();
}

/// Has 200 records fetch 2 MiB each, behind `small` records with short answers, and write `value`.
fn stays_small_with_large_answers(small: usize, value: &str) {
    const LARGE: usize = 200;
    let (tally, redis) = (Tally::new(1), Redis::start());
    let yaml = r#"
        checkpoint: {deadline: 3m}
        stages: [{name: profile, timeout: 1m, lookup: {get: "profile:{{ user }}", into: profile, format: text}}]
        sinks:
          - {name: latest, timeout: 1m, commands: [[SET, latest, "VALUE"]]}
    "#;
    let pipeline = tally.pipeline(&redis.url(), &yaml.replace("VALUE", value)).set("sinks.tally.timeout=1m");
    redis.run(&["SET", "profile:small", "x"]);
    // Each has a key of its own, since a batch asks for one key only once.
    redis.run(&["SET", "large", &"p".repeat(2 * MIB)]);
    for user in small + 1..=small + LARGE {
        redis.run(&["COPY", "large", &format!("profile:{user}")]);
    }
    let etl = pipeline.running();
    let peak_before = peak(&etl);

    let user = |n: i64| if n <= small as i64 { json!("small") } else { json!(n) };
    tally.send_with(small + LARGE, |n| json!({"user": user(n)}));

    // In steps, so that a slow machine may take its time, and a process that grows is ended early.
    let mut written = 0;
    while written < small + LARGE {
        written = etl.wait_some("more records to be written", 3 * PATIENCE, || {
            let total = redis.number("total") as usize;
            let grown = peak(&etl) - peak_before;
            assert!(grown < 256 * MIB, "the process grew by {} MiB, for 400 MiB of answers", grown / MIB);
            (total > written).then_some(total)
        });
    }
    tally.finish(etl, &redis);
}

#[test]
fn hundreds_of_large_answers_are_not_held_at_once() {
    stays_small_with_large_answers(0, "{{ n }}");
}

#[test]
fn large_answers_after_a_run_of_small_ones_are_not_held_at_once() {
    stays_small_with_large_answers(5000, "{{ n }}");
}

#[test]
fn large_answers_that_a_sink_writes_are_not_held_at_once() {
    stays_small_with_large_answers(5000, "{{ . }}");
}

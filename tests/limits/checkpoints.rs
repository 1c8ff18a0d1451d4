//! A checkpoint that is damaged, or of a newer format, is refused by name and left untouched.

use std::collections::BTreeMap;

use crate::support::*;

type Hash = BTreeMap<Vec<u8>, Vec<u8>>;

const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - name: number
        timeout: 5s
        key_by: "{{ @key }}"
        lua:
          source: |
            function process(_, ctx)
              ctx.state.n = (ctx.state.n or 0) + 1
              return {n = ctx.state.n}
            end
    sinks: [{name: numbers, commands: [[RPUSH, numbers, "{{ n }}"]]}]
"#;

/// A stopped pipeline that has numbered two records, and has a third before it.
struct Stopped {
    topic: Topic,
    redis: Redis,
    pipeline: Pipeline,
    key: String,
    intact: Hash,
}

impl Stopped {
    fn new() -> Stopped {
        let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
        let pipeline = Pipeline::new(JOB).between(&topic, &redis).short_session();
        let event = Record::json(json!({})).key("7");
        topic.send_all([event.clone(), event.clone()]);
        pipeline.run_to_end();
        topic.send(event);
        let key = pipeline.checkpoint_key(&topic, 0);
        Stopped { intact: redis.query(&["HGETALL", &key]), topic, redis, pipeline, key }
    }

    fn state_field(&self) -> Vec<u8> {
        self.intact.keys().find(|field| field.starts_with(b"s:number:")).expect("a state entry").clone()
    }

    fn store(&self, hash: &Hash) {
        let mut replace = redis::pipe();
        replace.cmd("DEL").arg(&self.key).cmd("HSET").arg(&self.key).arg(hash);
        replace.exec(&mut self.redis.connect().unwrap()).unwrap();
    }

    /// Stores the checkpoint with this damage, and expects a run to refuse it with a mention of `facts`.
    #[track_caller]
    fn assert_refused(&self, facts: &[&str], damage: impl FnOnce(&mut Hash)) {
        let mut damaged = self.intact.clone();
        damage(&mut damaged);
        assert_ne!(damaged, self.intact);
        self.store(&damaged);

        let outcome = self.pipeline.command("run", &[]).exits(1);

        outcome.mentions(&[&format!("{}/0", self.topic.name), &self.key]).mentions(facts);
        assert_eq!(self.redis.query::<Hash>(&["HGETALL", &self.key]), damaged);
        assert_eq!(self.redis.numbers("numbers"), [1, 2]);
        assert_eq!(self.redis.dead_letters(&self.pipeline.name), []);
    }

    /// The refusals have harmed nothing else: with the checkpoint back from a backup, the count goes on.
    #[track_caller]
    fn assert_goes_on_once_restored(&self) {
        self.store(&self.intact);
        self.pipeline.run_to_end();
        assert_eq!(self.redis.numbers("numbers"), [1, 2, 3]);
    }
}

const DAMAGED: &[&str] = &["damaged", "etl reset"];

#[test]
fn a_flipped_bit_in_a_state_entry_is_refused() {
    let job = Stopped::new();
    job.assert_refused(DAMAGED, |hash| {
        let value = hash.get_mut(&job.state_field()).unwrap();
        let middle = value.len() / 2;
        value[middle] ^= 1;
    });
    job.assert_goes_on_once_restored();
}

#[test]
fn a_removed_field_is_refused_whether_of_the_state_or_of_the_header() {
    let job = Stopped::new();
    for field in [job.state_field(), b"offset".into()] {
        job.assert_refused(DAMAGED, |hash| drop(hash.remove(&field)));
    }
    job.assert_goes_on_once_restored();
}

#[test]
fn a_damaged_outbox_is_refused_until_the_reset_that_the_message_names() {
    let job = Stopped::new();
    job.assert_refused(DAMAGED, |hash| {
        drop(hash.insert(b"outbox".into(), b"\x01\x07\x01half a blob".into()))
    });

    eventually("the group to be empty", PATIENCE, || Kafka::shared().members(&job.pipeline.name).is_empty());
    job.pipeline.command("reset", &["--to", "earliest", "--yes", "--force"]).success();
    job.pipeline.run_to_end();
    assert_eq!(job.redis.numbers("numbers"), [1, 2, 1, 2, 3]);
}

#[test]
fn a_newer_format_is_refused_by_a_run_and_by_a_reset() {
    let job = Stopped::new();
    job.assert_refused(&["version 99", "newer etl"], |hash| drop(hash.insert(b"v".into(), b"99".into())));

    let before: Hash = job.redis.query(&["HGETALL", &job.key]);
    eventually("the group to be empty", PATIENCE, || Kafka::shared().members(&job.pipeline.name).is_empty());
    job.pipeline.command("reset", &["--to", "earliest", "--yes"]).exits(1).mentions(&["version 99"]);
    assert_eq!(job.redis.query::<Hash>(&["HGETALL", &job.key]), before);
    job.assert_goes_on_once_restored();
}

//! A pipeline with a home of its own, whose totals show whether a remedy has worked.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::message::Message;
use crate::stalls::tally::Tally;
use crate::support::*;

/// The re-keyed stage `number`, whose state is the count of its records. The key `count` shows it.
pub const KEYED: &str = r#"
    stages:
      - name: number
        timeout: 5s
        key_by: all
        repartition: true
        lua:
          source: |
            function process(event, ctx)
              ctx.state.count = (ctx.state.count or 0) + 1
              return {n = event.n, count = ctx.state.count}
            end
    sinks:
      - {name: latest, commands: [[SET, count, "{{ count }}"]]}
"#;

/// How many records [`Job::send`] sends.
pub const BATCH: i64 = 5;

pub struct Job {
    pub kafka: &'static Kafka,
    pub tally: Tally,
    pub home: Home,
    pub pipeline: Pipeline,
    settings: BTreeMap<String, String>,
    sent: i64,
    given_up: Vec<RangeInclusive<i64>>,
}

/// Every key of the home, as `DUMP` gives it.
pub struct Backup(BTreeMap<String, Vec<u8>>);

impl Job {
    /// `yaml` is as for [`Tally::pipeline`].
    pub fn new(kind: HomeKind, yaml: &str) -> Job {
        Job::on(Kafka::shared(), kind.start(), yaml)
    }

    pub fn on(kafka: &'static Kafka, home: Home, yaml: &str) -> Job {
        let url = home.url();
        Job::at(kafka, home, &url, yaml)
    }

    /// Reaches the home at `url`.
    pub fn at(kafka: &'static Kafka, home: Home, url: &str, yaml: &str) -> Job {
        let tally = Tally::on(kafka, 1);
        let pipeline = tally.pipeline(url, yaml);
        Job { kafka, tally, home, pipeline, settings: BTreeMap::new(), sent: 0, given_up: Vec::new() }
    }

    /// For a process that will end without leaving its group.
    pub fn short_session(self) -> Job {
        Job { pipeline: self.pipeline.short_session(), ..self }
    }

    /// Changes the config of every later command.
    pub fn set(&mut self, path: &str, value: &str) {
        self.settings.insert(path.to_owned(), value.to_owned());
    }

    /// Takes back the settings at and under `path`.
    pub fn unset(&mut self, path: &str) {
        self.settings.retain(|known, _| !known.starts_with(path));
    }

    /// Replaces the file, with the same additions as at first.
    pub fn rewrite(&self, yaml: &str) {
        self.pipeline.write(Pipeline::FILE, self.tally.pipeline("", yaml).text());
    }

    /// Has the sink `tally` write to the connection `target`.
    pub fn write_to(&mut self, url: &str) {
        self.set("redis.target.url", url);
        self.set("checkpoint.redis", "main");
        self.set("sinks.tally.redis", "target");
    }

    pub fn rekey_topic(&self) -> Topic {
        self.kafka.topic_named(&format!("{}-number-rekey", self.pipeline.name))
    }

    /// The key of the checkpoint of the topic's first partition.
    #[track_caller]
    pub fn checkpoint(&self, topic: &Topic) -> String {
        self.home.keys(&format!("etl:*task:{}:0*", topic.name)).pop().expect("a checkpoint")
    }

    /// Starts `etl COMMAND pipeline.yaml ARGS...`, and says yes if it asks.
    pub fn spawn(&self, command: &str, args: &[&str]) -> Etl {
        let settings: Vec<_> =
            self.settings.iter().map(|(path, value)| format!("--set={path}={value}")).collect();
        let args: Vec<&str> = settings.iter().map(String::as_str).chain(args.iter().copied()).collect();
        self.pipeline.spawn(command, &args, b"y\n")
    }

    #[track_caller]
    pub fn command(&self, command: &str, args: &[&str]) -> Outcome {
        self.spawn(command, args).finish()
    }

    pub fn start(&self) -> Etl {
        self.spawn("run", &[])
    }

    #[track_caller]
    pub fn running(&self) -> Etl {
        let etl = self.start();
        etl.wait_for_state("running");
        etl
    }

    /// Runs the pipeline, which must end with this code and this row's message.
    #[track_caller]
    pub fn exits(&self, code: i32, row: &str) -> Message {
        Message::of(self.start().finish(), code, row)
    }

    /// Runs the command that the message prints, which must succeed.
    #[track_caller]
    pub fn follow(&self, message: &Message) {
        let line = message.command();
        let Some((command, args)) = line.split_once(&format!(" {}", Pipeline::FILE)) else {
            panic!("`etl {line}` cannot be run, since it does not name the file")
        };
        self.while_stopped(command, &args.split_whitespace().collect::<Vec<_>>());
    }

    #[track_caller]
    pub fn reset(&self, args: &[&str]) {
        self.while_stopped("reset", args);
    }

    /// A process that ends in a hurry may leave an outbox, for which the refusal names `--force`.
    #[track_caller]
    fn while_stopped(&self, command: &str, args: &[&str]) {
        self.wait_for_an_empty_group();
        let mut outcome = self.command(command, args);
        if outcome.code == 1 && outcome.stderr.contains("--force") {
            outcome = self.command(command, &[args, &["--force"]].concat());
        }
        outcome.success();
    }

    /// A process that ends in a hurry may be missed only after its session.
    #[track_caller]
    pub fn wait_for_an_empty_group(&self) {
        eventually("the group to be empty", PATIENCE, || self.kafka.members(&self.pipeline.name).is_empty());
    }

    /// Sends a batch of records, and gives their numbers.
    pub fn send(&mut self) -> RangeInclusive<i64> {
        self.tally.send(BATCH as usize);
        self.sent += BATCH;
        self.sent - BATCH + 1..=self.sent
    }

    pub fn sent(&self) -> i64 {
        self.sent
    }

    /// The totals are no longer to include these records.
    pub fn give_up(&mut self, numbers: RangeInclusive<i64>) {
        self.given_up.push(numbers);
    }

    /// As the manual asks before a topic is read a second time.
    pub fn delete_totals(&self) {
        for key in ["total", "seen:0"] {
            self.home.run(&["DEL", key]);
        }
    }

    /// Starts the pipeline on another batch, and checks that every record so far was applied once and in order.
    #[track_caller]
    pub fn goes_on(&mut self) {
        self.send();
        self.finish(self.start(), &self.home);
    }

    /// Likewise, where the totals are in `store`.
    #[track_caller]
    pub fn goes_on_in(&mut self, store: &impl Store) {
        self.send();
        self.finish(self.start(), store);
    }

    /// Waits for the totals, stops the process, and checks them.
    #[track_caller]
    pub fn finish(&self, etl: Etl, store: &impl Store) {
        self.tally.finish_with_only(etl, store, |n| !self.given_up.iter().any(|range| range.contains(&n)));
    }

    pub fn back_up(&self) -> Backup {
        let dump = |key: String| (key.clone(), self.home.query(&["DUMP", &key]));
        Backup(self.home.keys("*").into_iter().map(dump).collect())
    }

    pub fn restore(&self, backup: &Backup) {
        self.home.run_everywhere(&["FLUSHALL"]);
        for (key, dump) in &backup.0 {
            let server = match &self.home {
                Home::Standalone(redis) => redis,
                Home::Cluster(cluster) => cluster.owner_of(cluster.slot_of(key)).expect("the slot's owner"),
            };
            redis::cmd("RESTORE").arg(key).arg(0).arg(dump).exec(&mut server.connect().unwrap()).unwrap();
        }
    }
}

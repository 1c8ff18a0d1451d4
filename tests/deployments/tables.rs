//! Tables from a compacted topic and from files.

use crate::support::*;

/// Writes the `verdict` of the row that a record names, or `none`, to `verdict:<partition>`.
fn job(table: &str) -> Pipeline {
    let yaml = r#"
        tables: {rules: TABLE}
        runtime: {workers: 2}
        sources: [{name: events, topic: "${TOPIC}"}]
        stages:
          - name: judge
            lua:
              source: |
                function process(event, ctx)
                  local row = ctx.tables.rules[event.ip]
                  return {verdict = row and row.verdict or "none"}
                end
        sinks:
          - name: verdicts
            setex: {key: "verdict:{{ @partition }}", value: "{{ verdict }}", ttl: 1h}
    "#;
    Pipeline::new(&yaml.replace("TABLE", table))
}

/// Asks about `ip` in each partition until all of them give `verdict`.
#[track_caller]
fn wait_for_verdict(etl: &Etl, topic: &Topic, redis: &Redis, ip: &str, verdict: &str) {
    let partitions = 0..topic.partitions();
    redis.keys("verdict:*").iter().for_each(|key| redis.run(&["DEL", key]));
    etl.wait_until(&format!("every task to say {verdict}"), || {
        topic.send_all(partitions.clone().map(|index| Record::json(json!({"ip": ip})).partition(index)));
        partitions.clone().all(|index| redis.get(&format!("verdict:{index}")).as_deref() == Some(verdict))
    });
}

fn rules_topic() -> (Topic, Pipeline) {
    let rules = Kafka::shared().topic_with(2, &[("cleanup.policy", "compact")]);
    let pipeline = job(&format!("{{topic: {}}}", rules.name));
    (rules, pipeline)
}

fn rule(ip: &str, verdict: &str) -> Record {
    Record::json(json!({"verdict": verdict})).key(ip)
}

#[test]
fn a_topic_table_is_read_whole_before_the_first_record() {
    let (topic, redis, (rules, pipeline)) = (Kafka::shared().topic(3), Redis::start(), rules_topic());
    rules.send_all([rule("a", "outdated"), rule("c", "outdated")]);
    rules.send_all((0..20_000).map(|n| rule(&n.to_string(), "filler")));
    rules.send_all([rule("a", "allow"), rule("b", "deny"), Record::tombstone("c")]);
    topic.send_all((0..).zip(["a", "b", "c"]).map(|(at, ip)| Record::json(json!({"ip": ip})).partition(at)));

    pipeline.between(&topic, &redis).run_to_end();

    let verdicts: Vec<String> = redis.query(&["MGET", "verdict:0", "verdict:1", "verdict:2"]);
    assert_eq!(verdicts, ["allow", "deny", "none"]);
}

#[test]
fn changes_to_a_topic_table_reach_every_task_of_every_process() {
    let (topic, redis, (rules, pipeline)) = (Kafka::shared().topic(4), Redis::start(), rules_topic());
    let pipeline = pipeline.between(&topic, &redis);
    let (first, second) = (pipeline.running(), pipeline.running());
    first.wait_eq("the tasks of each", (2, 2), || (first.tasks().len(), second.tasks().len()));
    wait_for_verdict(&first, &topic, &redis, "a", "none");

    for (change, verdict) in
        [(rule("a", "allow"), "allow"), (rule("a", "deny"), "deny"), (Record::tombstone("a"), "none")]
    {
        rules.send(change);
        wait_for_verdict(&first, &topic, &redis, "a", verdict);
    }
}

#[test]
fn a_table_whose_topic_is_made_again_keeps_none_of_its_old_rows() {
    let (topic, redis, (rules, pipeline)) = (Kafka::shared().topic(1), Redis::start(), rules_topic());
    rules.send(rule("a", "allow"));
    let pipeline = pipeline.between(&topic, &redis);
    let etl = pipeline.running();
    wait_for_verdict(&etl, &topic, &redis, "a", "allow");

    rules.delete();
    rules.create(1, &[]);
    rules.send(rule("b", "deny"));

    wait_for_verdict(&etl, &topic, &redis, "b", "deny");
    wait_for_verdict(&etl, &topic, &redis, "a", "none");
}

#[test]
fn a_row_that_is_not_json_is_reported_and_the_rows_after_it_are_read() {
    let (topic, redis, (rules, pipeline)) = (Kafka::shared().topic(1), Redis::start(), rules_topic());
    let pipeline = pipeline.between(&topic, &redis);
    let etl = pipeline.running();

    rules.send_all([Record::raw("{oops").key("a"), rule("b", "deny")].map(|row| row.partition(0)));

    etl.wait_for_log(&["rules", "JSON"]);
    wait_for_verdict(&etl, &topic, &redis, "b", "deny");
}

#[test]
fn a_file_is_read_again_when_it_changes_and_a_bad_version_keeps_the_old_table() {
    let (topic, redis) = (Kafka::shared().topic(2), Redis::start());
    let pipeline = job("{file: rules.csv, key: ip}").between(&topic, &redis);
    pipeline.write("rules.csv", "ip,verdict\na,allow\n");
    let etl = pipeline.running();
    let warned = || etl.status()["warnings"].to_string().contains("rules.csv");
    wait_for_verdict(&etl, &topic, &redis, "a", "allow");

    pipeline.write("rules.csv", "ip,verdict\na,deny\n");
    wait_for_verdict(&etl, &topic, &redis, "a", "deny");

    pipeline.write("rules.csv", "address,verdict\na,from the bad version\n");
    etl.wait_until("a warning in the status", warned);
    etl.wait_for_log(&["rules.csv", "column", "ip"]);
    wait_for_verdict(&etl, &topic, &redis, "a", "deny");

    pipeline.write("rules.csv", "ip,verdict\nb,allow\n");
    wait_for_verdict(&etl, &topic, &redis, "a", "none");
    etl.wait_until("the warning to be lifted", || !warned());
}

mod offline {
    use super::*;

    /// Previews records that ask about `a`, `007` and an address that no table has.
    fn preview(file: &str, contents: &[u8]) -> Outcome {
        let pipeline = job(&format!("{{file: {file}, key: ip}}"));
        pipeline.write(file, contents);
        let events = ["a", "007", ""].map(|ip| json!({"ip": ip}).to_string()).join("\n");
        pipeline.spawn("preview", &["--input", "-"], events.as_bytes()).finish()
    }

    #[track_caller]
    fn assert_reads_as_the_clean_table(outcome: Outcome) {
        let effects = outcome.success().json_lines();
        let verdicts: Vec<&Value> = effects.iter().map(|effect| &effect["command"][3]).collect();
        assert_eq!(verdicts, ["allow, then log", "refusé", "none"]);
    }

    #[track_caller]
    fn assert_refused(outcome: Outcome, facts: &[&str]) {
        assert!(matches!(outcome.code, 1 | 2), "{outcome:?}");
        outcome.mentions(facts);
    }

    #[test]
    fn csv_json_and_json_lines_give_the_same_table() {
        let rows = [r#"{"ip":"a","verdict":"allow, then log"}"#, r#"{"ip":"007","verdict":"refusé"}"#];
        for (file, contents) in [
            ("rules.csv", "ip,verdict\na,\"allow, then log\"\n007,refusé\n".to_owned()),
            ("rules.json", format!("[{}]", rows.join(","))),
            ("rules.jsonl", rows.join("\n")),
        ] {
            assert_reads_as_the_clean_table(preview(file, contents.as_bytes()));
        }
    }

    #[test]
    fn a_csv_saved_by_a_spreadsheet_reads_like_a_clean_one() {
        let saved = "\u{feff}ip;verdict\r\na;allow, then log\r\n;\r\n\r\n007;refusé\r\n;\r\n";

        assert_reads_as_the_clean_table(preview("rules.csv", saved.as_bytes()));
    }

    #[test]
    fn a_csv_in_another_encoding_is_read_or_the_message_names_the_encoding() {
        let text = "ip;verdict\r\na;allow, then log\r\n007;refusé\r\n";
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1: Vec<u8> = text.chars().map(|letter| letter as u8).collect();

        for contents in [utf16, latin1] {
            match preview("rules.csv", &contents) {
                outcome if outcome.code == 0 => assert_reads_as_the_clean_table(outcome),
                outcome => assert_refused(outcome, &["rules.csv", "UTF-8"]),
            }
        }
    }

    #[test]
    fn a_csv_without_the_key_column_is_refused_with_the_columns_it_has() {
        assert_refused(preview("rules.csv", b"address,verdict\na,allow\n"), &["rules.csv", "ip", "address"]);
    }

    #[test]
    fn a_file_that_does_not_parse_is_refused_by_name() {
        assert_refused(preview("rules.jsonl", b"{\"ip\":\"a\"}\n{\"ip\":\n"), &["rules.jsonl", "line 2"]);
    }
}

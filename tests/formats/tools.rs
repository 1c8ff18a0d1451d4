//! `etl doctor` and `etl dead-letters` show decoded records.

use super::*;

/// The first line of the doctor's report that holds `needle`.
#[track_caller]
fn line_with<'a>(outcome: &'a Outcome, needle: &str) -> &'a str {
    let line = outcome.stdout.lines().find(|line| line.contains(needle));
    line.unwrap_or_else(|| panic!("expected a line with {needle:?} in:\n{}", outcome.stdout))
}

#[test]
fn the_doctor_shows_the_latest_record_decoded_or_why_it_cannot_be() {
    let (registry, order) = (full_registry(), sample("avro order"));
    let pipeline = with_registry(&registry.url(), &reading("format: avro"));
    let (topic, _redis, pipeline) = deploy(pipeline, &[&framed_id(1), &order.framed]);

    let outcome = pipeline.command("doctor", &[]).success();
    assert!(line_with(&outcome, &registry.url()).starts_with("ok "), "{}", outcome.stdout);
    assert_mentions(line_with(&outcome, r#""item":"tea""#), &["ok ", "12.50"]);

    topic.send(Record::raw(Registry::frame(42, &order.plain)));
    assert!(!line_with(&pipeline.command("doctor", &[]), "schema 42").starts_with("ok "));
}

#[test]
fn the_doctor_names_the_format_that_a_json_source_should_have() {
    let (_topic, _redis, pipeline) = deploy(Pipeline::new(&reading("")), &[&sample("avro order").framed]);

    assert!(!line_with(&pipeline.command("doctor", &[]), "format: avro").starts_with("ok "));
}

#[test]
fn the_doctor_fails_a_missing_subject_a_refused_login_and_a_registry_that_is_away() {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks:
          - {name: good, kafka: {topic: "${OUT}", format: avro, subject: avro-ids-value}}
          - {name: bad, kafka: {topic: "${OUT}", format: avro, subject: nobody-value}}
    "#;
    let (registry, out) = (full_registry(), Kafka::shared().topic(1));
    let proxy = Proxy::to(&registry.address());
    let url = format!("http://{}", proxy.address());
    let (_topic, _redis, pipeline) = deploy(with_registry(&url, yaml).env("OUT", &out.name), &[]);
    let examine = || pipeline.command("doctor", &[]).exits(1);

    let outcome = examine();
    assert!(line_with(&outcome, "avro-ids-value").starts_with("ok "), "{}", outcome.stdout);
    assert!(line_with(&outcome, "nobody-value").starts_with("FAIL"), "{}", outcome.stdout);

    registry.require_token("s3cret");
    assert_mentions(line_with(&examine(), &url), &["FAIL", "401"]);

    proxy.set(Fault::Refuse);
    assert_mentions(line_with(&examine(), &url), &["FAIL", "refused"]);
}

#[test]
fn dead_letters_are_listed_decoded_where_they_can_be_and_replayed_with_no_process() {
    let (registry, late, unreadable) = (Registry::start(), sample("avro order"), b"\0\0\0\0\x2a\xff\x1b");
    let pipeline = with_registry(&registry.url(), &reading("format: avro"));
    let (_topic, redis, pipeline) = deploy(pipeline, &[&late.framed, unreadable]);
    pipeline.run_to_end();
    registry.register(late.entry());
    let list = |args: &[&str]| pipeline.command("dead-letters list", args).success();

    list(&[]).mentions(&[r#""item":"tea""#, "schema 42"]).never_mentions("\u{1b}");
    let letters = list(&["--json"]).json_lines();
    assert_mentions(&letters[0]["payload"].to_string(), &["item", "tea", "12.50"]);
    let payloads: Vec<&str> =
        letters.iter().map(|letter| letter["payload_base64"].as_str().unwrap()).collect();
    assert_eq!(payloads, [STANDARD.encode(&late.framed), STANDARD.encode(unreadable)]);

    registry.fail_with(503, "");
    list(&[]).mentions(&["2 dead letters"]);
    registry.recover();

    pipeline.command("dead-letters replay", &[]);
    assert_eq!(stored(&redis), std::slice::from_ref(&late.json));
    assert_eq!(
        redis.dead_letters(&pipeline.name).iter().map(|letter| letter.offset).collect::<Vec<_>>(),
        [1]
    );
}

//! Several events in one Kafka record: as a list, or a line each.

use super::*;

fn list_of(count: usize) -> String {
    (0..count).map(|id| json!({"id": id})).collect::<Value>().to_string()
}

#[test]
fn a_list_of_events_is_refused_with_the_setting_that_reads_it() {
    assert_mentions(&refusal(&reading("", "{{ id }}"), &list_of(3)), &["`id`", r#"split: ".""#]);

    assert_eq!(written(&reading(r#"split: ".""#, "{{ id }}"), &list_of(3)), ["0", "1", "2"]);
}

#[test]
fn a_list_in_a_field_is_named_in_the_refusal_and_split_by_that_name() {
    let event = format!(r#"{{"sender":"a","readings":{}}}"#, list_of(2));
    assert_mentions(&refusal(&reading("", "{{ id }}"), &event), &["`id`", "readings"]);

    assert_eq!(written(&reading("split: readings", "{{ id }}"), &event), ["0", "1"]);
}

#[test]
fn an_empty_list_gives_no_record_and_no_dead_letter() {
    assert_eq!(written(&reading(r#"split: ".""#, "{{ id }}"), "[]\n[{\"id\":1}]"), ["1"]);
}

#[test]
fn each_item_has_an_event_time_of_its_own() {
    let pipeline = reading(r#"split: ".", event_time: {field: at}"#, "{{ @time }}");

    let times = written(&pipeline, r#"[{"at":1609459200},{"at":1609459201}]"#);

    assert_eq!(times, ["1609459200000", "1609459201000"]);
}

#[test]
fn ten_thousand_items_are_read_and_one_more_is_a_single_dead_letter() {
    let pipeline = reading(r#"split: ".""#, "{{ id }}");

    assert_eq!(written(&pipeline, &list_of(10_000)).len(), 10_000);
    assert_mentions(&refusal(&pipeline, &list_of(10_001)).replace(',', ""), &["10000"]);
}

/// Of three items, the second has no time in `at`. A replay that reads `sent` instead must write it alone.
fn replays_only_the_item_with_a_bad_time(options: &str, pack: impl Fn([Value; 3]) -> String) {
    const TIME: i64 = 1_609_459_200;
    let items = [(1, json!(TIME)), (2, json!("soon")), (3, json!(TIME))];
    let record = Record::raw(pack(items.map(|(id, at)| json!({"id": id, "at": at, "sent": TIME}))));
    let pipeline = reading(&format!("{options}, event_time: {{field: at}}"), "{{ id }}");
    let (_topic, redis, pipeline) = deploy(pipeline, [record]);

    pipeline.run_to_end();

    assert_eq!(redis.numbers("out"), [1, 3]);
    let letters = redis.dead_letters(&pipeline.name);
    assert!(matches!(&letters[..], [letter] if letter.error.contains("soon")), "{letters:?}");

    // A replay that fails again leaves one letter, and repeats none of the other items.
    pipeline.command("dead-letters replay", &[]);
    assert_eq!(redis.numbers("out"), [1, 3]);
    assert_eq!(redis.dead_letters(&pipeline.name).len(), 1);

    let mended = pipeline.set("sources.events.event_time.field=sent");
    mended.command("dead-letters replay", &[]).success();
    assert_eq!(redis.numbers("out"), [1, 3, 2]);
    assert_eq!(redis.dead_letters(&mended.name), []);
}

#[test]
fn an_item_of_a_list_with_a_bad_time_is_one_dead_letter_that_can_be_replayed() {
    replays_only_the_item_with_a_bad_time(r#"split: ".""#, |items| json!(items).to_string());
}

#[test]
fn an_item_of_a_field_with_a_bad_time_is_one_dead_letter_that_can_be_replayed() {
    replays_only_the_item_with_a_bad_time("split: items", |items| json!({"items": items}).to_string());
}

#[test]
fn a_line_with_a_bad_time_is_one_dead_letter_that_can_be_replayed() {
    replays_only_the_item_with_a_bad_time("format: json_lines", |items| {
        items.map(|item| item.to_string()).join("\n")
    });
}

#[test]
fn objects_on_a_line_each_are_refused_with_the_setting_that_reads_them() {
    let (_topic, redis, pipeline) = deploy(reading("", "{{ id }}"), [Record::raw("{\"id\":1}\n{\"id\":2}")]);
    pipeline.run_to_end();
    assert_mentions(&redis.dead_letters(&pipeline.name)[0].error, &["format: json_lines"]);

    pipeline.set("sources.events.format=json_lines").command("dead-letters replay", &[]).success();

    assert_eq!(redis.numbers("out"), [1, 2]);
}

/// Runs one message under `format: json_lines`, which must give the records 1 and 2.
#[track_caller]
fn assert_lines_are_read(message: &str, dead_letters: usize) {
    let pipeline = reading("format: json_lines", "{{ id }}");
    let test = json!({
        "name": "lines",
        "steps": [{"raw": message}],
        "expect": [["RPUSH", "out", "1"], ["RPUSH", "out", "2"]],
        "dead_letters": dead_letters,
    });
    pipeline.write(Pipeline::FILE, format!("{}tests: [{test}]\n", pipeline.text()));

    pipeline.command("test", &[]).success();
}

#[test]
fn blank_lines_and_windows_line_ends_pass() {
    assert_lines_are_read("\n{\"id\":1}\r\n\r\n  \n{\"id\":2}\r\n", 0);
}

#[test]
fn a_bad_line_is_one_dead_letter_and_the_lines_around_it_are_read() {
    assert_lines_are_read("{\"id\":1}\n{oops\n{\"id\":2}", 1);
}

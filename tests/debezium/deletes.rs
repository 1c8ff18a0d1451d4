//! A delete is one deletion, whether or not its tombstone, or the delete itself, is in the log.

use super::capture::customers::*;
use super::*;

/// A pipeline that forwards each row to `out`, where a deletion is a tombstone under `key`.
fn forwarding(encoding: Encoding, out: &Topic, key: &str) -> Pipeline {
    following(encoding, "", &format!("{{name: out, kafka: {{topic: {}, key: {key:?}}}}}", out.name))
}

/// The key of each record, after `-` if it is a tombstone.
fn forwarded(out: &Topic) -> Vec<String> {
    let sign = |record: &Consumed| if record.value.is_some() { "" } else { "-" };
    out.records()
        .iter()
        .map(|record| [sign(record), record.key.as_deref().expect("a key")].concat())
        .collect()
}

in_encodings!(the_tombstone_after_a_delete_adds_nothing: wrapped = Wrapped, avro = Avro);

fn the_tombstone_after_a_delete_adds_nothing(encoding: Encoding) {
    let out = Kafka::shared().topic(1);
    let (_topic, redis, pipeline) =
        deploy(forwarding(encoding, &out, "{{ id }}"), &encoding.changes("customers")[..KEY_CHANGE + 3]);

    catch_up(&pipeline, &redis);

    assert_eq!(forwarded(&out), ["1", "2", "3", "2", "-3", "-2", "20"]);
}

#[test]
fn a_deletion_has_the_old_rows_fields() {
    let out = Kafka::shared().topic(1);
    let pipeline = forwarding(Encoding::Avro, &out, "{{ @op }} {{ @table }} {{ count }}");
    let (_topic, redis, pipeline) = deploy(pipeline, &Encoding::Avro.changes("stock"));

    catch_up(&pipeline, &redis);

    assert_eq!(forwarded(&out), ["create stock 10", "create stock 20", "update stock 9", "-delete stock 20"]);
}

#[test]
fn a_deletion_has_the_keys_fields_where_the_old_row_lacks_them() {
    let (topic, redis, pipeline) =
        deploy(following(Encoding::Bare, "", HASHES), &Encoding::Bare.changes("customers")[..UPDATE]);
    let delete =
        |before| Record::json(json!({"op": "d", "before": before, "source": {"table": "customers"}}));
    topic.send_all([delete(json!(null)).key(r#"{"id":1}"#), delete(json!({"id": null})).key(r#"{"id":2}"#)]);

    catch_up(&pipeline, &redis);

    assert_eq!(redis.keys("row:*"), ["row:3"]);
}

#[test]
fn a_tombstone_after_a_gap_is_a_deletion() {
    let changes = Encoding::Avro.changes("customers");
    let (topic, redis, pipeline) = deploy(following(Encoding::Avro, "", HASHES), &changes[..DELETE]);
    // A reader sees an aborted record as it sees one that compaction took.
    topic.begin([&changes[DELETE]]).abort();
    topic.send(&changes[TOMBSTONE]);

    let etl = pipeline.start();

    etl.wait_eq("the rows", ["row:1", "row:2"], || redis.keys("row:*"));
    etl.wait_eq("the lag", json!(0), || listed(&etl, "tasks")[0]["lag"].clone());
    assert_eq!(redis.keys("row:*"), ["row:1", "row:2"]);
}

in_encodings!(a_tombstone_at_the_start_of_the_log_is_a_deletion: wrapped = Wrapped, avro = Avro);

fn a_tombstone_at_the_start_of_the_log_is_a_deletion(encoding: Encoding) {
    let (topic, redis, pipeline) =
        deploy(following(encoding, "", HASHES), &encoding.changes("customers")[..=TOMBSTONE]);
    topic.delete_records_before(0, TOMBSTONE as i64);
    redis.run(&["HSET", "row:3", "name", "Cy"]);

    catch_up(&pipeline, &redis);

    assert!(!redis.exists("row:3"));
}

#[test]
fn a_lone_tombstone_is_of_the_table_that_its_partition_holds() {
    let (out, changes) = (Kafka::shared().topic(1), Encoding::Avro.changes("customers"));
    let pipeline = forwarding(Encoding::Avro, &out, "{{ @table }} {{ id }}");
    let (topic, redis, pipeline) = deploy(pipeline, &changes[..1]);
    topic.send(&changes[TOMBSTONE]);

    catch_up(&pipeline, &redis);

    assert_eq!(forwarded(&out), ["customers 1", "-customers 3"]);
}

#[test]
fn a_tombstone_adds_nothing_to_a_delete_from_before_a_restart() {
    let (out, changes) = (Kafka::shared().topic(1), Encoding::Avro.changes("customers"));
    let (topic, redis, pipeline) =
        deploy(forwarding(Encoding::Avro, &out, "{{ id }}"), &changes[DELETE..=DELETE]);
    catch_up(&pipeline, &redis);
    topic.send(&changes[TOMBSTONE]);

    catch_up(&pipeline, &redis);

    assert_eq!(forwarded(&out), ["-3"]);
}

//! A `kafka` sink writes the bytes that other people's serializers write.

use super::*;

/// A subject that has the sample's schema as its latest version.
fn subject_of(registry: &Registry, sample: &Sample) -> String {
    let (subject, mut entry) = (unique("subject"), sample.entry());
    entry["subject"] = subject.clone().into();
    registry.register(entry);
    subject
}

/// Has each sample's JSON written by a sink of its own, with the options that it is given.
fn written(registry: &Registry, samples: &[&Sample], options: impl Fn(&Sample) -> String) -> Vec<Vec<u8>> {
    let out = Kafka::shared().topic(1);
    let mut yaml = String::from("sources: [{name: events, topic: \"${TOPIC}\"}]\nsinks:\n");
    for (n, sample) in samples.iter().enumerate() {
        let keys = format!("topic: {}, key: \"{n:02}\", value: \"{{{{ v{n} }}}}\"", out.name);
        yaml += &format!("  - {{name: out{n}, timeout: 10s, kafka: {{{keys}, {}}}}}\n", options(sample));
    }
    let all: Value =
        samples.iter().enumerate().map(|(n, sample)| (format!("v{n}"), sample.json.clone())).collect();
    let (_topic, redis, pipeline) =
        deploy(with_registry(&registry.url(), &yaml), &[all.to_string().as_bytes()]);

    pipeline.run_to_end();

    assert_eq!(redis.dead_letters(&pipeline.name), []);
    let mut records = out.records();
    records.sort_by(|a, b| a.key.cmp(&b.key));
    records.dedup_by(|a, b| a.key == b.key);
    assert_eq!(records.len(), samples.len());
    records.into_iter().map(|record| record.value_bytes.expect("a value")).collect()
}

/// All but the one whose NaN has become null.
fn writable() -> Vec<&'static Sample> {
    ["avro", "protobuf"]
        .into_iter()
        .flat_map(samples)
        .filter(|sample| sample.name != "avro not finite")
        .collect()
}

#[test]
fn with_a_subject_every_sample_is_written_as_confluent_s_serializers_write_it() {
    let (registry, samples) = (full_registry(), writable());
    let options = |sample: &Sample| {
        let message = sample.message.as_ref().map(|name| format!(", message: {name}")).unwrap_or_default();
        format!("format: {}, subject: {}{message}", sample.format(), subject_of(&registry, sample))
    };

    for (bytes, sample) in written(&registry, &samples, options).iter().zip(&samples) {
        assert_eq!(*bytes, sample.framed, "{}", sample.name);
    }
}

#[test]
fn with_a_schema_file_every_sample_is_written_as_apache_s_and_google_s_libraries_write_it() {
    let (registry, mut samples) = (Registry::start(), writable());
    // Only a registry has its references.
    samples.retain(|sample| sample.name != "avro delivery");

    for (bytes, sample) in written(&registry, &samples, Sample::local_options).iter().zip(&samples) {
        assert_eq!(*bytes, sample.plain, "{}", sample.name);
    }
    assert_eq!(registry.requests(), [""; 0]);
}

#[test]
fn the_topic_s_latest_subjects_serve_for_key_and_value_and_a_deletion_is_a_tombstone_on_a_cluster() {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}", tombstones: delete}]
        sinks: [{name: out, kafka: {topic: "${OUT}", format: avro, key_format: avro, key: "{{ @key }}"}}]
    "#;
    let (key, old, new) = (sample("avro key"), sample("avro order"), sample("avro order v2"));
    let (topic, out, cluster) = (Kafka::shared().topic(1), Kafka::shared().topic(1), Cluster::start());
    let registry = Registry::start();
    for (sample, part) in [(key, "key"), (old, "value"), (new, "value")] {
        let mut entry = sample.entry();
        entry["subject"] = format!("{}-{part}", out.name).into();
        registry.register(entry);
    }
    let pipeline = with_registry(&registry.url(), yaml).between(&topic, &cluster).env("OUT", &out.name);
    let [with_defaults, unfit] =
        [r#"{"id":8,"total":0.05}"#, r#"{"id":"eight","total":0.05}"#].map(Record::raw);
    topic.send_all([with_defaults, unfit, Record::default()].map(|record| record.key(key.json.to_string())));

    pipeline.run_to_end();

    let mut records: Vec<_> =
        out.records().into_iter().map(|record| (record.key_bytes, record.value_bytes)).collect();
    records.dedup();
    assert_eq!(records, [Some(new.framed.clone()), None].map(|value| (Some(key.framed.clone()), value)));
    assert_mentions(&cluster.dead_letters(&pipeline.name)[0].error, &["the field `id`"]);
}

/// Checks that each change to the sample's JSON is a record error that names the field and the fact.
#[track_caller]
fn assert_unfit(sample: &Sample, changes: &[(&str, &str, &str)]) {
    let sink = format!("sinks: [{{name: out, kafka: {{topic: out, {}}}}}]", sample.local_options());
    let pipeline = with_schemas(&format!("sources: [{{name: events, topic: events}}]\n{sink}"));
    let changed = |(field, value, _): &(&str, &str, &str)| {
        let mut record = sample.json.clone();
        match *value {
            "absent" => drop(record.as_object_mut().unwrap().remove(*field)),
            value => record[field] = parse(value),
        }
        format!("{record}\n")
    };

    let effects = pipeline.preview(&changes.iter().map(changed).collect::<String>());

    assert_eq!(effects.len(), changes.len());
    for (effect, (field, value, fact)) in effects.iter().zip(changes) {
        let Some(error) = effect["dead_letter"]["error"].as_str() else {
            panic!("{field}: {value} was written")
        };
        assert_mentions(error, &[&format!("`{field}"), fact]);
    }
}

#[test]
fn a_record_that_does_not_fit_an_avro_schema_is_a_record_error_and_nothing_is_rounded() {
    assert_unfit(
        sample("avro usual"),
        &[
            ("small", "2147483648", "range"),
            ("large", "9223372036854775808", "range"),
            ("large", "1.5", "digits"),
            ("narrow", "1e39", "range"),
            ("text", "7", "string"),
            ("text", "null", "string"),
            ("text", "absent", "missing"),
            ("surplus", "1", "no such field"),
            ("blob", r#""not base64!""#, "base64"),
            ("digest", r#""YQ==""#, "3 bytes"),
            ("size", r#""HUGE""#, "SMALL, MEDIUM, LARGE"),
            ("either", "true", "the field"),
            ("chain", r#"{"next":{"next":7}}"#, "chain.next.next"),
            ("price", "0.001", "digits"),
            ("price", "1e37", "digits"),
            ("day", r#""31/01/2025""#, "date"),
            ("day", "2147483648", "range"),
            ("at_ms", r#""2025-01-31T10:00:00.0001Z""#, "exact"),
            ("at_ms", r#""2025-01-31T10:00:00""#, "time"),
        ],
    );
}

#[test]
fn a_record_that_does_not_fit_a_protobuf_schema_is_a_record_error() {
    assert_unfit(
        sample("protobuf usual"),
        &[
            ("small_unsigned", "-1", "range"),
            ("large_unsigned", "18446744073709551616", "range"),
            ("flag", "1", "true or false"),
            ("surplus", "1", "no such field"),
            ("size", r#""HUGE""#, "SMALL, MEDIUM, LARGE"),
            ("numbers", "7", "list"),
            ("sizes", r#"{"seven":"SMALL"}"#, "number"),
            ("name", r#""five""#, "oneof"),
            ("at", "1738317600", "unit"),
            ("span", r#""soon""#, "duration"),
        ],
    );
}

#[test]
fn a_required_protobuf_field_must_be_given() {
    assert_unfit(sample("protobuf proto2"), &[("id", "absent", "missing"), ("id", "null", "missing")]);
}

#[test]
fn a_union_takes_the_branch_that_loses_nothing() {
    let schema = r#"["double", "long",
        {"type": "record", "name": "Both", "fields": [{"name": "a", "type": "int"}, {"name": "b", "type": "int"}]},
        {"type": "record", "name": "One", "fields": [{"name": "a", "type": "int"}]}]"#;
    let out = Kafka::shared().topic(1);
    let pipeline = Pipeline::new(&format!(
        "sources: [{{name: events, topic: \"${{TOPIC}}\"}}]\n\
         sinks: [{{name: out, kafka: {{topic: {}, format: avro, schema: union.avsc, value: \"{{{{ v }}}}\"}}}}]",
        out.name
    ));
    std::fs::write(pipeline.path("union.avsc"), schema).unwrap();
    let (_topic, _redis, pipeline) = deploy(pipeline, &[br#"{"v":9007199254740993}"#, br#"{"v":{"a":5}}"#]);

    pipeline.run_to_end();

    let values: Vec<_> = out.records().into_iter().filter_map(|record| record.value_bytes).collect();
    assert_eq!(values, [[zigzag(1), zigzag(9007199254740993)].concat(), [zigzag(3), zigzag(5)].concat()]);
}

fn writing_to(registry: &Registry, subject: &str) -> (Topic, Redis, Pipeline) {
    let out = Kafka::shared().topic(1);
    let sink =
        format!("sinks: [{{name: out, kafka: {{topic: {}, format: avro, subject: {subject}}}}}]", out.name);
    let yaml = format!("sources: [{{name: events, topic: \"${{TOPIC}}\"}}]\n{sink}");
    let (_topic, redis, pipeline) = deploy(with_registry(&registry.url(), &yaml), &[br#"{"id":7}"#]);
    (out, redis, pipeline)
}

#[test]
fn a_sink_waits_at_the_start_for_its_registry() {
    let registry = full_registry();
    registry.fail_with(503, "");
    let (out, _redis, pipeline) = writing_to(&registry, "avro-ids-value");
    let etl = pipeline.spawn("run", &["--until-end"], b"");
    etl.wait_until("a second request", || registry.requests().len() > 1);

    registry.recover();

    etl.finish().success();
    assert_eq!(out.records()[0].value_bytes, Some(framed_id(7)));
}

#[test]
fn a_subject_that_is_missing_or_of_the_other_language_ends_the_start_by_name() {
    let registry = full_registry();

    for subject in ["nobody-value", "protobuf-legacy-value"] {
        let (_out, redis, pipeline) = writing_to(&registry, subject);

        pipeline.command("run", &[]).exits(1).mentions(&[subject, "sink out"]);

        assert_eq!(redis.dead_letters(&pipeline.name), []);
    }
}

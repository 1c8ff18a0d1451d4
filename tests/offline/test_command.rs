//! `etl test`. Other offline tests rely on it, so these show that it can fail.

use super::*;

/// Runs one test, given as the fields of a flow map, on a pipeline that caches users.
fn run(test: &str) -> Outcome {
    let yaml = dedent(
        r#"
        sources: [{name: users, topic: users, tombstones: delete}]
        sinks: [{name: cache, setex: {key: "user:{{ id }}", ttl: 1m}}]
        tests:
    "#,
    );
    Pipeline::new(&format!("{yaml}  - {{name: users are cached, {test}}}")).command("test", &[])
}

#[test]
fn json_compares_by_value_and_scalars_as_rendered() {
    run(r#"steps: [{send: {id: 7, a: [1]}}], expect: [[SETEX, "user:7", 60, {a: [1], id: 7}]]"#).success();
    run(r#"steps: [{send: {id: 7}}], expect: [[SETEX, "user:7", "60", {id: 7}]]"#).success();
}

#[test]
fn a_wrong_value_fails_with_the_name_of_the_test_and_both_sides() {
    run(r#"steps: [{send: {id: 7, city: Oslo}}], expect: [[SETEX, "user:7", 60, {id: 7, city: Bergen}]]"#)
        .exits(1)
        .mentions(&["users are cached", "Oslo", "Bergen"]);
}

#[test]
fn a_missing_an_extra_or_a_misplaced_write_fails() {
    let (one, two) = (r#"[SETEX, "user:1", 60, {id: 1}]"#, r#"[SETEX, "user:2", 60, {id: 2}]"#);
    let expecting = |writes: &[&str]| {
        run(&format!("steps: [{{send: {{id: 1}}}}, {{send: {{id: 2}}}}], expect: [{}]", writes.join(", ")))
    };
    expecting(&[one, two]).success();
    for writes in [&[one][..], &[one, two, two], &[two, one]] {
        expecting(writes).exits(1);
    }
}

#[test]
fn dead_letters_fail_a_test_unless_it_expects_that_many() {
    run("steps: [{raw: oops}], expect: []").exits(1).mentions(&["dead letter"]);
    run("steps: [{raw: oops}], expect: [], dead_letters: 1").success();
    run("steps: [{raw: oops}], expect: [], dead_letters: 2").exits(1);
}

#[test]
fn a_step_can_send_a_tombstone() {
    run(r#"steps: [{tombstone: true, key: '{"id":7}'}], expect: [[DEL, "user:7"]]"#).success();
}

#[test]
fn a_step_for_a_source_that_does_not_exist_is_bad_config() {
    run("steps: [{send: {id: 7}, source: absent}], expect: []").exits(2).mentions(&["absent"]);
}

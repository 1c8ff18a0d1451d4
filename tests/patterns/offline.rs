//! Patterns in `etl validate`, `etl test` and `etl preview`.

use super::*;

fn listing(rest: &str) -> Pipeline {
    Pipeline::new(&(dedent(LISTING) + &dedent(rest))).env("PATTERN", r"shop\..*")
}

#[test]
fn a_step_names_its_topic() {
    let tests = r#"
        tests:
          - name: each topic has its list
            steps: [{topic: shop.a, send: {n: 1}}, {topic: shop.b, send: {n: 2}}]
            expect: [[RPUSH, shop.a, 1], [RPUSH, shop.b, 2]]
    "#;

    listing(tests).command("test", &[]).success();
}

#[test]
fn a_step_with_no_topic_or_one_that_does_not_match_is_refused() {
    for (step, fact) in [("{send: {n: 1}}", "pattern"), ("{topic: workshop.a, send: {n: 1}}", "no source")] {
        let pipeline = listing(&format!("tests: [{{name: astray, steps: [{step}]}}]"));

        pipeline.command("test", &[]).exits(2).mentions(&[&pipeline.place_of("astray"), fact]);
    }
}

#[test]
fn preview_is_told_the_topic() {
    let effects = listing("").preview_with(&["--topic", "shop.a"], br#"{"n":1}"#);

    assert_eq!(effects[0]["command"], json!(["RPUSH", "shop.a", "1"]));
}

#[test]
fn a_pattern_that_is_no_regular_expression_is_refused() {
    // The second would be one if it were only put between brackets.
    for pattern in ["shop.(", "a)(b", ""] {
        let pipeline = listing("").env("PATTERN", pattern);

        pipeline.command("validate", &[]).exits(2).mentions(&[&pipeline.place_of("topic_pattern")]);
    }
}

#[test]
fn a_source_has_either_a_topic_or_a_pattern() {
    for keys in ["topic: a, topic_pattern: b", "start: latest"] {
        let yaml = dedent(LISTING).replace(r#"topic_pattern: "${PATTERN}""#, keys);

        Pipeline::new(&yaml).command("validate", &[]).exits(2).mentions(&["topic_pattern"]);
    }
}

#[test]
fn a_keyed_stage_behind_a_pattern_must_re_key() {
    let stage = "stages: [{name: count, key_by: a, repartition: false, window: {tumbling: 1m, aggregate: {n: count}}}]";
    let pipeline = listing(stage);

    pipeline.command("validate", &[]).exits(2).mentions(&[&pipeline.place_of("repartition"), "pattern"]);
}

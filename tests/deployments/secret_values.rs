//! A value is hidden for where it comes from and where it stands, whatever it is called.
//!
//! Every value that must not show contains [`SECRET`].

use crate::support::*;

const SECRET: &str = "s3cret";
const STARS: &str = "********";

/// Has a variable in every place where one is hidden, under names that give nothing away.
const JOB: &str = r#"
    kafka:
      brokers: "${BROKERS}"
      properties: {client.id: "${CLIENT}"}
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - name: clean
        timeout: ${PATIENCE}
        lua:
          file: clean.lua
          params:
            colour: plain-blue
            greeting: "Bearer ${GREETING}"
            nested: {list: ["${ITEM}"]}
            db: "postgres://reader:${PW}@db.invalid/shop"
            mirror: "see amqp://reader:literal-s3cret@mirror.invalid/shop"
    sinks:
      - {name: latest, setex: {key: "latest:{{ id }}", value: "${VALUE}", ttl: 1h}}
      - {name: profile, hset: {key: "profile:{{ id }}", fields: {note: "${FIELD}"}}}
      - {name: list, commands: [[RPUSH, list, "${ARGUMENT}"]]}
      - name: onward
        kafka: {topic: "${OUTPUT}", value: "${MESSAGE}", headers: {origin: "${HEADER}"}}
"#;

const VARIABLES: [&str; 9] =
    ["CLIENT", "GREETING", "ITEM", "PW", "VALUE", "FIELD", "ARGUMENT", "MESSAGE", "HEADER"];

const PASS: &str = "function process(event) return event end\n";

/// Everything in `params`, in one text.
const TELL: &str = r#"
local function tell(p)
  return table.concat({"told", p.greeting, p.nested.list[1], p.db, p.mirror, p.layered, p.assigned, p.colour}, " ")
end
"#;

/// [`JOB`] with this script, which may call `tell(params)`. The variable `NAME` holds `name-s3cret`.
fn job(script: &str) -> Pipeline {
    let pipeline = Pipeline::new(JOB)
        .file("clean.lua", &format!("{TELL}{script}"))
        .env("PATIENCE", "1234ms")
        .env("OUTPUT", "onward")
        .env("ETL__STAGES__CLEAN__LUA__PARAMS__LAYERED", "layered-s3cret")
        .set("stages.clean.lua.params.assigned=assigned-s3cret");
    VARIABLES.iter().fold(pipeline, |job, name| job.env(name, &format!("{}-{SECRET}", name.to_lowercase())))
}

/// The job on real servers.
struct Deployed {
    input: Topic,
    output: Topic,
    redis: Redis,
    pipeline: Pipeline,
}

impl Deployed {
    fn new(script: &str) -> Deployed {
        let (input, output, redis) = (Kafka::shared().topic(1), Kafka::shared().topic(1), Redis::start());
        let pipeline = job(script).between(&input, &redis).env("OUTPUT", &output.name);
        Deployed { input, output, redis, pipeline }
    }
}

#[track_caller]
fn assert_clean(what: &str, text: &str) {
    let leaks: Vec<&str> = text.lines().filter(|line| line.contains(SECRET)).take(5).collect();
    assert!(leaks.is_empty(), "{what} shows a secret: {leaks:#?}");
}

/// The text holds what `tell` gave, with stars for each secret and the rest as it was.
#[track_caller]
fn assert_told_with_stars(what: &str, text: &str) {
    assert_clean(what, text);
    assert_mentions(text, &["told", STARS, "plain-blue"]);
}

#[track_caller]
fn assert_routes_are_clean(etl: &Etl) {
    for route in ["/", "/health", "/ready", "/status", "/metrics"] {
        assert_clean(route, &etl.get(route).1);
    }
    assert_clean("etl status", &Etl::run(&["status", etl.address()]).output());
}

#[test]
fn the_printed_config_has_stars_for_what_came_from_a_variable() {
    let printed = job(PASS).command("validate", &["--print"]).success().stdout;

    assert_clean("the printed config", &printed);
    for name in ["client.id", "greeting", "layered", "assigned", "value", "note", "origin"] {
        let mut lines = printed.lines().filter(|line| line.trim_start().starts_with(&format!("{name}:")));
        assert!(lines.any(|line| line.contains(STARS)), "no stars for {name} in:\n{printed}");
    }
}

#[test]
fn the_printed_config_has_stars_for_what_came_from_any_other_layer() {
    let pipeline = job(PASS)
        .file("prod.yaml", r#"stages: [{name: clean, lua: {params: {overlaid: "${OVERLAID}"}}}]"#)
        .env("OVERLAID", "overlaid-s3cret")
        .env("ETL__SINKS__LATEST__SETEX__VALUE", "a-s3cret")
        .env("ETL__SINKS__ONWARD__KAFKA__HEADERS__TRACE", "b-s3cret")
        .set("sinks.profile.hset.fields.extra=c-s3cret")
        .set("sinks.list.commands=[[RPUSH, list, d-s3cret]]")
        .set("stages.clean.lua.params.map={inner: e-s3cret}")
        .set("stages.clean.lua.params.pin=86420975");

    let printed = pipeline.command("validate", &["--print", "--overlay", "prod.yaml"]).success();

    assert_clean("the printed config", &printed.output());
    printed.mentions(&["overlaid", "trace", "extra", "pin"]).never_mentions("86420975");
}

#[test]
fn the_printed_config_still_shows_addresses_durations_and_what_the_file_spells_out() {
    let pipeline = job(PASS)
        .env("BROKERS", "127.0.0.1:7005")
        .redis("redis://etl:url-s3cret@127.0.0.1:7006")
        .env("ETL__CHECKPOINT__DEADLINE", "47s")
        .set("kafka.timeout=13s");

    let printed = pipeline.command("validate", &["--print"]).success();

    printed.mentions(&[
        "127.0.0.1:7005",
        "127.0.0.1:7006",
        "234ms",
        "47s",
        "13s",
        "plain-blue",
        "mirror.invalid",
    ]);
}

#[test]
fn an_error_about_a_hidden_value_does_not_quote_it() {
    for (variable, place) in
        [("VALUE", "value"), ("FIELD", "note"), ("ARGUMENT", "RPUSH"), ("HEADER", "origin")]
    {
        for template in ["a-s3cret {{ unclosed", "{{ @s3cret }}"] {
            let refusal = job(PASS).env(variable, template).command("validate", &[]).exits(2);

            assert_clean(variable, &refusal.mentions(&[place]).output());
        }
    }
    let assigned = job(PASS).set("sinks.latest.setex.value=a-s3cret {{ unclosed");
    assert_clean("an assignment", &assigned.command("validate", &[]).exits(2).output());
    let layered = job(PASS).env("ETL__SINKS__LATEST__SETEX__VALUE", "a-s3cret {{ unclosed");
    assert_clean("a layer", &layered.command("validate", &[]).exits(2).output());
}

#[test]
fn a_kafka_property_that_is_refused_is_named_without_its_value() {
    let pipeline = job(PASS);
    pipeline.write(Pipeline::FILE, pipeline.text().replace("client.id", "compression.codec"));

    let refusal = pipeline.command("run", &[]).exits(2).mentions(&["compression.codec"]);

    assert_clean("the refusal", &refusal.output());
}

#[test]
fn the_excerpt_of_a_config_error_hides_the_password_of_any_url() {
    let url = "postgres://reader:literal-s3cret@db.invalid/shop";
    for stage in [
        format!("  - {{name: clean, timout: 1s, lua: {{file: clean.lua, params: {{db: {url:?}}}}}}}"),
        format!("  - {{name: clean, timeout: {url:?}, lua: {{file: clean.lua}}}}"),
        format!("  - {{name: clean, lua: {{file: clean.lua, params: {{db: {url:?}"),
        format!("  - {{name: clean, timeout: 5, lua: {{file: clean.lua}}}} # was {url}"),
    ] {
        let rest = "sources: [{name: events, topic: events}]\nsinks: [{name: n, commands: [[INCR, n]]}]";
        let pipeline = Pipeline::new(&format!("{rest}\nstages:\n{stage}")).file("clean.lua", PASS);

        let refusal = pipeline.command("validate", &[]).exits(2).mentions(&[Pipeline::FILE]);

        assert_clean(&stage, &refusal.output());
    }
}

#[test]
fn preview_and_test_show_writes_as_they_are() {
    let pipeline = job(PASS);
    let written = ["value-s3cret", "field-s3cret", "argument-s3cret", "message-s3cret", "header-s3cret"];

    assert_mentions(&json!(pipeline.preview(r#"{"id":1}"#)).to_string(), &written);

    let expecting_no_writes = "tests: [{name: nothing, steps: [{send: {id: 1}}]}]\n";
    pipeline.write(Pipeline::FILE, pipeline.text() + expecting_no_writes);
    pipeline.command("test", &[]).exits(1).mentions(&written[..3]);
}

#[test]
fn the_servers_get_the_real_values_and_the_debug_log_routes_and_doctor_do_not() {
    let Deployed { input, output, redis, pipeline } = Deployed::new(PASS);
    let pipeline = pipeline.env("ETL_LOG_LEVEL", "debug");
    let etl = pipeline.running();

    input.send(json!({"id": 1}));

    etl.wait_eq("the list", ["argument-s3cret"], || redis.list("list"));
    assert_eq!(redis.get("latest:1").as_deref(), Some("value-s3cret"));
    let message = etl.wait_some("the message", PATIENCE, || output.records().pop());
    assert_eq!(message.headers["origin"], "header-s3cret");
    assert_routes_are_clean(&etl);
    assert_clean("doctor", &pipeline.command("doctor", &[]).success().output());

    redis.kill();
    input.send(json!({"id": 2}));
    etl.wait_for_stall(&["redis main"]);
    assert_routes_are_clean(&etl);
    assert_clean("doctor", &pipeline.command("doctor", &[]).exits(1).output());
    assert_clean("the log", &etl.log());
}

#[test]
fn a_command_that_redis_rejects_is_listed_without_its_hidden_argument() {
    let job = Deployed::new(PASS);
    job.redis.run(&["SET", "list", "not a list"]);
    job.input.send(json!({"id": 1}));

    assert_clean("the log", &job.pipeline.run_to_end().output());
    let listed = job.pipeline.command("dead-letters list", &[]).success().mentions(&["WRONGTYPE"]);
    assert_clean("the dead letters", &listed.output());

    job.redis.run(&["DEL", "list"]);
    job.pipeline.command("dead-letters replay", &[]).success();
    assert_eq!(job.redis.list("list"), ["argument-s3cret"]);
}

#[test]
fn a_param_that_a_script_logs_is_stars_in_either_format() {
    let job = Deployed::new("function process(_, ctx) etl.log.warn(tell(ctx.params)) end");

    for format in ["text", "json"] {
        job.input.send(json!({"id": 1}));
        let outcome = job.pipeline.command("run", &["--until-end", "--log-format", format]).success();

        assert_told_with_stars("the log", &outcome.stderr);
    }
}

#[test]
fn a_param_in_a_scripts_error_is_stars_in_the_log_the_dead_letters_and_the_stall() {
    let job = Deployed::new("function process(_, ctx) error(tell(ctx.params)) end");
    let pipeline = job.pipeline.set("dead_letters.max_consecutive=2");
    job.input.send_all([1, 2, 3].map(|id| json!({"id": id})));
    let etl = pipeline.start();

    etl.wait_for_stall(&["max_consecutive"]);
    etl.wait_eq("the dead letters", 2, || job.redis.dead_letters(&pipeline.name).len());

    etl.wait_for_log(&["told"]);
    assert_told_with_stars("the log", &etl.log());
    assert_routes_are_clean(&etl);
    for args in [&[][..], &["--json"]] {
        let listed = pipeline.command("dead-letters list", args).success();
        assert_told_with_stars("the dead letters", &listed.output());
    }
}

const FAILING_INIT: &str = "function process() end function init(params) error(tell(params)) end";

#[test]
fn a_param_in_the_error_of_an_init_is_stars_for_every_command() {
    let job = Deployed::new(FAILING_INIT);

    for (command, args) in [("validate", &[][..]), ("preview", &["--input", "-"]), ("run", &[])] {
        assert_told_with_stars(command, &job.pipeline.command(command, args).exits(2).output());
    }
}

#[test]
fn a_param_in_the_error_of_a_reloaded_init_is_stars_in_the_status() {
    let job = Deployed::new(PASS);
    let etl = job.pipeline.running();

    job.pipeline.write("clean.lua", format!("{TELL}{FAILING_INIT}"));
    etl.signal(Signal::Hangup);

    etl.wait_for_log(&["the reload was refused"]);
    etl.wait_until("the warning", || etl.status()["warnings"].to_string().contains("told"));
    assert_told_with_stars("the warnings", &etl.status()["warnings"].to_string());
    assert_routes_are_clean(&etl);
    assert_clean("the log", &etl.log());
}

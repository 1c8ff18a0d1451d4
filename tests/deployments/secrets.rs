//! No password shows anywhere. Every password here contains [`SECRET`].

use super::tally::Tally;
use crate::support::*;

const SECRET: &str = "s3cret";

#[test]
fn no_password_is_in_the_log_or_a_route_of_a_healthy_or_stalled_process() {
    assert!(Kafka::PASSWORD.contains(SECRET));
    let tally = Tally::new();
    let home = Redis::start_with(&["--requirepass", "home-s3cret"]);
    let target = Redis::start_with(&["--requirepass", "url-s3cret"]);
    let pipeline = tally
        .pipeline(&format!(
            r#"
            kafka:
              brokers: "{}"
              sasl: {{mechanism: plain, username: {}, password: {}}}
            redis:
              home: {{url: "{}", password: home-s3cret}}
              main: {{url: "redis://:url-s3cret@{}"}}
            "#,
            Kafka::shared().address(Listener::Sasl),
            Kafka::USERNAME,
            Kafka::PASSWORD,
            home.url(),
            target.address(),
        ))
        .env("ETL_LOG_LEVEL", "debug");
    let etl = pipeline.running();
    let assert_routes_are_clean = || {
        for route in ["/", "/health", "/ready", "/status", "/metrics"] {
            let (_, body) = etl.get(route);
            assert!(!body.contains(SECRET), "{route} shows a password: {body}");
        }
    };
    tally.send(24);
    tally.wait_until_exact(&etl, &target);
    assert_routes_are_clean();

    target.kill();
    tally.send(24);
    etl.wait_for_stall(&["redis main", &target.address()]);
    assert_routes_are_clean();

    etl.kill();
    assert!(!etl.log().contains(SECRET), "the log shows a password:\n{}", etl.log());
}

#[test]
fn a_server_that_cannot_be_reached_is_named_without_the_password_in_its_url() {
    let (tally, nowhere) = (Tally::new(), Port::reserve());
    let address = nowhere.address();

    for url in [
        format!("redis://etl:url-s3cret@{address}"),
        format!("redis-cluster://etl:url-s3cret@{address}"),
        format!("redis-sentinel://etl:url-s3cret@{address}/main"),
    ] {
        let pipeline = tally.pipeline("runtime: {startup_timeout: 2s}").redis(&url);

        pipeline.command("run", &[]).exits(3).never_mentions(SECRET);
    }
}

mod offline {
    use super::*;

    fn job(connections: &str) -> Pipeline {
        let rest = r#"
            sources: [{name: events, topic: events}]
            sinks: [{name: count, redis: main, commands: [[INCR, total]]}]
        "#;
        Pipeline::new(&(dedent(connections) + &dedent(rest)))
    }

    #[test]
    fn the_printed_config_has_no_password_from_any_layer() {
        let pipeline = job(r#"
            kafka:
              brokers: "${BROKERS}"
              sasl: {mechanism: plain, username: etl, password: "${PW}"}
              properties: {ssl.key.password: property-s3cret}
            redis:
              main: {url: "redis://etl:url-s3cret@127.0.0.1:7001"}
              filed: {url: "redis://127.0.0.1:7002", password_file: password.txt}
              overridden: {url: "redis://127.0.0.1:7003"}
              watched:
                url: "redis-sentinel://127.0.0.1:7004/main"
                password: literal-s3cret
                sentinel_password: sentinel-s3cret
        "#)
        .env("PW", "variable-s3cret")
        .file("password.txt", "file-s3cret")
        .set("redis.overridden.password=flag-s3cret");

        let printed = pipeline.command("validate", &["--print"]).success();

        printed.mentions(&["127.0.0.1:7001", "127.0.0.1:7004"]).never_mentions(SECRET);
    }

    #[test]
    fn an_error_on_or_beside_a_line_with_a_password_does_not_quote_it() {
        for connections in [
            r#"redis: {main: {url: "redis://127.0.0.1", password: line-s3cret, conect_timeout: 1s}}"#,
            r#"redis: {main: {url: "redis://etl:url-s3cret@127.0.0.1", connect_timeout: 30}}"#,
            r#"redis: {main: {url: "redis://etl:url-s3cret@127.0.0.1:port"}}"#,
            r#"redis: {main: {url: "reddis://etl:url-s3cret@127.0.0.1"}}"#,
            r#"redis: {main: {url: "redis://127.0.0.1", password: unclosed-s3cret"#,
            "redis:\n  main:\n    password: above-s3cret\n    url: 7\n    sentinel_password: below-s3cret",
        ] {
            let refusal = job(connections).command("validate", &[]).exits(2);

            refusal.mentions(&[Pipeline::FILE]).never_mentions(SECRET);
        }
    }

    #[test]
    fn a_bad_url_from_a_variable_is_refused_without_its_password() {
        let pipeline = job("").redis("redis://etl:url-s3cret@127.0.0.1:port");

        pipeline.command("validate", &[]).exits(2).mentions(&["url"]).never_mentions(SECRET);
    }
}

//! TLS, passwords and ACL users towards Redis.

use super::refusal::{assert_no_handshake, assert_wrong_credentials};
use super::tally::Tally;
use crate::support::*;

/// The job, with these `options` on its only connection.
fn job(tally: &Tally, url: &str, options: &str) -> Pipeline {
    tally.pipeline(&format!("redis: {{main: {{url: {url:?}, {options}}}}}"))
}

#[track_caller]
fn assert_works(tally: &Tally, pipeline: &Pipeline, store: &impl Store) {
    tally.send(24);
    pipeline.run_to_end();
    tally.assert_exact(store);
}

fn trusting_the_test_authority() -> String {
    format!("tls: {{ca_file: {:?}}}", Certificates::shared().ca_file)
}

#[test]
fn tls_works() {
    let (tally, redis) = (Tally::new(), Redis::start_tls(&Certificates::shared().server, false));

    assert_works(&tally, &job(&tally, &redis.tls_url(), &trusting_the_test_authority()), &redis);
}

#[test]
fn mutual_tls_works_with_a_client_certificate_and_not_without() {
    let Certificates { ca_file, server, client: Identity { cert_file, key_file }, .. } =
        Certificates::shared();
    let (tally, redis) = (Tally::new(), Redis::start_tls(server, true));
    let tls = format!("tls: {{ca_file: {ca_file:?}, cert_file: {cert_file:?}, key_file: {key_file:?}}}");

    assert_no_handshake(job(&tally, &redis.tls_url(), &trusting_the_test_authority()), &["redis main"]);
    assert_works(&tally, &job(&tally, &redis.tls_url(), &tls), &redis);
}

#[test]
fn a_certificate_from_an_unknown_authority_is_refused_by_default() {
    let (tally, redis) = (Tally::new(), Redis::start_tls(&Certificates::shared().server, false));

    assert_no_handshake(job(&tally, &redis.tls_url(), ""), &["redis main", "certificate"]);
    assert_eq!(redis.keys("*"), [""; 0]);
}

#[test]
fn a_certificate_for_another_host_is_refused() {
    let (tally, redis) = (Tally::new(), Redis::start_tls(&Certificates::shared().misnamed_server, false));
    let pipeline = job(&tally, &redis.tls_url(), &trusting_the_test_authority());

    assert_no_handshake(pipeline, &["redis main", "certificate"]);
    assert_eq!(redis.keys("*"), [""; 0]);
}

#[test]
fn a_password_file_is_read_without_its_last_line_break() {
    let (tally, redis) = (Tally::new(), Redis::start_with(&["--requirepass", "a #b$c"]));
    let pipeline = job(&tally, &redis.url(), "password_file: secrets/redis");
    pipeline.write("secrets/redis", "a #b$c\n");

    assert_works(&tally, &pipeline, &redis);
}

#[test]
fn a_user_and_a_percent_encoded_password_may_be_in_the_url() {
    let (tally, redis) = (Tally::new(), Redis::start_with(&["--requirepass", "for-the-test"]));
    redis.add_user("etl", "p@ss/w:rd", "~* &* +@all");
    let url = format!("redis://etl:p%40ss%2Fw%3Ard@{}", redis.address());

    assert_works(&tally, &job(&tally, &url, ""), &redis);
}

#[test]
fn a_wrong_or_missing_password_ends_the_start_at_once_and_says_so() {
    let (tally, redis) = (Tally::new(), Redis::start_with(&["--requirepass", "right-s3cret"]));

    for options in ["password: mistyped-s3cret", "username: nobody, password: right-s3cret", ""] {
        assert_wrong_credentials(&job(&tally, &redis.url(), options), "redis main").never_mentions("s3cret");
    }
}

#[test]
fn a_wrong_password_for_a_target_ends_the_start_too() {
    let (tally, home) = (Tally::new(), Redis::start());
    let target = Redis::start_with(&["--requirepass", "right-s3cret"]);

    assert_wrong_credentials(&tally.away(&home, &target.url(), "password: mistyped"), "redis main");
}

#[test]
fn sentinels_and_their_servers_each_take_a_password_of_their_own() {
    let tally = Tally::new();
    let sentinel = Sentinel::start_with(0, Some("server-s3cret"), Some("sentinel-s3cret"));
    let with = |password: &str| job(&tally, &sentinel.url(), &format!("password: server-s3cret, {password}"));

    assert_wrong_credentials(&with("sentinel_password: mistyped-s3cret"), "sentinel")
        .never_mentions("s3cret");

    let pipeline = with("sentinel_password_file: sentinel.secret").file("sentinel.secret", "sentinel-s3cret");
    assert_works(&tally, &pipeline, &sentinel);
}

#[test]
fn an_acl_user_without_dangerous_commands_works_on_a_cluster() {
    let (tally, cluster) = (Tally::new(), Cluster::start_with(0, &["--requirepass", "for-the-test"]));
    for node in &cluster.nodes {
        node.add_user("etl", "etl-s3cret", "~* +@all -@dangerous");
    }

    assert_works(&tally, &job(&tally, &cluster.url(), "username: etl, password: etl-s3cret"), &cluster);
}

#[test]
fn an_acl_user_without_dangerous_commands_works_behind_sentinel() {
    let (tally, sentinel) = (Tally::new(), Sentinel::start_with(0, Some("for-the-test"), None));
    sentinel.primary().add_user("etl", "etl-s3cret", "~* +@all -@dangerous");

    assert_works(&tally, &job(&tally, &sentinel.url(), "username: etl, password: etl-s3cret"), &sentinel);
}

#[test]
fn a_target_that_denies_a_records_second_command_gets_neither_until_it_allows_both() {
    let (tally, home, target) = (Tally::new(), Redis::start(), Redis::start());
    target.add_user("etl", "etl-s3cret", "~* +@all -@dangerous");
    let pipeline = tally.away(&home, &target.url(), "username: etl, password: etl-s3cret");
    let etl = pipeline.running();

    target.run(&["ACL", "SETUSER", "etl", "-rpush"]);
    tally.send(24);
    etl.wait_for_stall(&["tally", "redis main", "RPUSH"]);
    assert_eq!(target.keys("total:*"), [""; 0]);
    target.run(&["ACL", "SETUSER", "etl", "+rpush"]);

    tally.finish(etl, &target);
    assert_eq!(home.dead_letters(&pipeline.name), []);
}

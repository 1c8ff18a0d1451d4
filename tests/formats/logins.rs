//! Passwords, tokens and TLS on the way to a registry.

use super::*;

/// A pipeline with one record to read, whose `schema_registry` has these `keys` beside its URL.
fn job(registry: &Registry, keys: &str) -> (Topic, Redis, Pipeline) {
    registry.register(sample("avro id").entry());
    let yaml =
        format!("schema_registry: {{url: \"{}\", {keys}}}\n{}", registry.url(), reading("format: avro"));
    deploy(Pipeline::new(&yaml), &[&framed_id(1)])
}

#[track_caller]
fn assert_reads(registry: &Registry, keys: &str) {
    let (_topic, redis, pipeline) = job(registry, keys);

    pipeline.run_to_end().never_mentions("s3cret");

    assert_eq!(stored(&redis), [json!({"id": 1})]);
}

#[test]
fn a_password_is_sent_to_a_registry_below_a_path() {
    let registry = Registry::start().under("/apis/ccompat/v7");
    registry.require_password("etl", "s3cret:/é");

    assert_reads(&registry, "username: etl, password: 's3cret:/é'");
}

#[test]
fn a_token_and_a_client_certificate_are_sent_over_tls() {
    let Certificates { ca_file, server, client, .. } = Certificates::shared();
    let registry = Registry::start_tls(server, true);
    registry.require_token("s3cret");

    let tls =
        format!("{{ca_file: {ca_file}, cert_file: {}, key_file: {}}}", client.cert_file, client.key_file);
    assert_reads(&registry, &format!("token: s3cret, tls: {tls}"));
}

/// The file `secret` is out of date at first, and the registry wants `new-s3cret`.
fn stalls_until_the_file_is_mended(registry: &Registry, keys: &str) {
    let (_topic, redis, pipeline) = job(registry, &format!("timeout: 1s, {keys}"));
    pipeline.write("secret", "old-s3cret\n");
    let etl = pipeline.start();
    etl.wait_for_stall(&["schema registry", &registry.url(), "401"]);
    assert!(!etl.status().to_string().contains("s3cret"));

    pipeline.write("secret", "new-s3cret\n");

    etl.wait_eq("the records", [json!({"id": 1})], || stored(&redis));
    recovers(&etl);
    etl.stop().never_mentions("s3cret");
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_wrong_password_stalls_until_its_file_is_mended() {
    let registry = Registry::start();
    registry.require_password("etl", "new-s3cret");

    stalls_until_the_file_is_mended(&registry, "username: etl, password_file: secret");
}

#[test]
fn an_expired_token_stalls_until_its_file_is_mended() {
    let registry = Registry::start();
    registry.require_token("new-s3cret");

    stalls_until_the_file_is_mended(&registry, "token_file: secret");
}

#[test]
fn a_certificate_of_another_authority_or_host_is_a_stall_and_gets_no_request() {
    let shared = Certificates::shared();

    for identity in [&Certificates::generate().server, &shared.misnamed_server] {
        let registry = Registry::start_tls(identity, false);
        let (_topic, _redis, pipeline) =
            job(&registry, &format!("timeout: 1s, tls: {{ca_file: {}}}", shared.ca_file));

        pipeline.start().wait_for_stall(&["schema registry", &registry.url(), "certificate"]);

        assert_eq!(registry.requests(), [""; 0]);
    }
}

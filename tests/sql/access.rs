//! Logins, TLS and grants, and what `doctor` and the start say of a database that does not fit.

use super::*;

on_both_servers!(
    what_is_missing_is_found_by_doctor_and_at_the_start,
    a_user_who_may_create_no_table_has_two_remedies,
    tls_is_verified_and_a_changed_password_file_is_read_again,
);

const PEOPLE: &str = "create table people (id int primary key, name varchar(9) not null, age int)";

/// Both commands fail, and mention the facts.
#[track_caller]
fn assert_refused(pipeline: &Pipeline, facts: &[&str]) {
    for command in ["doctor", "run"] {
        pipeline.command(command, &[]).exits(1).mentions(facts);
    }
}

fn what_is_missing_is_found_by_doctor_and_at_the_start(kind: SqlKind) {
    let rig = Rig::new(kind, PEOPLE);
    let sinks = [
        ("insert: {table: peeple}", "the table peeple does not exist"),
        ("insert: {table: people, columns: {id: 1, nmae: x}}", "no column `nmae`; it has id, name, age"),
        ("upsert: {table: people, key: age}", "no primary key or unique index on exactly (age)"),
        ("upsert: {table: people, key: id, add: name}", "`name` of people is not a number"),
    ];
    for (sink, fact) in sinks {
        assert_refused(&rig.pipeline(&format!("sinks: [{{name: out, {sink}}}]")), &["sink out", fact]);
    }
    let unfilled = rig.pipeline("sinks: [{name: out, insert: {table: people, columns: {id: 1}}}]");
    unfilled.command("doctor", &[]).success().mentions(&["people needs a value for name", "will be created"]);
    assert!(rig.database.session().try_run("select * from etl_markers").is_err(), "doctor writes nothing");
    let elsewhere = unfilled.env("SQL_URL", &rig.database.url().replace("/shop", "/shoop"));
    assert_refused(&elsewhere, &["shoop", "sql.shop.url"]);

    rig.database.add_user("app", "pw");
    rig.database.run(
        "create table tiers (id int, tier int); grant update on tiers to app; grant select on people to app",
    );
    let pipeline = rig
        .pipeline(
            r#"
            sql: {shop: {url: "${SQL_URL}", delivery: at_least_once}}
            stages: [{name: tier, lookup: {table: tiers, match: {id: "{{ id }}"}, into: tier}}]
            sinks: [{name: out, upsert: {table: people, key: id, columns: {id: "{{ id }}", name: Ann}}}]
            "#,
        )
        .env("SQL_URL", &rig.database.url_as("app:pw"));
    for (place, grant) in [
        ("stage tier", "select on tiers"),
        ("deleting from people", "delete on people"),
        ("writing to people", "insert, update on people"),
    ] {
        assert_refused(&pipeline, &[place, "denied"]);
        rig.database.run(&format!("grant {grant} to app"));
    }
    pipeline.command("doctor", &[]).success().mentions(&["sql shop", "stage tier", "sink out"]);
    rig.topic.send(json!({"id": 1}));
    pipeline.run_to_end();
    assert_eq!(rig.database.rows("select * from people"), ["1|Ann|NULL"]);
}

fn a_user_who_may_create_no_table_has_two_remedies(kind: SqlKind) {
    let rig = Rig::new(kind, PEOPLE);
    rig.database.add_user("app", "pw");
    rig.database.run("grant insert on people to app");
    rig.database.run(kind.pick("revoke create on schema public from public", "select 1"));
    let pipeline = || {
        rig.pipeline("sinks: [{name: out, insert: {table: people}}]")
            .env("SQL_URL", &rig.database.url_as("app:pw"))
    };
    rig.topic.send(json!({"id": 1, "name": "Ann"}));
    assert_refused(&pipeline(), &["etl_markers", "may not create", "delivery: at_least_once"]);

    pipeline().set("sql.shop.delivery=at_least_once").run_to_end();
    assert_eq!(rig.database.rows("select id from people"), ["1"]);

    let refusal = pipeline().command("run", &[]).stderr;
    let statement = refusal.split('`').find(|part| part.starts_with("CREATE TABLE")).expect("a statement");
    rig.database.run(&format!("{statement}; delete from people; grant select on etl_markers to app"));
    assert_refused(&pipeline(), &["etl_markers", "denied", "SELECT, INSERT, UPDATE and DELETE"]);
    rig.database.run("grant insert, update, delete on etl_markers to app");
    pipeline().run_to_end();
    assert_eq!(rig.database.rows("select id from people"), ["1"]);
}

fn tls_is_verified_and_a_changed_password_file_is_read_again(kind: SqlKind) {
    let rig =
        Rig { database: kind.start_tls(PEOPLE), redis: Redis::start(), topic: Kafka::shared().topic(1) };
    rig.database.add_user("secure", "first secret");
    rig.database.run(kind.pick(
        "alter user secure superuser",
        "grant all on shop.* to secure; alter user secure require x509",
    ));
    let pipeline = |tls: &str, password: &str| {
        let yaml = r#"
            sql: {shop: {url: "${SQL_URL}", password_file: password, tls: TLS}}
            sinks: [{name: out, insert: {table: people}}]
        "#;
        rig.pipeline(&yaml.replace("TLS", tls))
            .env("SQL_URL", &rig.database.url_as("secure"))
            .file("password", password)
    };
    let (Certificates { ca_file, client, .. }, stranger) = (Certificates::shared(), Certificates::generate());
    let trusting = |ca_file: &str| {
        format!("{{ca_file: {ca_file}, cert_file: {}, key_file: {}}}", client.cert_file, client.key_file)
    };

    assert_refused(&pipeline(&trusting(&stranger.ca_file), "first secret"), &["certificate", "sql.shop.tls"]);
    assert_refused(
        &pipeline("false", "first secret"),
        &[kind.pick("sql.shop.tls", "whether the user needs TLS")],
    );
    let wrong = pipeline(&trusting(ca_file), "wrong secret");
    wrong
        .command("run", &[])
        .exits(1)
        .mentions(&["the login was refused", "sql.shop.password"])
        .never_mentions("wrong secret");

    let pipeline = pipeline(&trusting(ca_file), "first secret");
    let etl = pipeline.running();
    rig.database
        .run(kind.pick("alter user secure password 'second'", "alter user secure identified by 'second'"));
    rig.database.close_connections();
    rig.topic.send(json!({"id": 1, "name": "Ann"}));
    etl.wait_for_stall(&["the login was refused"]);
    pipeline.write("password", "second\n");
    etl.wait_eq("the rows", ["1"], || rig.database.rows("select id from people"));
    etl.signal(Signal::Hangup);
    etl.wait_for_log(&["reloaded pipeline.yaml"]);
}

#[test]
fn a_table_without_transactions_is_refused() {
    let rig = Rig::new(
        SqlKind::Mysql,
        "create table people (id int) engine = MyISAM; create view shown as select * from people",
    );
    assert_refused(&rig.pipeline("sinks: [{name: out, insert: {table: shown}}]"), &["shown is a view"]);
    assert_refused(
        &rig.pipeline("sinks: [{name: out, insert: {table: people}}]"),
        &["MyISAM", "make it InnoDB"],
    );
}

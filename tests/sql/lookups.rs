//! Lookups: batches, misses, the cache and the bounds.

use super::*;

on_both_servers!(
    a_lookup_finds_one_row_or_misses_or_says_why_not,
    a_batch_is_one_query_and_the_cache_spares_it,
    large_rows_come_in_parts_and_one_over_the_limit_is_a_dead_letter,
    an_outage_is_a_stall_and_never_a_miss,
);

const CUSTOMERS: &str = "
    create table customers (id bigint, region varchar(9), name text, tier int, primary key (id, region));
    insert into customers values (0, 'eu', 'Nil', 0), (1, 'eu', 'Ann', 3), (1, 'us', 'Bob', null), (2, 'eu', 'Cy', 1),
      (9007199254740992, 'eu', 'Even', 1), (9007199254740993, 'eu', 'Odd', 1)";

/// Lists what `lookup` has put in each record.
fn looking_up(rig: &Rig, lookup: &str) -> Pipeline {
    rig.pipeline(&format!(
        r#"
        stages:
          - {{name: customer, timeout: "${{TIMEOUT:-5s}}", lookup: {{table: customers, into: found, {lookup}}}}}
          - {{name: show, lua: {{source: "function process(e) return {{found = e.found or 'none'}} end"}}}}
        sinks: [{{name: out, commands: [[RPUSH, found, "{{{{ found }}}}"]]}}]
        "#
    ))
}

fn found(rig: &Rig) -> Vec<Value> {
    rig.redis.list("found").iter().map(|text| serde_json::from_str(text).unwrap_or(json!(text))).collect()
}

fn a_lookup_finds_one_row_or_misses_or_says_why_not(kind: SqlKind) {
    let rig = Rig::new(kind, CUSTOMERS);
    let ids = [json!(1), json!(7), json!(null), json!("two"), json!("2"), json!(9_007_199_254_740_993_i64)];
    rig.topic.send_all(ids.map(|id| json!({"id": id, "region": "eu"})));

    let by_both =
        looking_up(&rig, r#"match: {id: "{{ id }}", region: "{{ region }}"}, columns: [name, tier]"#);
    by_both.run_to_end();
    let [ann, cy, odd] =
        [("Ann", 3), ("Cy", 1), ("Odd", 1)].map(|(name, tier)| json!({"name": name, "tier": tier}));
    assert_eq!(found(&rig), [ann, json!("none"), json!("none"), cy, odd]);
    rig.assert_errors(
        &by_both,
        &[(3, "`customers(id = two, region = eu)`: column `id`: `two` is not a whole number")],
    );

    rig.redis.run(&["DEL", "found"]);
    let by_id = looking_up(&rig, r#"match: {id: "{{ id }}"}, columns: name, on_miss: error"#);
    by_id.run_to_end();
    assert_eq!(found(&rig), [json!({"name": "Cy"}), json!({"name": "Odd"})]);
    let errors = [
        (0, "several rows match"),
        (1, "nothing was found at `customers(id = 7)`"),
        (2, "missing or null"),
        (3, "two"),
    ];
    rig.assert_errors(&by_id, &errors);
}

fn a_batch_is_one_query_and_the_cache_spares_it(kind: SqlKind) {
    let rig = Rig::new(kind, CUSTOMERS);
    // Each run of a query takes one number from the counter.
    rig.database.run(kind.pick(
        "alter table customers rename to stored; create sequence queries;
         create view customers as select * from stored where (select nextval('queries')) > 0",
        "select 1",
    ));
    let queries = || {
        let counted = rig
            .database
            .rows(kind.pick("select last_value from queries", "show global status like 'Com_stmt_execute'"));
        counted[0].rsplit('|').next().unwrap().parse::<i64>().unwrap()
    };
    rig.topic.send_all((0..5_000).map(|id| json!({"id": id + 2})));
    let pipeline =
        looking_up(&rig, r#"match: {id: "{{ id }}"}, columns: name, on_miss: drop, cache: {ttl: 1h}"#);
    let etl = pipeline.set("runtime.workers=1");
    let etl = etl.running();
    etl.wait_eq("the records that were looked up", 5_000, || {
        entry(&etl, "stages", "name", "customer")["in"].as_i64().unwrap()
    });
    etl.wait_eq("the offset", 5_000, || listed(&etl, "tasks")[0]["offset"].as_i64().unwrap_or(0));
    assert!((2..250).contains(&queries()), "{} queries", queries());

    let _lock = rig.database.lock(kind.pick("stored", "customers"));
    rig.topic.send_all([json!({"id": 77}), json!({"id": 2})]);
    etl.wait_eq("the rows found", [json!({"name": "Cy"}), json!({"name": "Cy"})], || found(&rig));
}

fn large_rows_come_in_parts_and_one_over_the_limit_is_a_dead_letter(kind: SqlKind) {
    let row = |id: i64| format!("({id}, repeat('x', {}))", if id == 5 { 1_500_000 } else { 900_000 });
    let rows: Vec<_> = (0..12).map(row).collect();
    let schema =
        format!("create table customers (id int primary key, name {})", kind.pick("text", "mediumtext"));
    let rig = Rig::new(kind, &format!("{schema}; insert into customers values {}", rows.join(", ")));
    rig.topic.send_all((0..12).map(|id| json!({"id": id})));
    let pipeline = rig.pipeline(
        r#"
        stages:
          - {name: customer, lookup: {table: customers, match: {id: "{{ id }}"}, into: found, max_answer: 1MiB}}
          - {name: measure, lua: {source: "function process(e) return {id = e.found.id, length = #e.found.name} end"}}
        sinks: [{name: out, commands: [[RPUSH, found, "{{ id }} {{ length }}"]]}]
        "#,
    );
    pipeline.run_to_end();
    assert_eq!(
        rig.redis.list("found"),
        (0..12).filter(|id| *id != 5).map(|id| format!("{id} 900000")).collect::<Vec<_>>()
    );
    rig.assert_errors(&pipeline, &[(5, "more than max_answer (1MiB)")]);
}

fn an_outage_is_a_stall_and_never_a_miss(kind: SqlKind) {
    let rig = Rig::new(kind, CUSTOMERS);
    let proxy = Proxy::to(&rig.database.address());
    let pipeline = looking_up(&rig, r#"match: {id: "{{ id }}"}, columns: name"#)
        .env("SQL_URL", &rig.database.url_at(&proxy.address()))
        .env("TIMEOUT", "1s");
    let etl = pipeline.running();
    let through = |count: usize| {
        etl.wait_eq("the rows found", vec![json!({"name": "Cy"}); count], || found(&rig));
        recovers(&etl);
    };

    proxy.set(Fault::Refuse);
    rig.topic.send(json!({"id": 2}));
    named_within(&etl, secs(1), &["customer", "sql shop", "cannot connect"]);
    proxy.set(Fault::None);
    through(1);

    let lock = rig.database.lock("customers");
    rig.topic.send(json!({"id": 2}));
    named_within(&etl, secs(1), &["customers", "waits for a lock", "stages.customer.timeout"]);
    drop(lock);
    through(2);

    rig.database.run("alter table customers rename to gone");
    rig.topic.send(json!({"id": 2}));
    etl.wait_for_stall(&["the table customers does not exist"]);
    rig.database.run("alter table gone rename to customers");
    through(3);
}

#[test]
fn a_key_that_postgres_refuses_is_one_dead_letter() {
    let rig = Rig::new(
        SqlKind::Postgres,
        "create table customers (id uuid primary key, name text);
         insert into customers values ('123e4567-e89b-12d3-a456-426614174000', 'Ann')",
    );
    let good = "123E4567-E89B-12D3-A456-426614174000";
    rig.topic.send_all([good, "no uuid", good].map(|id| json!({"id": id})));
    let pipeline = looking_up(&rig, r#"match: {id: "{{ id }}"}, columns: name"#);
    pipeline.run_to_end();
    assert_eq!(found(&rig), vec![json!({"name": "Ann"}); 2]);
    rig.assert_errors(&pipeline, &[(1, "invalid input syntax for type uuid")]);
}

#[test]
fn mysql_compares_text_as_its_column_does() {
    let rig = Rig::new(
        SqlKind::Mysql,
        "create table customers (id varchar(3) character set latin1 primary key, name text);
         insert into customers values ('abc', 'Ann'), ('?', 'Bob')",
    );
    rig.topic.send_all(["ABC", "abcd", "😀"].map(|id| json!({"id": id})));
    looking_up(&rig, r#"match: {id: "{{ id }}"}, columns: name"#).run_to_end();
    assert_eq!(found(&rig), [json!({"name": "Ann"}), json!("none"), json!("none")]);
}

//! From PostgreSQL, through Debezium, Avro and a real registry, to Redis, with no script.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use super::*;

type Rows = BTreeMap<String, BTreeMap<String, String>>;

/// Each tenth row has columns that are too large to be logged unless they change. Debezium drops the last
/// zeros of a number that has no fixed scale, so `ratio` has none.
const ACCOUNTS: &str = "
    create table accounts (
      id bigint primary key, name text, balance numeric(12, 2), ratio numeric, born date, seen timestamp,
      notes text, scores int[]
    );
    alter table accounts alter notes set storage external, alter scores set storage external;
    create function open_accounts(first int, last int) returns void language sql as $$
      insert into accounts (id, name, balance, ratio, born, seen, notes, scores)
      select n, 'Åse ' || n, n * 1.25 - 300, trim_scale(n / 7.0), date '1960-01-01' + n,
        timestamp '2025-01-31' + n * interval '1.001 s',
        case when n % 10 = 0 then repeat(md5(n::text), 100) end,
        case when n % 10 = 0 then array_fill(n, array[600]) end
      from generate_series(first, last) n
    $$;
    select open_accounts(1, 500);
";

/// Inserts, updates, deletes and key changes. No row with large columns changes its key, since Debezium does
/// not send them for the new one.
fn changes(round: u32) -> String {
    let (first, last, picked) = (round * 100 + 501, round * 100 + 600, round % 23);
    format!(
        "select open_accounts({first}, {last});
         update accounts set balance = balance + 0.01, seen = seen + '0.25 s' where id % 23 = {picked};
         update accounts set born = null, name = name || '!' where id % 97 = {picked};
         update accounts set notes = repeat(md5(notes), 100) where id % 230 = {picked} * 10;
         delete from accounts where id % 101 = {picked};
         update accounts set id = id + 9007199254740993 where id = {first} - 99 and notes is null;"
    )
}

/// The hashes that `table` should give, as PostgreSQL itself writes each value.
fn rows_of(postgres: &Postgres, table: &str) -> Rows {
    let rows = postgres.rows(&format!(
        "select '{table}:' || id as key, (
           select json_object_agg(key, case key
             when 'seen' then value || 'Z' when 'scores' then replace(value, ' ', '') else value end)
           from jsonb_each_text(to_jsonb({table})) where value is not null
         ) as hash from {table}"
    ));
    let read = |row: Value| serde_json::from_value(json!([row["key"], row["hash"]])).unwrap();
    rows.into_iter().map(read).collect()
}

/// The first key at which Redis is not as `rows`.
fn difference(redis: &Redis, table: &str, rows: &Rows) -> Option<String> {
    if let Some(extra) = redis.keys(&format!("{table}:*")).into_iter().find(|key| !rows.contains_key(key)) {
        return Some(format!("{extra} is in Redis alone"));
    }
    let (key, row) = rows.iter().find(|(key, row)| redis.hash(key) != **row)?;
    Some(format!("{key} is {:?}, not {row:?}", redis.hash(key)))
}

#[track_caller]
fn wait_until_equal(etl: &Etl, redis: &Redis, postgres: &Postgres, table: &str) {
    let rows = rows_of(postgres, table);
    etl.wait_eq(&format!("the difference from {table}"), None, || difference(redis, table, &rows));
}

#[test]
#[ignore = "starts PostgreSQL, Debezium and a registry: `make test-debezium`"]
fn redis_equals_the_table_after_changes_a_new_column_and_kills() {
    let yaml = r#"
        schema_registry: {url: "${REGISTRY_URL}"}
        sources: [{name: changes, topic: "${TOPIC}", format: avro, envelope: debezium}]
        sinks:
          - {name: cache, hset: {key: "accounts:{{ id }}"}}
          - {name: count, commands: [[INCR, writes]]}
    "#;
    let (kafka, postgres, registry, redis) =
        (Kafka::shared(), Postgres::start_logical(), Apicurio::start(), Redis::start());
    postgres.run(ACCOUNTS);
    let topic = kafka.topic_named("bank.public.accounts");
    topic.create(3, &[]);
    let connect = Connect::start(kafka, &[Connector::debezium("bank", &postgres).avro(&registry)]);
    let pipeline =
        Pipeline::new(yaml).between(&topic, &redis).env("REGISTRY_URL", &registry.url()).short_session();
    let etl = pipeline.start();
    wait_until_equal(&etl, &redis, &postgres, "accounts");

    let round = AtomicU32::new(0);
    let load = || {
        let writes = redis.number("writes");
        postgres.run(&changes(round.fetch_add(1, Ordering::Relaxed)));
        eventually("a write", PATIENCE, || redis.number("writes") > writes);
    };
    let etl = under_load(load, || {
        (0..4).fold(etl, |etl, kills| {
            if kills == 2 {
                postgres.run("alter table accounts add column city text; update accounts set city = 'Oslo' where id < 99");
            }
            let enough = round.load(Ordering::Relaxed) + 5;
            etl.wait_until("more changes", || round.load(Ordering::Relaxed) >= enough);
            etl.kill();
            pipeline.start()
        })
    });

    wait_until_equal(&etl, &redis, &postgres, "accounts");
    connect.assert_healthy();
    assert_eq!(redis.hash("accounts:50")["city"], "Oslo");
    assert_eq!(redis.dead_letters(&pipeline.name), []);
    // Every record is a write, but for each tombstone and the delete before it.
    let records = topic.records();
    let deletes = records.iter().filter(|record| record.value.is_none()).count();
    assert!(deletes > 100, "only {deletes} deletes");
    etl.wait_eq("the writes", (records.len() - 2 * deletes) as i64, || redis.number("writes"));
}

#[test]
#[ignore = "starts PostgreSQL, Debezium and a registry: `make test-debezium`"]
fn a_pattern_takes_in_a_new_table_and_a_truncate_empties_only_its_own() {
    let yaml = r#"
        schema_registry: {url: "${REGISTRY_URL}"}
        sources:
          - {name: changes, topic_pattern: '.*shop\..*', format: avro, envelope: debezium, on_truncate: delete}
        sinks: [{name: cache, hset: {key: "{{ @table }}:{{ id }}"}}]
    "#;
    let (kafka, postgres, registry, redis) =
        (Kafka::shared(), Postgres::start_logical(), Apicurio::start(), Redis::start());
    postgres.run("create table shops (id int primary key, city text); insert into shops values (1, 'Oslo')");
    let connector =
        Connector::debezium("shop", &postgres).avro(&registry).set("provide.transaction.metadata", "true");
    let _connect = Connect::start(kafka, &[connector]);
    let pipeline = Pipeline::new(yaml)
        .env("BROKERS", &kafka.brokers())
        .redis(&redis.url())
        .env("REGISTRY_URL", &registry.url());
    let etl = pipeline.start();
    wait_until_equal(&etl, &redis, &postgres, "shops");

    postgres.run(
        "create table items (id int primary key, price numeric(8, 3));
         insert into items select n, n / 8.0 from generate_series(1, 300) n",
    );
    wait_until_equal(&etl, &redis, &postgres, "items");
    assert_eq!(redis.hash("items:4")["price"], "0.500");

    postgres.run("truncate items; insert into items values (4, 9.99)");
    wait_until_equal(&etl, &redis, &postgres, "items");
    assert_eq!(redis.hash("shops:1")["city"], "Oslo");
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

//! `validate`, `test` and `preview`, which need no server.

use crate::support::*;

const HEAD: &str = r#"
sql: {shop: {url: "${SQL_URL:-postgres://etl@db.invalid/shop}"}}
sources: [{name: events, topic: events, tombstones: delete}]
"#;

const JOB: &str = r#"
stages:
  - {name: customer, lookup: {table: customers, match: {id: "{{ who }}"}, columns: [name, tier], into: customer}}
sinks:
  - {name: log, insert: {table: events, columns: {who: "{{ customer }}", note: "to {{ who }}"}}}
  - {name: totals, upsert: {table: totals, key: id, columns: {id: "{{ who }}", cents: "{{ cents }}"}, add: cents}}
tests:
  - name: rows
    sql: {customers: [{id: 7, name: Ann, city: Oslo}]}
    steps:
      - send: {who: 7, cents: 12345678901234567890.25}
      - {key: {who: 7}, tombstone: true}
      - send: {who: 8, cents: null}
    expect:
      - {insert: events, row: {who: {name: Ann, tier: null}, note: to 7}}
      - {upsert: totals, row: {id: 7, cents: 12345678901234567890.250}}
      - {delete: totals, row: {id: 7}}
      - {upsert: totals, row: {id: 8, cents: null}}
    dead_letters: 1
"#;

fn pipeline(rest: &str) -> Pipeline {
    Pipeline::new(&format!("{HEAD}{rest}\n"))
}

#[test]
fn a_test_gives_rows_to_lookups_and_checks_those_written() {
    pipeline(JOB).command("test", &[]).success();
    for (right, wrong) in
        [("890.250", "890.26"), ("{delete: totals", "{delete: events"), ("{id: 8,", "{id: '8',")]
    {
        pipeline(&JOB.replace(right, wrong)).command("test", &[]).exits(1).mentions(&["the writes differ"]);
    }
    let misspelt = pipeline(&JOB.replace("sql: {customers", "sql: {customer"));
    misspelt
        .command("test", &[])
        .exits(2)
        .mentions(&["no lookup reads the table `customer`", "did you mean `customers`"]);
}

#[test]
fn a_preview_shows_rows() {
    let effects = pipeline("sinks: [{name: out, upsert: {table: people, key: id}}]")
        .preview(r#"{"name": "Ann", "id": 7}"#);
    assert_eq!(effects, [json!({"sink": "out", "upsert": "people", "row": {"id": 7, "name": "Ann"}})]);
}

#[test]
fn a_column_that_a_change_event_lacks_is_left_as_it_is() {
    let pipeline = Pipeline::new(
        r#"
        sql: {shop: {url: "postgres://etl@db.invalid/shop"}}
        sources: [{name: events, topic: events, envelope: debezium}]
        sinks:
          - {name: named, upsert: {table: named, key: id, columns: {id: "{{ id }}", bio: "{{ bio }}"}}}
          - {name: whole, upsert: {table: whole, key: id}}
          - {name: log, insert: {table: log}}
        tests:
          - name: an update without its large column
            steps: [{key: {id: 1}, send: {op: u, after: {id: 1, bio: __debezium_unavailable_value}, source: {table: t}}}]
            expect: [{upsert: named, row: {id: 1}}, {upsert: whole, row: {id: 1}}]
            dead_letters: 1
        "#,
    );
    pipeline.command("test", &[]).success();
}

#[test]
fn mistakes_are_named() {
    let sink = |text: &str| format!("sinks: [{{name: out, {text}}}]");
    let beside = |text: &str| format!("{text}\n{}", sink("insert: {table: t}"));
    let cases = [
        (sink("insert: {table: t, sql: shoop}"), "no SQL connection is named `shoop`"),
        (sink("insert: {table: 'log_{{ day }}'}"), "cannot come from a record"),
        (sink("insert: {table: a.b.c}"), "not a table's name"),
        (sink("insert: {table: t, columns: {}}"), "`columns` is empty"),
        (sink("redis: main, insert: {table: t}"), "`redis` is for a sink that writes to Redis"),
        (sink("upsert: {table: t, key: []}"), "`key` is empty"),
        (sink("upsert: {table: t, key: di, columns: {id: 1}}"), "did you mean `id`"),
        (sink("upsert: {table: t, key: id, add: id}"), "part of the key"),
        (beside("stages: [{name: s, lookup: {table: t, into: x}}]"), "needs `match`"),
        (
            beside("stages: [{name: s, lookup: {get: k, columns: [a], into: x}}]"),
            "`columns` is for a lookup in a SQL",
        ),
        (beside("tables: {t: {query: select 1}}"), "give `key:`"),
        (beside("tables: {t: {topic: t, refresh: 1m}}"), "`refresh` is for a table that has a `query`"),
    ];
    for (yaml, fact) in cases {
        pipeline(&yaml).command("validate", &[]).exits(2).mentions(&[fact]);
    }
    let without = Pipeline::new(&format!(
        "sources: [{{name: events, topic: events}}]\n{}\n",
        sink("insert: {table: t}")
    ));
    without.command("validate", &[]).exits(2).mentions(&["needs a SQL connection"]);
}

#[test]
fn urls_are_taken_as_providers_give_them_and_their_passwords_are_never_shown() {
    let validate = |url: &str| {
        let pipeline = pipeline("sinks: [{name: out, insert: {table: t}}]").env("SQL_URL", url);
        pipeline.command("validate", &["--print"]).never_mentions("hunter2")
    };
    validate("postgresql://u:hunter2@db/shop?sslmode=require")
        .success()
        .mentions(&["db:5432/shop?sslmode=require"]);
    validate("jdbc:mariadb://u:hunter2@[::1]/shop?ssl-mode=DISABLED")
        .success()
        .mentions(&["mysql://u:", "[::1]:3306/shop"]);
    for (url, fact) in [
        ("postgres://u:hunter2@db", "names no database"),
        ("postgres://db/shop", "no user is named"),
        ("postgres://u:hunter2@a,b/shop", "one server"),
        ("postgres://db/shop?user=u&password=hunter2", "takes only sslmode"),
        ("oracle://u:hunter2@db/shop", "not the URL of a PostgreSQL or MySQL database"),
    ] {
        validate(url).exits(2).mentions(&[fact]);
    }
}

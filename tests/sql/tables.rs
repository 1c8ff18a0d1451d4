//! Tables from a query.

use super::*;

on_both_servers!(
    a_table_is_refreshed_and_keeps_its_rows_when_that_fails,
    a_query_that_cannot_serve_ends_the_start
);

const ALLOWED: &str =
    "create table allowed (id int, tier varchar(9)); insert into allowed values (1, 'gold')";

const JOB: &str = r#"
    tables:
      allowed:
        query: "${QUERY:-select id, tier from allowed -- all of them}"
        key: ID
        refresh: 200ms
        timeout: 1s
    stages:
      - name: tier
        lua: {source: "function process(e, ctx) return {tier = (ctx.tables.allowed[e.id] or {}).tier or 'none'} end"}
    sinks: [{name: out, commands: [[RPUSH, tiers, "{{ tier }}"]]}]
"#;

fn a_table_is_refreshed_and_keeps_its_rows_when_that_fails(kind: SqlKind) {
    let rig = Rig::new(kind, ALLOWED);
    rig.topic.send(json!({"id": 1}));
    let pipeline = rig.pipeline(JOB);
    let etl = pipeline.running();
    etl.wait_eq("the first record's tier", ["gold"], || rig.redis.list("tiers"));

    rig.database.run("update allowed set tier = 'silver'");
    etl.wait_for_log(&["table allowed was read again"]);
    let mut lock = rig.database.lock("allowed");
    let warnings = || etl.status()["warnings"].to_string();
    etl.wait_until("a warning", || warnings().contains("waits for a lock"));
    assert_mentions(&warnings(), &["table allowed keeps its rows, which are", "old", "no reply within 1s"]);
    assert!(metric(&etl, "etl_table_age_seconds", &[("table", "allowed")]) >= 1.0);
    rig.topic.send(json!({"id": 1}));
    etl.wait_eq("the tiers", ["gold", "silver"], || rig.redis.list("tiers"));

    lock.run(kind.pick("delete from allowed; commit", "delete from allowed; unlock tables"));
    etl.wait_eq("the warnings", "[]", warnings);
    rig.topic.send(json!({"id": 1}));
    etl.wait_eq("the tiers", ["gold", "silver", "none"], || rig.redis.list("tiers"));
    assert_never_stalled(&etl);
}

fn a_query_that_cannot_serve_ends_the_start(kind: SqlKind) {
    let rig = Rig::new(kind, ALLOWED);
    let cases = [
        ("select id from missing", "missing"),
        ("select tier from allowed", "has no column `ID` for its key; it has tier"),
        ("select id, tier, tier from allowed", "two columns named `tier`"),
        ("select 1 as id, 2 as tier union all select 1, 3;", "the key `1` appears twice"),
        ("select nullif(id, 1) as id from allowed", "a row's `id` is null"),
        ("delete from allowed", "table allowed"),
    ];
    for (query, fact) in cases {
        rig.pipeline(JOB).env("QUERY", query).command("run", &[]).exits(1).mentions(&[
            "sql shop",
            "table allowed",
            fact,
        ]);
    }
    assert_eq!(rig.database.number("select count(*) from allowed"), 1);
}

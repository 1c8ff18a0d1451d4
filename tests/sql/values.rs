//! Values go both ways without loss, and a record's text is only ever a value.

use super::*;

on_both_servers!(
    every_type_is_written_and_read_without_loss,
    names_are_quoted_and_text_stays_text,
    what_a_server_would_guess_at_is_refused,
    a_key_that_its_column_rounds_finds_its_row_again
);

/// A column, its type in PostgreSQL and in MySQL, the JSON that is sent, and the JSON that is read back if it
/// differs.
const TYPES: &[(&str, &str, &str, &str, Option<&str>)] = &[
    ("price", "numeric(40, 10)", "decimal(40, 10)", "123456789012345678901234567890.1234567890", None),
    ("whole", "numeric(8, 2)", "decimal(8, 2) zerofill", r#""1300""#, Some("1300.00")),
    ("smallest", "bigint", "bigint", "-9223372036854775808", None),
    ("largest", "numeric(20)", "bigint unsigned", "18446744073709551615", None),
    ("ratio", "double precision", "double", "0.30000000000000004", None),
    ("single", "real", "float", "0.1", None),
    ("instant", "timestamptz", "timestamp(6) null", r#""2025-01-31T10:00:00.123456Z""#, None),
    (
        "zoned",
        "timestamptz",
        "timestamp null",
        r#""2025-01-31T12:00:00+02:00""#,
        Some(r#""2025-01-31T10:00:00Z""#),
    ),
    ("millis", "timestamptz", "timestamp(3) null", "1735689600250", Some(r#""2025-01-01T00:00:00.25Z""#)),
    ("wall", "timestamp", "datetime(6)", r#""1899-12-31T23:59:59.000001""#, None),
    ("day", "date", "date", r#""2025-01-31""#, None),
    ("clock", "time", "time(6)", r#""10:00:00.5""#, None),
    ("doc", "jsonb", "json", r#"{"a":[1,"two",null],"n":9007199254740993}"#, None),
    ("word", "json", "json", r#""say \"hi\"""#, None),
    ("id2", "uuid", "char(36)", r#""123e4567-e89b-12d3-a456-426614174000""#, None),
    ("yes", "boolean", "boolean", "true", None),
    ("nay", "boolean", "bit(1)", "false", None),
    ("bits", "bigint", "bit(64)", "9007199254740993", None),
    ("bytes", "bytea", "blob", r#""AP8nXIA=""#, None),
    ("note", "text", "text", r#""naïve 😀 'quoted' \\ \n""#, None),
    ("blank", "text", "text", r#""""#, None),
    ("nought", "text", "text", "null", None),
    ("tags", "text[]", "json", r#"["a,b","\"",null]"#, None),
    ("blobs", "bytea[]", "json", r#"["AAE=",null]"#, None),
    ("times", "timestamptz[]", "json", r#"["2025-01-31T10:00:00Z"]"#, None),
    ("docs", "jsonb[]", "json", r#"["x",[1,2]]"#, None),
    ("spaced", "timestamp", "datetime", r#""2025-01-31 12:00:00 +02:00""#, Some(r#""2025-01-31T10:00:00""#)),
    ("seconds", "timestamp", "datetime", "1735689600", Some(r#""2025-01-01T00:00:00""#)),
    ("midnight", "date", "date", "1735689600000", Some(r#""2025-01-01""#)),
];

fn every_type_is_written_and_read_without_loss(kind: SqlKind) {
    let columns: Vec<_> = TYPES
        .iter()
        .map(|(name, postgres, mysql, ..)| format!("{name} {}", kind.pick(postgres, mysql)))
        .collect();
    let table = |name: &str| format!("create table {name} (id int primary key, {})", columns.join(", "));
    let rig = Rig::new(kind, &[table("typed"), table("copied")].join(";"));
    let record = |fields: Vec<String>| format!(r#"{{"id":1,{}}}"#, fields.join(","));
    rig.topic.send(Record::raw(record(
        TYPES.iter().map(|(name, _, _, sent, _)| format!(r#""{name}":{sent}"#)).collect(),
    )));
    let writer = rig.pipeline("sinks: [{name: typed, upsert: {table: typed, key: id}}]");
    writer.run_to_end();
    rig.assert_errors(&writer, &[]);
    // What the server itself shows rules out an error that writing and reading share.
    let hex = kind.pick("upper(encode(bytes, 'hex'))", "hex(bytes)");
    let shown = rig.database.rows(&format!("select price, largest, zoned, {hex}, note from typed"));
    let zoned = kind.pick("2025-01-31 10:00:00+00", "2025-01-31 10:00:00");
    assert_eq!(
        shown,
        [format!("{}|18446744073709551615|{zoned}|00FF275C80|naïve 😀 'quoted' \\ \n", TYPES[0].3)]
    );

    let templates: Vec<_> =
        TYPES.iter().map(|(name, ..)| format!("{name}: '{{{{ row.{name} }}}}'")).collect();
    let reader = rig.pipeline(
        &r#"
        tables: {typed: {query: "select * from typed", key: id}}
        stages:
          - {name: find, lookup: {table: typed, match: {id: "{{ id }}"}, into: row}}
          - name: from_table
            from: events
            lua: {source: "function process(e, ctx) return ctx.tables.typed[e.id] end"}
        sinks:
          - {name: found, from: find, setex: {key: found, ttl: never, value: "{{ row }}"}}
          - {name: loaded, from: from_table, setex: {key: loaded, ttl: never}}
          - {name: copied, from: find, insert: {table: copied, columns: {id: "{{ id }}", TEMPLATES}}}
        "#
        .replace("TEMPLATES", &templates.join(", ")),
    );
    reader.run_to_end();
    rig.assert_errors(&reader, &[]);
    let expected = record(
        TYPES
            .iter()
            .map(|(name, _, _, sent, read)| format!(r#""{name}":{}"#, read.unwrap_or(sent)))
            .collect(),
    );
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(parse(&rig.redis.get("found").unwrap()), parse(&expected));
    // A script keeps a decimal's value, and not its last zeros.
    assert_eq!(parse(&rig.redis.get("loaded").unwrap()), parse(&expected.replace("1300.00", "1300.0")));
    let all = |table: &str| {
        let names: Vec<_> = TYPES
            .iter()
            .map(|(name, ..)| kind.pick(format!("{name}::text"), format!("hex(concat({name}))")))
            .collect();
        rig.database.rows(&format!("select {} from {table}", names.join(", ")))
    };
    assert_eq!(all("copied"), all("typed"));
}

fn names_are_quoted_and_text_stays_text(kind: SqlKind) {
    let (table, odd) = kind.pick(
        (r#""Order ""x"" `y`""#, r#""a ""b"" `c` $1 ?""#),
        ("`Order \"x\" ``y```", "`a \"b\" ``c`` $1 ?`"),
    );
    let select = kind.pick("\"select\"", "`select`");
    let rig = Rig::new(kind, &format!("create table {table} ({select} varchar(99) primary key, {odd} text)"));
    let texts = ["'); drop table x; --", "\\'", "?", "$1", "NULL", "{a,\"b\"}", ":name"];
    rig.topic.send_all(texts.map(|text| json!({"text": text})));
    rig.topic.send(Record::tombstone(json!({"text": texts[0]}).to_string()));
    let writer = rig.pipeline(
        r#"
        sinks:
          - name: odd
            upsert:
              table: 'SCHEMA.Order "x" `y`'
              key: select
              columns: {select: "{{ text }}", 'a "b" `c` $1 ?': "<{{ text }}>"}
        "#
        .replace("SCHEMA", kind.pick("public", "shop"))
        .as_str(),
    );
    writer.run_to_end();
    let reader = rig.pipeline(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages: [{name: find, lookup: {table: 'Order "x" `y`', match: {select: "{{ text }}"}, into: row, on_miss: drop}}]
        sinks: [{name: out, commands: [[RPUSH, found, "{{ row['a \"b\" `c` $1 ?'] }}"]]}]
        "#,
    );
    reader.run_to_end();
    assert_eq!(
        rig.redis.list("found"),
        texts[1..].iter().map(|text| format!("<{text}>")).collect::<Vec<_>>()
    );
}

#[test]
fn mysql_tells_keys_apart_that_are_the_same_as_floats() {
    let rig = Rig::new(
        SqlKind::Mysql,
        "create table big (id bigint unsigned, part decimal(30, 10), primary key (id, part));
         insert into big values (18446744073709551614, 1), (18446744073709551615, 1),
           (1, 12345678901234567890.1), (1, 12345678901234567890.2)",
    );
    rig.topic.send_all([
        Record::tombstone(r#"{"id":18446744073709551615,"part":1}"#),
        Record::tombstone(r#"{"id":1,"part":12345678901234567890.1}"#),
    ]);
    rig.pipeline("sinks: [{name: big, upsert: {table: big, key: [id, part]}}]").run_to_end();
    let left = rig.database.rows("select * from big order by id");
    assert_eq!(left, ["1|12345678901234567890.2000000000", "18446744073709551614|1.0000000000"]);
}

fn what_a_server_would_guess_at_is_refused(kind: SqlKind) {
    let choice = kind.pick("size", "enum('s', 'm', '9')");
    let rig = Rig::new(
        kind,
        &format!(
            "{}create table odd (at timestamp null, day date, clock time, size {choice}, sure {} not null default now())",
            kind.pick("create type size as enum ('s', 'm', '9');", ""),
            kind.pick("timestamptz", "timestamp"),
        ),
    );
    let cases = [
        (json!({"at": "20250131"}), "is not a time"),
        (json!({"at": "Fri, 31 Jan 2025 10:00:00 +0200"}), "is not a time"),
        (json!({"day": 20117}), "is not a date"),
        (json!({"day": "2025-01-31T23:00:00Z"}), "the filter date("),
        (json!({"clock": 3600}), "is not a time of day"),
        (json!({"size": 2}), "enum"),
        (json!({"sure": null}), "takes no null"),
    ];
    rig.topic.send_all(cases.iter().map(|(record, _)| record.clone()).chain([json!({"size": 9})]));
    let pipeline = rig.pipeline("sinks: [{name: odd, insert: {table: odd}}]");
    pipeline.run_to_end();
    rig.assert_errors(&pipeline, &(0..).zip(cases.map(|(_, fact)| fact)).collect::<Vec<_>>());
    assert_eq!(rig.database.rows("select size from odd"), ["9"]);
}

fn a_key_that_its_column_rounds_finds_its_row_again(kind: SqlKind) {
    let time = kind.pick("timestamp(0)", "datetime");
    let rig = Rig::new(
        kind,
        &format!("create table ticks (at {time}, price decimal(5, 1), n int, primary key (at, price))"),
    );
    let tick = |second: &str, price: f64, n: i64| json!({"at": format!("2025-01-31T10:00:{second}Z"), "price": price, "n": n});
    rig.topic.send_all([tick("00.25", 1.25, 1), tick("07.4", 2.04, 2), tick("07", 2.0, 3)]);
    rig.topic.send(Record::tombstone(tick("00.25", 1.25, 0).to_string()));
    rig.pipeline("sinks: [{name: ticks, upsert: {table: ticks, key: [at, price]}}]").run_to_end();
    assert_eq!(rig.database.rows("select * from ticks"), ["2025-01-31 10:00:07|2.0|3"]);
}

#[test]
fn mysql_keeps_a_key_of_zero_and_the_order_of_keys_that_its_collation_takes_for_one() {
    let rig = Rig::new(
        SqlKind::Mysql,
        "create table serials (id int auto_increment primary key); create table people (name varchar(9) primary key, id int)",
    );
    rig.topic.send_all([("josé", 5), ("jose", 0)].map(|(name, id)| json!({"name": name, "id": id})));
    let pipeline = rig.pipeline(
        r#"
        sinks:
          - {name: serials, upsert: {table: serials, key: id, columns: {id: "{{ id }}"}}}
          - {name: people, upsert: {table: people, key: name}}
        "#,
    );
    pipeline.run_to_end();
    assert_eq!(rig.database.rows("select id from serials order by id"), ["0", "5"]);
    assert_eq!(rig.database.rows("select * from people"), ["josé|0"]);
}

//! A bad row is one dead letter, and the rest of its batch is written.

use super::*;

on_both_servers!(
    each_bad_row_is_one_dead_letter_that_can_be_replayed,
    an_upsert_changes_no_row_that_another_unique_index_finds,
    a_field_without_a_column_is_a_dead_letter_until_the_column_is_added,
);

fn each_bad_row_is_one_dead_letter_that_can_be_replayed(kind: SqlKind) {
    let rig = Rig::new(
        kind,
        "create table stores (id int primary key); insert into stores values (1);
         create table sales (id int primary key, store int not null, note varchar(5), cents smallint, day date,
           check (cents >= 0), foreign key (store) references stores (id))",
    );
    let pipeline = rig.pipeline("sinks: [{name: sales, insert: {table: sales}}]");
    let too_large = "x".repeat(200);
    let flaws = [
        (100, "id", json!(7), "duplicate"),
        (101, "store", json!(null), "null"),
        (250, "store", json!(2), "foreign key"),
        (300, "note", json!(too_large), "too long"),
        (400, "cents", json!("many"), "`many` is not a whole number"),
        (401, "cents", json!(1.5), "`1.5` is not a whole number"),
        (500, "cents", json!(70_000), "out of range"),
        (600, "cents", json!(-1), "constraint"),
        (999, "day", json!("2025-02-30"), "2025-02-30"),
    ];
    rig.topic.send_all((0..1_000).map(|id| {
        let mut sale = json!({"id": id, "store": 1, "note": "fine", "cents": 3, "day": "2025-01-31"});
        if let Some((_, field, value, _)) = flaws.iter().find(|flaw| flaw.0 == id) {
            sale[field] = value.clone();
        }
        sale
    }));
    pipeline.run_to_end();
    rig.assert_errors(&pipeline, &flaws.each_ref().map(|flaw| (flaw.0, flaw.3)));
    assert_eq!(rig.database.rows("select count(*), sum(cents) from sales"), ["991|2973"]);
    let listed = pipeline.command("dead-letters list", &["--json"]).success().json_lines();
    assert_eq!(listed[0]["kind"], "row");
    assert_mentions(listed[0]["payload"].as_str().unwrap(), &[r#""id":7"#, r#""note":"fine""#]);

    rig.database.run("insert into stores values (2)");
    pipeline.command("dead-letters replay", &[]).success();
    assert_eq!(rig.database.rows("select id from sales where store = 2"), ["250"]);
    assert_eq!(rig.errors(&pipeline).len(), flaws.len() - 1);
}

fn an_upsert_changes_no_row_that_another_unique_index_finds(kind: SqlKind) {
    let rig = Rig::new(
        kind,
        "create table people (id int primary key, email varchar(20) unique, name varchar(20))",
    );
    let pipeline = rig.pipeline("sinks: [{name: people, upsert: {table: people, key: id}}]");
    rig.topic.send_all([
        json!({"id": 2, "email": "a@x", "name": "Ann"}),
        json!({"id": 3, "email": "a@x", "name": "Bob"}),
        json!({"id": 2, "email": "a@x", "name": "Anna"}),
        json!({"id": null, "email": "c@x", "name": "Cy"}),
    ]);
    pipeline.run_to_end();
    assert_eq!(rig.database.rows("select * from people"), ["2|a@x|Anna"]);
    rig.assert_errors(&pipeline, &[(1, "unique"), (3, "the key field `id` is missing or null")]);
}

fn a_field_without_a_column_is_a_dead_letter_until_the_column_is_added(kind: SqlKind) {
    let rig = Rig::new(kind, "create table people (id int primary key, name varchar(20))");
    let pipeline = rig.pipeline("sinks: [{name: people, upsert: {table: people, key: id}}]");
    let (etl, rows) = (pipeline.running(), || rig.database.rows("select * from people order by id"));
    rig.topic.send_all([json!({"id": 1, "city": "Oslo"}), json!({"ID": 2, "Name": "Bob"})]);
    etl.wait_eq("the rows", ["2|Bob"], rows);

    rig.database.run("alter table people add city varchar(20)");
    rig.topic.send(json!({"id": 3, "city": "Rome"}));
    etl.wait_eq("the rows", ["2|Bob|NULL", "3|NULL|Rome"], rows);
    etl.stop();
    rig.assert_errors(&pipeline, &[(0, "the table people has no column `city`; it has id, name")]);
}

#[test]
fn a_row_that_mysql_would_hang_up_on_is_a_dead_letter() {
    let rig =
        Rig::new(SqlKind::Mysql, "set global max_allowed_packet = 65536; create table notes (note longtext)");
    let pipeline = rig.pipeline("sinks: [{name: notes, insert: {table: notes}}]");
    rig.topic.send_all([40_000, 70_000, 40_000].map(|length| json!({"note": "x".repeat(length)})));
    pipeline.run_to_end();
    assert_eq!(rig.database.number("select count(*) from notes"), 2);
    rig.assert_errors(&pipeline, &[(1, "max_allowed_packet (64KiB)")]);
}

#[test]
fn postgres_refuses_rows_by_triggers_deferred_constraints_domains_and_nul() {
    let rig = Rig::new(
        SqlKind::Postgres,
        "create domain code as varchar(3);
         create table items (id int unique deferrable initially deferred, code code, note text, words tsvector);
         create function guard() returns trigger language plpgsql as
           $$ begin if new.id = 13 then raise 'unlucky' using errcode = 'U0013'; end if; return new; end $$;
         create trigger guard before insert on items for each row execute function guard()",
    );
    let pipeline = rig.pipeline("sinks: [{name: items, insert: {table: items}}]");
    rig.topic.send_all([
        json!({"id": 1, "code": "abc"}),
        json!({"id": 1, "code": "def"}),
        json!({"id": 13}),
        json!({"id": 2, "code": "abcd"}),
        json!({"id": 3, "note": "a\0b"}),
        json!({"id": 4, "words": "'open"}),
    ]);
    pipeline.run_to_end();
    assert_eq!(rig.database.rows("select * from items"), ["1|abc|NULL|NULL"]);
    rig.assert_errors(
        &pipeline,
        &[(1, "duplicate"), (2, "unlucky"), (3, "too long"), (4, "0x00"), (5, "tsvector")],
    );
}

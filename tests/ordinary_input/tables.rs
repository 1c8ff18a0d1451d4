//! CSV files as pandas and spreadsheets write them.

use super::*;

/// Pushes the `city` of the row that the field `store` names in this file, or `none`.
fn cities(csv: &str) -> Pipeline {
    let yaml = r#"
        tables: {stores: {file: stores.csv, key: id}}
        sources: [{name: events, topic: events}]
        stages:
          - name: locate
            lua:
              source: |
                function process(event, ctx)
                  local row = ctx.tables.stores[event.store]
                  return {city = row and row.city or "none"}
                end
        sinks: [{name: out, commands: [[RPUSH, out, "{{ city }}"]]}]
    "#;
    Pipeline::new(yaml).file("stores.csv", csv)
}

/// What each of `stores`, which are JSON, finds.
#[track_caller]
fn found(csv: &str, stores: &[&str]) -> Vec<String> {
    let events: String = stores.iter().map(|store| format!("{{\"store\":{store}}}\n")).collect();
    written(&cities(csv), &events)
}

#[test]
fn a_whole_number_written_with_a_fraction_is_found_by_the_number_and_by_its_text() {
    let csv = "id,city\n7.0,Oslo\n8.0,Bergen\n";

    assert_eq!(found(csv, &["7", r#""7.0""#, "7.0", "8", "9"]), ["Oslo", "Oslo", "Oslo", "Bergen", "none"]);
}

#[test]
fn keys_that_only_look_alike_stay_apart() {
    let csv = "id,city\n7.5,Oslo\n1.1,Bergen\n1.10,Bodø\n007,Tromsø\n70,Alta\n";

    let cities = found(csv, &["7", r#""1.1""#, r#""1.10""#, r#""007""#, "70"]);

    assert_eq!(cities, ["none", "Bergen", "Bodø", "Tromsø", "Alta"]);
}

#[test]
fn the_key_column_is_found_in_any_letter_case() {
    assert_eq!(found("ID,city\n7,Oslo\n", &["7"]), ["Oslo"]);
}

#[test]
fn of_columns_that_differ_only_by_case_the_one_spelt_as_the_key_is_taken() {
    assert_eq!(found("ID,id,city\n7,8,Oslo\n", &["7", "8"]), ["none", "Oslo"]);
}

#[test]
fn columns_that_differ_only_by_case_are_refused_if_neither_is_spelt_as_the_key() {
    let refusal = cities("ID,Id,city\n7,8,Oslo\n").command("preview", &["--input", "-"]).exits(2).output();

    assert!(["stores.csv", "ID", "Id"].iter().all(|fact| refusal.contains(fact)), "{refusal}");
}

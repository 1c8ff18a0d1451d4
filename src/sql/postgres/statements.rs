//! The text of PostgreSQL's statements. Values are never part of it: each column is one array parameter.

use crate::sql::batch::Shape;
use crate::sql::marker::MarkerStatements;
use crate::sql::reading::Search;
use crate::sql::table::{Column, ColumnKind, Table};

pub const MARKER_STATEMENTS: MarkerStatements = MarkerStatements {
    create: "CREATE TABLE IF NOT EXISTS etl_markers (pipeline text, sender text, marks text NOT NULL, \
        next_offset bigint NOT NULL, PRIMARY KEY (pipeline, sender))",
    add: "INSERT INTO etl_markers (pipeline, sender, marks, next_offset) VALUES ($1, $2, '[]', 0) ON CONFLICT DO NOTHING",
    lock: "SELECT marks, next_offset::text FROM etl_markers WHERE pipeline = $1 AND sender = $2 FOR UPDATE",
    update: "UPDATE etl_markers SET marks = $1, next_offset = $2::bigint WHERE pipeline = $3 AND sender = $4",
    remove: "DELETE FROM etl_markers WHERE pipeline = $1",
};

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn joined(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

/// The parameters as rows named `given`, with the columns `c0`, `c1` and so on, and their number `n`.
fn given(columns: usize) -> String {
    let parameters = joined((1..=columns).map(|number| format!("${number}")), ", ");
    let names = joined((0..columns).map(|index| format!("c{index}")), ", ");
    format!("unnest({parameters}) WITH ORDINALITY AS given({names}, n)")
}

fn given_value(index: usize, column: &Column) -> String {
    match column.kind {
        ColumnKind::Binary if !column.is_array => format!("decode(given.c{index}, 'hex')"),
        _ => format!("given.c{index}::{}", column.type_detail),
    }
}

/// Compares the table, named `stored`, with the given rows.
fn is_match(table: &Table, places: &[usize]) -> String {
    let columns = places.iter().map(|place| &table.columns[*place]).enumerate();
    joined(
        columns.map(|(index, column)| {
            format!("stored.{} = {}", quote(&column.name), given_value(index, column))
        }),
        " AND ",
    )
}

pub fn write(shape: &Shape) -> String {
    let (table, rows) = (&*shape.target.table, given(shape.columns.len()));
    if shape.is_deletion {
        return format!(
            "DELETE FROM {} AS stored USING {rows} WHERE {}",
            table.quoted,
            is_match(table, &shape.columns)
        );
    }
    let name = |place: &usize| quote(&table.columns[*place].name);
    let values =
        shape.columns.iter().enumerate().map(|(index, place)| given_value(index, &table.columns[*place]));
    let insert = format!(
        "INSERT INTO {} AS stored ({}) SELECT {} FROM {rows}",
        table.quoted,
        joined(shape.columns.iter().map(name), ", "),
        joined(values, ", ")
    );
    if shape.target.key.is_empty() {
        return insert;
    }
    let update = |(place, adds_up)| match (name(&place), adds_up) {
        (name, true) => {
            format!("{name} = coalesce(stored.{name} + excluded.{name}, stored.{name}, excluded.{name})")
        }
        (name, false) => format!("{name} = excluded.{name}"),
    };
    let (key, updates) =
        (joined(shape.target.key.iter().map(name), ", "), joined(shape.updated().map(update), ", "));
    if updates.is_empty() {
        format!("{insert} ON CONFLICT ({key}) DO NOTHING")
    } else {
        format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}")
    }
}

/// A row of `stored` as JSON text, with times and bytes spelled as records have them. Each column has its
/// name, its kind, and whether it is an array.
fn as_json<'a>(columns: impl Iterator<Item = (&'a str, ColumnKind, bool)>) -> String {
    let field = |(name, kind, is_array)| match (quote(name), kind) {
        (name, ColumnKind::Binary) if is_array => format!(
            "CASE WHEN stored.{name} IS NOT NULL THEN \
             ARRAY(SELECT replace(encode(unnest(stored.{name}), 'base64'), chr(10), '')) END AS {name}"
        ),
        (name, ColumnKind::Instant) if is_array => {
            format!("replace(to_json(stored.{name})::text, '+00:00', 'Z')::json AS {name}")
        }
        (name, ColumnKind::Binary) => {
            format!("replace(encode(stored.{name}, 'base64'), chr(10), '') AS {name}")
        }
        (name, ColumnKind::Instant) => {
            format!("replace(to_json(stored.{name}) #>> '{{}}', '+00:00', 'Z') AS {name}")
        }
        (name, _) => format!("stored.{name}"),
    };
    format!("(SELECT to_json(fields.*)::text FROM (SELECT {}) AS fields)", joined(columns.map(field), ", "))
}

pub fn find(Search { table, matching, columns }: &Search, most_rows: usize, most_bytes: usize) -> String {
    let columns = columns.iter().map(|place| &table.columns[*place]);
    let json = as_json(columns.map(|column| (&*column.name, column.kind, column.is_array)));
    let (name, is_match) = (&table.quoted, is_match(table, matching));
    // A join could work out all of a view, where one key at a time reaches the indexes behind it.
    let rows = if table.is_view {
        format!("CROSS JOIN LATERAL (SELECT * FROM {name} AS stored WHERE {is_match} LIMIT 2) AS stored")
    } else {
        format!("JOIN {name} AS stored ON {is_match}")
    };
    format!(
        "SELECT n, octet_length(body), CASE WHEN octet_length(body) <= {most_bytes} THEN body END FROM \
         (SELECT given.n, {json} AS body FROM {} {rows} LIMIT {most_rows}) AS matches",
        given(matching.len())
    )
}

/// The query may end in a comment, so its line is ended.
pub fn read<'a>(query: &str, columns: impl Iterator<Item = (&'a str, ColumnKind, bool)>) -> String {
    format!("SELECT {} FROM ({query}\n) AS stored", as_json(columns))
}

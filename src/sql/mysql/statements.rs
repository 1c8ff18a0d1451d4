//! The text of MySQL's and MariaDB's statements. Values are never part of it.

use crate::sql::batch::Shape;
use crate::sql::marker::MarkerStatements;
use crate::sql::reading::Search;
use crate::sql::table::{Column, ColumnKind};

pub const MARKER_STATEMENTS: MarkerStatements = MarkerStatements {
    create: "CREATE TABLE IF NOT EXISTS etl_markers (pipeline varbinary(255), sender varbinary(600), \
        marks longblob NOT NULL, next_offset bigint NOT NULL, PRIMARY KEY (pipeline, sender)) ENGINE = InnoDB",
    add: "INSERT INTO etl_markers (pipeline, sender, marks, next_offset) VALUES (?, ?, '[]', 0) \
        ON DUPLICATE KEY UPDATE next_offset = next_offset",
    lock: "SELECT marks, next_offset FROM etl_markers WHERE pipeline = ? AND sender = ? FOR UPDATE",
    update: "UPDATE etl_markers SET marks = ?, next_offset = ? WHERE pipeline = ? AND sender = ?",
    remove: "DELETE FROM etl_markers WHERE pipeline = ?",
};

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn joined(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

fn placeholder(column: &Column) -> &'static str {
    if column.kind == ColumnKind::Binary { "UNHEX(?)" } else { "?" }
}

/// The statement for this many rows.
pub fn write(shape: &Shape, rows: usize) -> String {
    let table = &shape.target.table;
    let columns = || shape.columns.iter().map(|place| &table.columns[*place]);
    if shape.is_deletion {
        let is_equal = |column: &Column| match column.kind {
            ColumnKind::Decimal => format!("{} = CAST(? AS DECIMAL(65, 30))", quote(&column.name)),
            _ => format!("{} = {}", quote(&column.name), placeholder(column)),
        };
        let row = format!("({})", joined(columns().map(is_equal), " AND "));
        return format!("DELETE FROM {} WHERE {}", table.quoted, vec![row; rows].join(" OR "));
    }
    let row = format!("({})", joined(columns().map(|column| placeholder(column).into()), ", "));
    let names = joined(columns().map(|column| quote(&column.name)), ", ");
    let insert = format!("INSERT INTO {} ({names}) VALUES {}", table.quoted, vec![row; rows].join(", "));
    if shape.target.key.is_empty() {
        insert
    } else {
        format!("{insert} ON DUPLICATE KEY UPDATE {}", updates(shape))
    }
}

fn updates(shape: &Shape) -> String {
    let (table, key) = (&shape.target.table, &shape.target.key);
    let name = |place: usize| quote(&table.columns[place].name);
    let update = |(place, adds_up)| match (name(place), adds_up) {
        (name, true) => format!("{name} = COALESCE({name} + VALUES({name}), {name}, VALUES({name}))"),
        (name, false) => format!("{name} = VALUES({name})"),
    };
    let (mut updates, first): (Vec<_>, _) = (shape.updated().map(update).collect(), name(key[0]));
    if table.unique_keys.iter().any(|index| !table.is_unique_key(index, key)) {
        // The server would update the row that any unique index finds. An expression cannot raise an error,
        // so the largest number is made to overflow if that row has another key.
        let has_key = joined(key.iter().map(|place| format!("{0} <=> VALUES({0})", name(*place))), " AND ");
        updates.insert(0, format!("{first} = IF(~0 + (NOT ({has_key})) > 0, {first}, {first})"));
    } else if updates.is_empty() {
        updates.push(format!("{first} = {first}"));
    }
    updates.join(", ")
}

/// Its parameters are the keys as a JSON list of lists, the most bytes of a row, and the most rows.
pub fn find(Search { table, matching, columns }: &Search) -> String {
    let keys = || matching.iter().map(|place| &table.columns[*place]).enumerate();
    let given = joined(
        keys().map(|(index, column)| format!("c{index} {} PATH '$[{index}]'", key_type(column))),
        ", ",
    );
    let columns = || columns.iter().map(|place| &table.columns[*place]);
    let stored = |column: &Column| format!("t.{}", quote(&column.name));
    let is_long =
        |column: &&Column| matches!(column.kind, ColumnKind::Text | ColumnKind::Json | ColumnKind::Binary);
    let lengths =
        columns().filter(is_long).map(|column| format!(" + COALESCE(LENGTH({}), 0)", stored(column)));
    let size = format!("0{}", joined(lengths, ""));
    let value = |column| match stored(column) {
        long if is_long(&column) => format!("IF(LENGTH({long}) <= most.bytes, {long}, NULL)"),
        short => short,
    };
    format!(
        "SELECT given.n, {size}, {} FROM JSON_TABLE(?, '$[*]' COLUMNS (n FOR ORDINALITY, {given})) AS given \
         JOIN {} AS t ON {} CROSS JOIN (SELECT CAST(? AS UNSIGNED) AS bytes) AS most LIMIT ?",
        joined(columns().map(value), ", "),
        table.quoted,
        joined(
            keys().map(|(index, column)| is_match(&stored(column), &format!("given.c{index}"), column)),
            " AND "
        )
    )
}

/// A type that holds any key whole, so that none is cut or rounded into another.
fn key_type(column: &Column) -> &'static str {
    match column.kind {
        ColumnKind::Integer | ColumnKind::Boolean | ColumnKind::Bits => "DECIMAL(20, 0)",
        ColumnKind::Decimal => "DECIMAL(65, 30)",
        ColumnKind::Float => "DOUBLE",
        ColumnKind::Instant | ColumnKind::LocalTime | ColumnKind::Date => "DATETIME(6)",
        ColumnKind::Time => "TIME(6)",
        ColumnKind::Text | ColumnKind::Json | ColumnKind::Binary => "LONGTEXT CHARACTER SET utf8mb4",
    }
}

/// Text is compared in the column's collation, which its index has.
fn is_match(stored: &str, given: &str, column: &Column) -> String {
    if column.kind == ColumnKind::Binary {
        return format!("{stored} = UNHEX({given})");
    }
    let Some((character_set, _)) = column.type_detail.split_once('_') else {
        return format!("{stored} = {given}");
    };
    let converted = format!("CONVERT({given} USING {character_set})");
    // A character that the column's set lacks becomes `?`, which must not match a stored one.
    format!(
        "{stored} = {converted} COLLATE {} AND HEX(CONVERT({converted} USING utf8mb4)) = HEX({given})",
        column.type_detail
    )
}

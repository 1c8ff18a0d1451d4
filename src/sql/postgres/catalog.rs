//! Reads what PostgreSQL knows of a table.

use super::Connection;
use super::statements::quote;
use crate::sql::fault::Fault;
use crate::sql::table::{Column, ColumnKind, Table, split_name};

/// A name that was not quoted when the table was made is in lower case.
const NAME: &str = "SELECT oid::regclass::text, (relkind = 'v')::text FROM pg_class
    WHERE oid = coalesce(to_regclass($1), to_regclass(lower($1)))";

/// A domain is followed to its base type, since a cast to the domain would cut long text short.
const COLUMNS: &str = "WITH RECURSIVE typed AS (
        SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, attnotnull, attgenerated <> '' OR attidentity = 'a' AS is_generated,
            attnotnull AND NOT atthasdef AND attidentity = '' AS is_required
        FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
      UNION ALL
        SELECT attnum, attname, typbasetype, typtypmod, attnotnull, is_generated, is_required
        FROM typed JOIN pg_type ON pg_type.oid = type AND typtype = 'd')
    SELECT attname::text, typname::text, format_type(type, -1), is_generated::text, is_required::text,
        attnotnull::text, modifier::text
    FROM typed JOIN pg_type ON pg_type.oid = type AND typtype <> 'd' ORDER BY attnum";

const UNIQUE_KEYS: &str = "SELECT indexrelid::text, attname::text FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
    WHERE indrelid = $1::regclass AND indisunique AND indisvalid AND indimmediate
        AND indpred IS NULL AND indexprs IS NULL
    ORDER BY indexrelid";

pub fn kind_of(type_name: &str) -> ColumnKind {
    match type_name {
        "bool" => ColumnKind::Boolean,
        "int2" | "int4" | "int8" => ColumnKind::Integer,
        "numeric" => ColumnKind::Decimal,
        "float4" | "float8" => ColumnKind::Float,
        "timestamptz" => ColumnKind::Instant,
        "timestamp" => ColumnKind::LocalTime,
        "date" => ColumnKind::Date,
        "time" => ColumnKind::Time,
        "json" | "jsonb" => ColumnKind::Json,
        "bytea" => ColumnKind::Binary,
        _ => ColumnKind::Text,
    }
}

/// `modifier` is what PostgreSQL stores for the numbers in a type's brackets, or -1 for none.
fn scale_of(type_name: &str, modifier: i32) -> Option<i32> {
    match (type_name, modifier) {
        ("timestamp" | "timestamptz", -1) => Some(6),
        ("timestamp" | "timestamptz", digits) => Some(digits),
        // The scale is the lowest 11 bits, with a sign.
        ("numeric", 4..) => Some((modifier - 4) << 21 >> 21),
        _ => None,
    }
}

impl Connection {
    pub async fn describe(&self, name: &str) -> Result<Option<Table>, Fault> {
        let wanted = match split_name(name) {
            (Some(schema), table) => format!("{}.{}", quote(schema), quote(table)),
            (None, table) => quote(table),
        };
        let Some(found) = self.ask(NAME, &[&wanted]).await?.pop() else { return Ok(None) };
        let (quoted, is_view) = (found[0].clone(), found[1] == "true");
        let column = |row: &Vec<String>| Column {
            name: row[0].clone(),
            kind: kind_of(row[1].trim_start_matches('_')),
            is_array: row[2].ends_with("[]"),
            scale: scale_of(&row[1], row[6].parse().unwrap_or(-1)),
            choices: None,
            takes_null: row[5] != "true",
            type_detail: row[2].clone(),
            is_generated: row[3] == "true",
            is_required: row[4] == "true",
        };
        let columns = self.ask(COLUMNS, &[&quoted]).await?.iter().map(column).collect();
        let indexed = self.ask(UNIQUE_KEYS, &[&quoted]).await?;
        let indexes = indexed.chunk_by(|one, next| one[0] == next[0]);
        let unique_keys = indexes.map(|index| index.iter().map(|row| row[1].clone()).collect()).collect();
        Ok(Some(Table { name: name.into(), quoted, columns, unique_keys, is_view, unsafe_engine: None }))
    }
}

//! Reads what MySQL and MariaDB know of a table, or of a query's result.

use mysql_async::consts::ColumnType;

use super::Connection;
use super::statements::quote;
use crate::sql::fault::{Cause, Fault};
use crate::sql::table::{Column, ColumnKind, Table, split_name};

const IS_TABLE: &str = "table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?";

/// The number of the character set `binary`.
const BINARY: u16 = 63;

fn kind_of(data_type: &str, column_type: &str) -> ColumnKind {
    match data_type {
        _ if column_type.starts_with("tinyint(1)") || column_type == "bit(1)" => ColumnKind::Boolean,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => ColumnKind::Integer,
        "bit" => ColumnKind::Bits,
        "decimal" => ColumnKind::Decimal,
        "float" | "double" => ColumnKind::Float,
        "timestamp" => ColumnKind::Instant,
        "datetime" => ColumnKind::LocalTime,
        "date" => ColumnKind::Date,
        "time" => ColumnKind::Time,
        "json" => ColumnKind::Json,
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" => {
            ColumnKind::Binary
        }
        shape if ["geom", "point", "linestring", "polygon"].iter().any(|part| shape.contains(part)) => {
            ColumnKind::Binary
        }
        _ => ColumnKind::Text,
    }
}

fn kind_in_result(column: &mysql_async::Column) -> ColumnKind {
    use ColumnType::*;
    match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_BIT if column.column_length() == 1 => ColumnKind::Boolean,
        MYSQL_TYPE_BIT => ColumnKind::Bits,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => ColumnKind::Decimal,
        MYSQL_TYPE_TIMESTAMP => ColumnKind::Instant,
        MYSQL_TYPE_DATE => ColumnKind::Date,
        MYSQL_TYPE_JSON => ColumnKind::Json,
        // Numbers and other times are told by their values.
        _ if column.character_set() == BINARY => ColumnKind::Binary,
        _ => ColumnKind::Text,
    }
}

impl Connection {
    pub async fn describe(&mut self, name: &str) -> Result<Option<Table>, Fault> {
        let (schema, table) = split_name(name);
        let wanted = [schema.unwrap_or_default(), table];
        let columns = format!(
            "SELECT column_name, data_type, column_type, collation_name, extra, \
             is_nullable = 'NO' AND column_default IS NULL, is_nullable, \
             CASE WHEN data_type = 'decimal' THEN numeric_scale WHEN data_type <> 'time' THEN datetime_precision END \
             FROM information_schema.columns WHERE {IS_TABLE} \
             ORDER BY ordinal_position"
        );
        let columns = self.ask(&columns, &wanted).await?;
        if columns.is_empty() {
            return Ok(None);
        }
        let has_long_text = columns.iter().any(|row| row[1] == "longtext");
        let checks = if has_long_text { self.checks(wanted).await? } else { Vec::new() };
        let column = |row: &Vec<String>| Column {
            name: row[0].clone(),
            kind: if is_json(&checks, &row[0]) { ColumnKind::Json } else { kind_of(&row[1], &row[2]) },
            is_array: false,
            scale: row[7].parse().ok(),
            choices: ["enum", "set"].contains(&&*row[1]).then(|| row[2].clone()),
            takes_null: row[6] == "YES",
            type_detail: row[3].clone(),
            is_generated: row[4].contains(" GENERATED"),
            is_required: row[5] == "1" && row[4].is_empty(),
        };
        let engine = format!(
            "SELECT COALESCE(engine, 'VIEW') FROM information_schema.tables WHERE {IS_TABLE} AND (table_type = 'VIEW' \
             OR engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO'))"
        );
        let unsafe_engine = self.ask(&engine, &wanted).await?.concat().pop();
        Ok(Some(Table {
            name: name.into(),
            quoted: schema.map_or(quote(table), |schema| format!("{}.{}", quote(schema), quote(table))),
            columns: columns.iter().map(column).collect(),
            unique_keys: self.unique_keys(wanted).await?,
            is_view: unsafe_engine.as_deref() == Some("VIEW"),
            unsafe_engine,
        }))
    }

    async fn unique_keys(&mut self, table: [&str; 2]) -> Result<Vec<Vec<String>>, Fault> {
        let indexed = format!(
            "SELECT index_name, IF(sub_part IS NULL, column_name, NULL) FROM information_schema.statistics \
             WHERE {IS_TABLE} AND non_unique = 0 ORDER BY index_name"
        );
        let indexed = self.ask(&indexed, &table).await?;
        let columns = |index: &[Vec<String>]| {
            let whole_columns = index.iter().map(|row| Some(row[1].clone()).filter(|name| !name.is_empty()));
            whole_columns.collect::<Option<_>>().unwrap_or_default()
        };
        Ok(indexed.chunk_by(|one, next| one[0] == next[0]).map(columns).collect())
    }

    /// The lines that define a table. MariaDB shows its checks elsewhere only to a user with rights on the
    /// whole database.
    async fn checks(&mut self, [schema, table]: [&str; 2]) -> Result<Vec<String>, Fault> {
        let name =
            if schema.is_empty() { quote(table) } else { format!("{}.{}", quote(schema), quote(table)) };
        match self.ask(&format!("SHOW CREATE TABLE {name}"), &[]).await {
            Err(fault) if fault.cause == Cause::Misfit => Ok(Vec::new()),
            shown => Ok(shown?.concat()),
        }
    }

    /// The name and the kind of each column of a result.
    pub(super) async fn result_columns(
        &mut self,
        columns: &[mysql_async::Column],
    ) -> Result<Vec<(String, ColumnKind)>, Fault> {
        let mut described = Vec::new();
        for column in columns {
            let mut kind = kind_in_result(column);
            let is_long_text =
                kind == ColumnKind::Text && column.column_type() == ColumnType::MYSQL_TYPE_BLOB;
            if is_long_text && !column.org_table_ref().is_empty() {
                let checks = self.checks([&column.schema_str(), &column.org_table_str()]).await?;
                if is_json(&checks, &column.org_name_str()) {
                    kind = ColumnKind::Json;
                }
            }
            described.push((column.name_str().into_owned(), kind));
        }
        Ok(described)
    }
}

/// MariaDB's `JSON` is `LONGTEXT` with this check.
fn is_json(definition: &[String], column: &str) -> bool {
    let check = format!("CHECK (json_valid({}))", quote(column));
    definition.iter().any(|text| text.contains(&check))
}

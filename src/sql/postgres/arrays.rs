//! Rows as the parameters of a statement: one array for each column.

use tokio_postgres::types::{ToSql, Type};

use crate::sql::table::{ColumnKind, Table};
use crate::sql::values::Cell;

enum Array<'a> {
    Text(Vec<Option<&'a str>>),
    /// These save the server from parsing text.
    Numbers(Vec<Option<i64>>),
}

pub struct Arrays<'a>(Vec<Array<'a>>);

impl<'a> Arrays<'a> {
    /// Each row has a cell for each of `places`, which are columns of the table.
    pub fn new(table: &Table, places: &[usize], rows: &[&'a [Cell]]) -> Self {
        let array = |(index, place): (usize, &usize)| {
            let column = &table.columns[*place];
            let cells = rows.iter().map(|row| row[index].as_deref());
            // A row that is tried alone goes as text, since only then does a refusal name the value.
            if column.kind == ColumnKind::Integer
                && !column.is_array
                && rows.len() > 1
                && let Ok(numbers) = cells.clone().map(|cell| cell.map(str::parse).transpose()).collect()
            {
                return Array::Numbers(numbers);
            }
            Array::Text(cells.collect())
        };
        Self(places.iter().enumerate().map(array).collect())
    }

    pub fn parameters(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        let parameters = self.0.iter().map(|array| match array {
            Array::Text(texts) => (texts as _, Type::TEXT_ARRAY),
            Array::Numbers(numbers) => (numbers as _, Type::INT8_ARRAY),
        });
        parameters.collect()
    }
}

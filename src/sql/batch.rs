//! Fits a commit's rows to their tables, and groups them into few statements.

use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;
use hashbrown::HashMap;

use super::table::{ColumnKind, Table};
use super::values::{Cell, cell, round_key};
use crate::config::spec::Dialect;
use crate::model::json::Doc;
use crate::model::row_writes::{Destination, RowWrite, RowWrites};
use crate::model::writes::Rejections;

/// A destination that is known to fit its table. Columns are named by their places in the table.
#[derive(Clone)]
pub struct Target {
    pub table: Arc<Table>,
    /// It is empty for `insert`.
    pub key: Vec<usize>,
    pub add: Vec<usize>,
}

impl Target {
    pub fn new(destination: &Destination, table: Arc<Table>) -> Result<Self, String> {
        let name = &table.name;
        table.check_transactions()?;
        if table.is_view && destination.is_upsert() {
            return Err(format!("{name} is a view, which has no key; write to its table"));
        }
        table.writable_places(&destination.columns)?;
        let (key, add) = (table.writable_places(&destination.key)?, table.writable_places(&destination.add)?);
        if destination.is_upsert() && !table.unique_keys.iter().any(|index| table.is_unique_key(index, &key))
        {
            return Err(format!(
                "the table {name} has no primary key or unique index on exactly ({}) that is neither partial nor deferrable; \
                 create one, or correct `key`",
                destination.key.join(", ")
            ));
        }
        if let Some(column) =
            add.iter().map(|place| &table.columns[*place]).find(|column| !column.is_number())
        {
            return Err(format!(
                "the column `{}` of {name} is not a number, so it cannot add up",
                column.name
            ));
        }
        Ok(Self { table, key, add })
    }
}

/// What rows must have in common to share a statement.
pub struct Shape {
    pub target: Target,
    pub columns: Vec<usize>,
    pub is_deletion: bool,
}

pub struct Statement<'a> {
    pub shape: &'a Shape,
    /// Each has a cell for each of the shape's columns.
    pub rows: Vec<&'a [Cell]>,
}

impl Statement<'_> {
    pub fn table(&self) -> &Table {
        &self.shape.target.table
    }
}

pub struct Row {
    /// Among the commit's rows.
    pub place: usize,
    shape: usize,
    /// The first destination that has this row's table.
    table: usize,
    /// Among the batch's cells.
    cells: Range<usize>,
    /// In lower case and trimmed, since many collations take `a` and `A ` for one key.
    key: Option<CompactString>,
}

#[derive(Default)]
pub struct Batch {
    shapes: Vec<Shape>,
    cells: Vec<Cell>,
    /// In the order that they were made.
    pub rows: Vec<Row>,
    /// The rows that do not fit their table.
    pub rejections: Rejections,
}

impl Batch {
    /// `targets` has, for each destination, its target or why it has none.
    pub fn new(writes: &RowWrites, targets: &[Result<Target, String>]) -> Self {
        let (mut batch, mut doc) = (Self::default(), Doc::default());
        batch.rows.reserve(writes.len());
        let (mut known_shapes, mut signature) = (HashMap::<Vec<u8>, usize>::new(), Vec::new());
        let destinations = writes.destinations();
        let mut add = |place, write: RowWrite| {
            let target = targets[write.destination].as_ref()?;
            doc.parse_stored(write.json).map_err(|error| format!("the row is not JSON: {error}"))?;
            signature.clear();
            signature.extend(write.destination.to_le_bytes());
            signature.push(write.is_deletion.into());
            doc.root().pairs().for_each(|(name, _)| signature.extend(name.raw().iter().chain(b"\0")));
            let shape = match known_shapes.get(&signature) {
                Some(shape) => *shape,
                None => {
                    batch.shapes.push(Shape::of(target, &doc, write.is_deletion)?);
                    known_shapes.insert(signature.clone(), batch.shapes.len() - 1);
                    batch.shapes.len() - 1
                }
            };
            let first_cell = batch.cells.len();
            batch.shapes[shape].bind(&doc, &mut batch.cells)?;
            let cells = first_cell..batch.cells.len();
            let key = batch.shapes[shape].key_of(&batch.cells[cells.clone()]);
            let table = destinations.iter().position(|other| other.table == target.table.name).unwrap_or(0);
            batch.rows.push(Row { place, shape, table, cells, key });
            Ok::<_, String>(())
        };
        let rejections = writes
            .iter()
            .enumerate()
            .filter_map(|(place, write)| Some((place, add(place, write).err()?)))
            .collect();
        Self { rejections, ..batch }
    }

    /// An order that takes few statements, and in which all tasks take their locks alike. Writes to one key keep
    /// theirs, and nothing passes a deletion or is passed by one, since that may cascade.
    pub fn sorted(&self, dialect: Dialect) -> Vec<&Row> {
        let is_deletion = |row: &Row| self.shapes[row.shape].is_deletion;
        let runs = self.rows.chunk_by(|one, next| is_deletion(one) == is_deletion(next));
        runs.flat_map(|run| self.sort_run(run, dialect)).collect()
    }

    fn sort_run<'a>(&self, rows: &'a [Row], dialect: Dialect) -> impl Iterator<Item = &'a Row> + use<'a> {
        // Which keys beyond ASCII are the same, as `josé` and `jose` often are, only MySQL's collation knows.
        let has_unsure_key = |row: &Row| row.key.as_ref().is_some_and(|key| !key.is_ascii());
        let keeps_order = dialect == Dialect::Mysql && rows.iter().any(has_unsure_key);
        let (mut tables, mut last_on_key) = (Vec::new(), HashMap::with_capacity(rows.len()));
        let mut rank = |row: &'a Row| {
            let table = tables.iter().position(|table| *table == row.table).unwrap_or_else(|| {
                tables.push(row.table);
                tables.len() - 1
            });
            let key = match &row.key {
                _ if keeps_order => return (table, 0, 0, ""),
                None => return (table, 0, row.shape, ""),
                Some(key) => key.as_str(),
            };
            let last = last_on_key.entry((table, key)).and_modify(|(round, shape)| {
                *round += usize::from(dialect == Dialect::Postgres || *shape != row.shape);
                *shape = row.shape;
            });
            (table, last.or_insert((0, row.shape)).0, row.shape, key)
        };
        let mut ranked: Vec<_> = rows.iter().map(|row| (rank(row), row)).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, row)| row)
    }

    /// Keeps the order that the rows are given in.
    pub fn statements<'a>(&'a self, rows: &[&'a Row], dialect: Dialect) -> Vec<Statement<'a>> {
        let (mut statements, mut shape) = (Vec::<Statement>::new(), None);
        let mut last_statement_of_key = HashMap::with_capacity(rows.len());
        for row in rows {
            // MySQL applies the rows of a statement one by one. PostgreSQL refuses a key that comes twice.
            let key = row.key.as_ref().filter(|_| dialect == Dialect::Postgres);
            let last_statement = key.map(|key| last_statement_of_key.entry(key).or_insert(0));
            let is_repeated = last_statement.as_deref() == Some(&statements.len());
            if shape.replace(row.shape) != Some(row.shape) || is_repeated {
                statements.push(Statement { shape: &self.shapes[row.shape], rows: Vec::new() });
            }
            if let Some(last_statement) = last_statement {
                *last_statement = statements.len();
            }
            if let Some(statement) = statements.last_mut() {
                statement.rows.push(&self.cells[row.cells.clone()]);
            }
        }
        statements
    }
}

impl Shape {
    fn of(target: &Target, row: &Doc, is_deletion: bool) -> Result<Self, String> {
        let names = row.root().pairs().map(|(name, _)| name.string().unwrap_or_default());
        let names: Vec<_> = names.map(|name| String::from_utf8_lossy(&name).into_owned()).collect();
        let columns = target.table.writable_places(&names)?;
        // A replayed row was made for the key that the sink had then.
        if let Some(lacking) = target.key.iter().find(|place| !columns.contains(place)) {
            return Err(format!("the row lacks the key column `{}`", target.table.columns[*lacking].name));
        }
        Ok(Self { target: target.clone(), columns, is_deletion })
    }

    /// Adds a cell for each of the columns.
    fn bind(&self, row: &Doc, cells: &mut Vec<Cell>) -> Result<(), String> {
        let Target { table, key: key_columns, add } = &self.target;
        for (place, (_, value)) in self.columns.iter().zip(row.root().pairs()) {
            let column = &table.columns[*place];
            cells.push(match cell(column, value)? {
                Some(text) if key_columns.contains(place) => Some(round_key(column, &text).unwrap_or(text)),
                None if !column.takes_null && add.contains(place) => Some("0".into()),
                // MariaDB would store the current time.
                None if !column.takes_null && column.kind == ColumnKind::Instant => {
                    return Err(format!("column `{}`: it takes no null", column.name));
                }
                other => other,
            });
        }
        Ok(())
    }

    fn key_of(&self, cells: &[Cell]) -> Option<CompactString> {
        let mut key = CompactString::default();
        for key_column in &self.target.key {
            let cell = self.columns.iter().zip(cells).find(|(place, _)| *place == key_column);
            key += cell.and_then(|(_, cell)| cell.as_deref()).unwrap_or_default().trim_end();
            key.push('\0');
        }
        if key.is_ascii() {
            key.make_ascii_lowercase();
        } else {
            key = key.to_lowercase();
        }
        (!key.is_empty()).then_some(key)
    }

    /// The columns that an upsert changes in a row that exists, each with whether it adds up.
    pub fn updated(&self) -> impl Iterator<Item = (usize, bool)> {
        let others = self.columns.iter().filter(|place| !self.target.key.contains(place));
        others.map(|place| (*place, self.target.add.contains(place)))
    }
}

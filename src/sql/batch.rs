//! Fits a commit's rows to their tables, and groups them into few statements.

use std::sync::Arc;

use hashbrown::HashMap;

use super::table::Table;
use super::values::{Cell, cell};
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
        if let Some(engine) = &table.unsafe_engine {
            return Err(format!("the table {name} uses {engine}, which has no transactions; make it InnoDB"));
        }
        table.writable_places(&destination.columns)?;
        let (key, add) = (table.writable_places(&destination.key)?, table.writable_places(&destination.add)?);
        if destination.is_upsert() && !table.unique_keys.iter().any(|index| table.is_unique_key(index, &key))
        {
            return Err(format!(
                "the table {name} has no primary key or unique index on exactly ({}); create one, or correct `key`",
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

pub struct Row {
    /// Among the commit's rows.
    pub place: usize,
    shape: usize,
    /// The first destination that has this row's table.
    table: usize,
    cells: Vec<Cell>,
    /// The same for all rows that the table may take for one, as it does `a` and `A ` under many collations.
    key: Option<String>,
}

#[derive(Default)]
pub struct Batch {
    shapes: Vec<Shape>,
    /// In the order that they were made.
    pub rows: Vec<Row>,
    /// The rows that do not fit their table.
    pub rejections: Rejections,
}

impl Batch {
    /// `targets` has, for each destination, its target or why it has none.
    pub fn new(writes: &RowWrites, targets: &[Result<Target, String>]) -> Self {
        let (mut batch, mut doc) = (Self::default(), Doc::default());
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
            let (cells, key) = batch.shapes[shape].bind(&doc)?;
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

    /// Writes to one key stay in their order. Apart from that, rows are sorted by key, so that tasks take
    /// their locks in one order.
    pub fn statements<'a>(&'a self, rows: &'a [Row], dialect: Dialect) -> Vec<Statement<'a>> {
        let mut last_on_key = HashMap::with_capacity(rows.len());
        let mut round_of = |row: &'a Row| {
            let Some(key) = &row.key else { return 0 };
            let last = last_on_key.entry((row.table, key)).and_modify(|(round, shape)| {
                // MySQL applies the rows of a statement one by one. PostgreSQL refuses a key that comes twice.
                *round += usize::from(dialect == Dialect::Postgres || *shape != row.shape);
                *shape = row.shape;
            });
            last.or_insert((0, row.shape)).0
        };
        let mut sorted: Vec<_> =
            rows.iter().map(|row| ((row.table, round_of(row), row.shape), row)).collect();
        sorted.sort_by_key(|(statement, row)| (*statement, &row.key));
        let statement = |group: &[(_, &'a Row)]| Statement {
            shape: &self.shapes[group[0].1.shape],
            rows: group.iter().map(|(_, row)| &row.cells[..]).collect(),
        };
        sorted.chunk_by(|one, next| one.0 == next.0).map(statement).collect()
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

    fn bind(&self, row: &Doc) -> Result<(Vec<Cell>, Option<String>), String> {
        let Target { table, key: key_columns, .. } = &self.target;
        let mut cells = Vec::with_capacity(self.columns.len());
        for (place, (_, value)) in self.columns.iter().zip(row.root().pairs()) {
            cells.push(cell(&table.columns[*place], value)?);
        }
        let mut key = String::new();
        for key_column in key_columns {
            let cell = self.columns.iter().zip(&cells).find(|(place, _)| *place == key_column);
            key += cell.and_then(|(_, cell)| cell.as_deref()).unwrap_or_default().trim_end();
            key.push('\0');
        }
        Ok((cells, (!key_columns.is_empty()).then(|| key.to_lowercase())))
    }

    /// The columns that an upsert changes in a row that exists, each with whether it adds up.
    pub fn updated(&self) -> impl Iterator<Item = (usize, bool)> {
        let others = self.columns.iter().filter(|place| !self.target.key.contains(place));
        others.map(|place| (*place, self.target.add.contains(place)))
    }
}

//! Reads a table from a CSV, JSON or JSON Lines file.

use std::path::Path;
use std::sync::Arc;

use super::text::{read_text, suggest};
use crate::model::json::{Doc, Kind, Value};
use crate::model::mistake::Mistake;
use crate::model::table::{MAX_TABLE_BYTES, Rows};

const MAX_TITLE_ROWS: usize = 10;

/// `key` is the column or field that rows are found by. Only a JSON map needs none.
pub fn read(file: &Path, key: Option<&str>) -> Result<Rows, Mistake> {
    let text = read_text(file, MAX_TABLE_BYTES as u64)?;
    let extension = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut rows = Rows::default();
    match extension.as_str() {
        "csv" | "tsv" => csv(&text, key, &mut rows),
        "json" => json(&text, key, &mut rows),
        "jsonl" | "ndjson" => json_lines(&text, key, &mut rows),
        _ => Err("the name must end in .csv, .tsv, .json, .jsonl or .ndjson".into()),
    }
    .map_err(|why| why.within(file.display()))?;
    Ok(rows)
}

fn add(rows: &mut Rows, key: &[u8], row: Doc) -> Result<(), Mistake> {
    if rows.get_as_written(key).is_some_and(|earlier| **earlier != row) {
        return Err(format!(
            "the key `{}` appears twice, with different values",
            String::from_utf8_lossy(key)
        )
        .into());
    }
    Ok(rows.set(key, Some(Arc::new(row)))?)
}

/// Adds a row under the value of its field `key`.
pub fn add_by_field(rows: &mut Rows, key: Option<&str>, row: Value) -> Result<(), Mistake> {
    let key = key.ok_or("give `key:`, the field that rows are found by")?;
    let by_any_case = || {
        let names: Vec<_> = row.pairs().filter_map(|(name, _)| str::from_utf8(name.raw()).ok()).collect();
        row.pairs().nth(column_of(key, &names).ok()?)
    };
    let value = row.get(key.as_bytes()).or_else(|| Some(by_any_case()?.1)).filter(|value| !value.is_null());
    let mut rendered = Vec::new();
    value.ok_or_else(|| format!("the key field `{key}` is missing"))?.render(&mut rendered)?;
    add(rows, &rendered, row.to_doc())
}

/// The place of the name that is `key`, or else of the only one that differs from it just by case.
fn column_of(key: &str, names: &[&str]) -> Result<usize, Mistake> {
    if let Some(exact) = names.iter().position(|name| *name == key) {
        return Ok(exact);
    }
    let alike: Vec<_> =
        (0..names.len()).filter(|at| names[*at].to_lowercase() == key.to_lowercase()).collect();
    match alike[..] {
        [only] => Ok(only),
        [first, second, ..] => Err(Mistake::new(format!(
            "the columns `{}` and `{}` differ only by case, and `key: {key}` could be either",
            names[first], names[second]
        ))
        .hint("spell it as one of them")),
        [] => Err(Mistake::new(format!("the first row, which must name the columns, has no `{key}`"))
            .hint(suggest(key, names.iter().copied()))),
    }
}

fn json(text: &str, key: Option<&str>, rows: &mut Rows) -> Result<(), Mistake> {
    let doc = Doc::parsed(text.as_bytes()).map_err(|error| format!("not JSON: {error}"))?;
    match doc.root().kind() {
        Kind::Map if key.is_none() => doc
            .root()
            .pairs()
            .try_for_each(|(key, row)| add(rows, &key.string().unwrap_or_default(), row.to_doc())),
        Kind::Map => Err(Mistake::new("a JSON map is found by its own keys").hint("leave out `key:`")),
        Kind::List => doc.root().items().zip(1..).try_for_each(|(row, number)| {
            add_by_field(rows, key, row).map_err(|why| why.within(format!("item {number}")))
        }),
        _ => Err("expected a JSON list of rows, or a map from key to row".into()),
    }
}

fn json_lines(text: &str, key: Option<&str>, rows: &mut Rows) -> Result<(), Mistake> {
    text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).try_for_each(|(line, number)| {
        let doc = Doc::parsed(line.as_bytes()).map_err(|error| Mistake::new(format!("not JSON: {error}")));
        doc.and_then(|doc| add_by_field(rows, key, doc.root()))
            .map_err(|why| why.within(format!("line {number}")))
    })
}

fn csv(text: &str, key: Option<&str>, rows: &mut Rows) -> Result<(), Mistake> {
    let key = key.ok_or("give `key:`, the column that rows are found by")?;
    // Excel may name the separator on a first line of its own; blanking it keeps the line numbers.
    let text = if text.starts_with("sep=") { &text[text.find('\n').unwrap_or(0)..] } else { text };
    let records = |separator| {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
        let is_blank = |record: &csv::StringRecord| record.iter().all(str::is_empty);
        reader
            .from_reader(text.as_bytes())
            .into_records()
            .filter(move |record| !record.as_ref().is_ok_and(is_blank))
    };
    // The header is the first row that has the key, since a title may stand above it. The separator is
    // the one under which there is such a row, and else the one that gives the most columns.
    let has_key = |row: &csv::StringRecord| row.iter().any(|name| name.to_lowercase() == key.to_lowercase());
    let first_rows = |separator| records(separator).take(MAX_TITLE_ROWS + 1).map(Result::unwrap_or_default);
    let titles = |separator| first_rows(separator).position(|row| has_key(&row));
    let fit = |separator: &u8| {
        let header = first_rows(*separator).nth(titles(*separator).unwrap_or(0)).unwrap_or_default();
        (has_key(&header), header.len())
    };
    let separator = b"|\t;,".iter().copied().max_by_key(fit).unwrap_or(b',');
    let mut records = records(separator).skip(titles(separator).unwrap_or(0));
    let header =
        records.next().ok_or(Mistake::new("it is empty").hint("the first row must name the columns"))?;
    let header = header.map_err(|error| error.to_string())?;
    let column = column_of(key, &header.iter().collect::<Vec<_>>())?;
    let repeated =
        |(index, name): &(usize, &str)| !name.is_empty() && header.iter().take(*index).any(|n| n == *name);
    if let Some((_, name)) = header.iter().enumerate().find(repeated) {
        return Err(format!("two columns are named `{name}`").into());
    }
    for record in records {
        let record = record.map_err(|error| error.to_string())?;
        let line = record.position().map_or(0, csv::Position::line);
        csv_row(&header, &record, column)
            .and_then(|row| add(rows, record[column].as_bytes(), row))
            .map_err(|why| why.within(format!("line {line}")))?;
    }
    Ok(())
}

fn csv_row(header: &csv::StringRecord, record: &csv::StringRecord, key: usize) -> Result<Doc, Mistake> {
    let named =
        header.iter().collect::<Vec<_>>().iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
    if record.len() < named || record.iter().skip(named).any(|cell| !cell.is_empty()) {
        return Err(Mistake::new(format!("it has {} cells and the header names {named}", record.len()))
            .hint("check its quotes"));
    }
    if record[key].is_empty() {
        return Err(format!("its key, `{}`, is empty", &header[key]).into());
    }
    let mut row = Doc::default();
    let map = row.begin_map();
    for (name, cell) in header.iter().zip(record).filter(|(name, _)| !name.is_empty()) {
        row.key(name.as_bytes());
        row.string(cell.as_bytes());
    }
    row.end(map);
    Ok(row)
}

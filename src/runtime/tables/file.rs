//! A table that is read from a file.

use std::path::PathBuf;
use std::sync::Arc;

use super::replace_rows;
use crate::config::table_file;
use crate::model::Name;
use crate::model::table::{Rows, Table};
use crate::runtime::fatal::Fatal;
use crate::runtime::files::FileWatcher;
use crate::runtime::pending::Pending;
use crate::status::Status;

async fn read(path: PathBuf, key: Option<String>) -> Result<Rows, String> {
    let read = tokio::task::spawn_blocking(move || {
        table_file::read(&path, key.as_deref()).map_err(|why| why.to_string())
    });
    read.await.map_err(|ended| ended.to_string())?
}

/// Fills the table, and gives what keeps it up to date.
pub async fn load(
    name: Name,
    path: PathBuf,
    key: Option<String>,
    table: Table,
    status: Arc<Status>,
) -> Result<Pending<()>, Fatal> {
    let mut watcher = FileWatcher::default();
    watcher.watch([path.clone()]);
    let rows =
        read(path.clone(), key.clone()).await.map_err(|why| Fatal::config(format!("table {name}: {why}")))?;
    *table.write() = rows;
    Ok(Pending::here(async move {
        let about = format!("table {name}");
        loop {
            watcher.changed().await;
            match read(path.clone(), key.clone()).await {
                Ok(rows) => {
                    replace_rows(name, &table, rows);
                    status.withdraw(&about);
                }
                Err(why) => status.warn(
                    &about,
                    format!("table {name} keeps its old rows, since the new file is bad: {why}"),
                ),
            }
        }
    }))
}

//! Reads a text file.

use std::io::Read;
use std::path::Path;

use crate::model::mistake::Mistake;

/// Reads a text file as editors save it: with or without a byte order mark, with either line end.
pub fn read_text(file: &Path, limit: u64) -> Result<String, Mistake> {
    let fail = |why: String| Mistake::new(format!("cannot read {}: {why}", file.display()));
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(file).map_err(|error| fail(error.to_string()))?;
    opened.take(limit + 1).read_to_end(&mut bytes).map_err(|error| fail(error.to_string()))?;
    if bytes.len() as u64 > limit {
        return Err(fail(format!("it is larger than {}MiB", limit >> 20)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
        return Err(fail(format!("line {line} is not UTF-8")).hint("save the file as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n"))
}

//! What the README and the pages under `docs/` show, put to the binary.

mod acl;
mod pipelines;

use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `page` is relative to the project's folder.
fn read(page: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(page)).expect("a page of the manual")
}

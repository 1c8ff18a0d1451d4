//! What an operations team does with the tool: editing, reloading, checking, replaying and resetting.

mod dead_letters;
mod doctor;
mod editing;
mod reload;
mod replay;
mod reset;
mod schema;
mod status;
mod validate;

use crate::stalls::tally::Tally;
use crate::support::*;

/// Stages and sinks to go with a [`Tally`]: the key `by:N` counts what version N of the script has passed.
const VERSIONED: &str = r#"
    stages:
      - {name: clean, timeout: 5s, lua: {file: clean.lua}}
    sinks:
      - {name: versions, commands: [[INCR, "by:{{ version }}"]]}
"#;

/// That version of the script, which first runs `first`.
fn script(version: u32, first: &str) -> String {
    format!("function process(event)\n  {first}\n  return {{n = event.n, version = {version}}}\nend\n")
}

fn versioned(tally: &Tally, redis: &impl Store) -> Pipeline {
    tally.pipeline(&redis.url(), VERSIONED).file("clean.lua", &script(1, ""))
}

/// Replaces the one place where the pipeline file has `old`.
#[track_caller]
fn edit(pipeline: &Pipeline, old: &str, new: &str) {
    let text = pipeline.text();
    assert_eq!(text.matches(old).count(), 1, "`{old}` must pick one place");
    pipeline.write(Pipeline::FILE, text.replace(old, new));
}

/// The first line of `text` that holds `needle`.
#[track_caller]
fn line_with<'a>(text: &'a str, needle: &str) -> &'a str {
    match text.lines().find(|line| line.contains(needle)) {
        Some(line) => line,
        None => panic!("expected a line with {needle:?} in:\n{text}"),
    }
}

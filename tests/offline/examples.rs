//! The pipelines that ship with the project.

use std::fs;

use super::*;

fn examples() -> Vec<String> {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines")).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path().display().to_string());
    let examples: Vec<String> = paths.filter(|path| path.ends_with(".yaml")).collect();
    assert!(!examples.is_empty());
    examples
}

#[test]
fn every_example_is_valid() {
    let examples = examples();
    let args: Vec<&str> = ["validate"].into_iter().chain(examples.iter().map(String::as_str)).collect();
    Etl::run(&args).success();
}

#[test]
fn every_example_has_tests_and_passes_them() {
    for example in examples() {
        assert!(fs::read_to_string(&example).unwrap().contains("\ntests:"), "{example} has no tests");
        Etl::run(&["test", &example]).success();
    }
}

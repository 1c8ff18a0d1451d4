//! `etl schema`, as an editor uses it.

use std::fs;
use std::path::Path;

use super::*;

fn schema() -> Value {
    serde_json::from_str(&Etl::run(&["schema"]).success().stdout).expect("JSON")
}

/// What an editor would underline in a pipeline file.
fn complaints(schema: &Value, yaml: &str) -> Vec<String> {
    let file: Value = serde_yaml::from_str(yaml).expect("YAML");
    let validator = jsonschema::validator_for(schema).expect("a valid schema");
    validator.iter_errors(&file).map(|error| error.to_string()).collect()
}

fn starter() -> String {
    let folder = scratch_dir();
    Etl::run(&["init", folder.path().to_str().unwrap()]).success();
    fs::read_to_string(folder.path().join("pipeline.yaml")).unwrap()
}

#[test]
fn every_setting_has_a_description() {
    let schema = schema();
    let sections = schema["definitions"].as_object().expect("definitions").values().chain([&schema]);
    let settings: Vec<_> =
        sections.filter_map(|section| section["properties"].as_object()).flatten().collect();

    assert!(settings.len() > 80, "only {} settings", settings.len());
    for (name, setting) in settings {
        assert!(setting["description"].as_str().is_some_and(|text| !text.is_empty()), "{name}: {setting}");
    }
}

#[test]
fn the_schema_accepts_the_starter_and_every_example() {
    let schema = schema();
    assert_eq!(complaints(&schema, &starter()), [""; 0]);

    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("pipelines")).unwrap();
    let paths = examples.map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "yaml")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        assert_eq!(complaints(&schema, &fs::read_to_string(&path).unwrap()), [""; 0], "{}", path.display());
    }
}

#[test]
fn the_schema_accepts_a_variable_in_the_place_of_a_number_or_a_choice() {
    let yaml = starter().replace("topic: clicks", "topic: clicks\n    format: ${FORMAT}");
    assert_eq!(complaints(&schema(), &(yaml + "runtime: {workers: '${WORKERS}'}\n")), [""; 0]);
}

#[test]
fn the_schema_rejects_a_typo_at_any_depth() {
    let (schema, starter) = (schema(), starter());
    for (good, bad) in [
        ("stages:", "stagse:"),
        ("topic: clicks", "topic: clicks\n    formt: json"),
        ("topic: clicks", "topic: clicks\n    format: jsno"),
        ("{file: clean.lua}", "{fiel: clean.lua}"),
        ("ttl: 1h", "ttl: 1h, jiter: 1s"),
    ] {
        assert!(!complaints(&schema, &starter.replace(good, bad)).is_empty(), "`{bad}` was accepted");
    }
}

//! Help for whoever writes a pipeline: the starter, the Lua annotations, completions and `--help`.

use std::collections::BTreeSet;
use std::fs;

use super::*;

/// The commands that `etl --help` lists.
fn commands() -> Vec<String> {
    let help = Etl::run(&["--help"]).success().stdout;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = lines.take_while(|line| !line.is_empty()).filter_map(|line| line.get(2..)?.split(' ').next());
    let names: Vec<String> = names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect();
    assert!(names.len() >= 12, "{names:?}");
    names
}

#[test]
fn the_starter_passes_its_own_test_and_names_the_schema_beside_it() {
    let folder = scratch_dir();
    let path = |name: &str| folder.path().join("new").join(name).display().to_string();
    let read = |name: &str| fs::read_to_string(path(name)).unwrap();

    Etl::run(&["init", &path("")]).success().mentions(&["etl test"]);

    Etl::run(&["test", &path("pipeline.yaml")]).success().mentions(&["1 passed"]);
    let starter = read("pipeline.yaml");
    let (_, schema) = line_with(&starter, "# yaml-language-server:").split_once("$schema=").unwrap();
    assert_eq!(read(schema), Etl::run(&["schema"]).success().stdout);
    assert_eq!(read("etl.d.lua"), Etl::run(&["schema", "--lua"]).success().stdout);
}

#[test]
fn init_writes_nothing_where_it_would_replace_the_users_work() {
    let folder = scratch_dir();
    fs::write(folder.path().join("clean.lua"), "-- mine").unwrap();

    Etl::run(&["init", folder.path().to_str().unwrap()]).exits(1).mentions(&["clean.lua", "exists"]);

    assert_eq!(fs::read_to_string(folder.path().join("clean.lua")).unwrap(), "-- mine");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

/// `ctx` cannot be listed from Lua, so these are its members as the manual gives them.
const CONTEXT: &str = "key from topic partition offset op table headers time now watermark state params tables emit delete set_timer cancel_timer";

/// Gives the name of every helper under `etl`, and of each member of `ctx` in `wanted` that exists.
const EXPLORER: &str = r#"
    function process(event, ctx)
      local names = {}
      local function explore(path, value)
        if type(value) ~= "table" then return table.insert(names, path) end
        for name, member in pairs(value) do explore(path .. "." .. name, member) end
      end
      explore("etl", etl)
      for name in event.wanted:gmatch("%S+") do
        if ctx[name] ~= nil then table.insert(names, "ctx." .. name) end
      end
      return {names = table.concat(names, " ")}
    end
"#;

#[test]
fn the_lua_annotations_name_everything_in_the_script_api_and_nothing_else() {
    let annotations = Etl::run(&["schema", "--lua"]).success().stdout;
    let starts =
        [("---@field ", "ctx."), ("function Context:", "ctx."), ("function etl.", "etl."), ("etl.", "etl.")];
    let declared = |line: &str| {
        let (rest, owner) =
            starts.iter().find_map(|(start, owner)| Some((line.strip_prefix(start)?, owner)))?;
        Some(format!("{owner}{}", rest.split([' ', '(']).next()?))
    };
    let annotated: BTreeSet<String> = annotations.lines().filter_map(declared).collect();

    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events, envelope: debezium}]
        stages: [{name: explore, timeout: 10s, key_by: "{{ id }}", time: processing, lua: {file: explore.lua}}]
        sinks: [{name: out, commands: [[SET, names, "{{ names }}"]]}]
        "#,
    );
    let change = json!({"op": "c", "source": {"table": "events"}, "after": {"id": 1, "wanted": CONTEXT}});
    let effects = pipeline.file("explore.lua", EXPLORER).preview(&change.to_string());

    let found = effects[0]["command"][2].as_str().unwrap_or_else(|| panic!("{effects:?}"));
    assert_eq!(annotated, found.split(' ').map(str::to_owned).collect());
}

#[test]
fn completions_know_every_command_and_its_flags() {
    let commands = commands();
    let words: Vec<&str> =
        commands.iter().map(String::as_str).chain(["replay", "until-end", "overlay"]).collect();
    for shell in ["bash", "zsh", "fish"] {
        Etl::run(&["completions", shell]).success().mentions(&words);
    }
    Etl::run(&["completions", "dos"]).exits(2).mentions(&["bash"]);
}

#[test]
fn the_help_of_every_command_has_an_example_of_it() {
    Etl::run(&["--help"]).success().mentions(&["Examples:", "Exit codes:"]);
    for command in commands() {
        let help = Etl::run(&[&command, "--help"]).success().stdout;
        let Some((_, examples)) = help.split_once("\nExample") else { panic!("no example in:\n{help}") };
        assert_mentions(examples, &[&format!("etl {command}")]);
    }
}

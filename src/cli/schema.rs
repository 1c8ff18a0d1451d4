//! `etl schema`

use std::io::Write;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::json;

use crate::config::spec::Pipeline;

pub const LUA_ANNOTATIONS: &str = include_str!("starter/etl.d.lua");

/// Print the JSON Schema of a pipeline file, for editors
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:\n  etl schema > etl.schema.json\n  etl schema --lua > etl.d.lua")]
pub struct Args {
    /// Print the script API's annotations for the Lua language server instead
    #[arg(long)]
    lua: bool,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    Ok(std::io::stdout()
        .write_all(if args.lua { LUA_ANNOTATIONS.into() } else { json_schema()? }.as_bytes())?)
}

pub fn json_schema() -> anyhow::Result<String> {
    let generator =
        SchemaSettings::draft07().with_transform(RecursiveTransform(allow_variables)).into_generator();
    Ok(serde_json::to_string_pretty(&generator.into_root_schema_for::<Pipeline>())? + "\n")
}

/// `${VAR}` may stand wherever a number, a boolean or a choice does.
fn allow_variables(schema: &mut Schema) {
    if let Some(choices) = schema.get_mut("oneOf").and_then(|choices| choices.as_array_mut()) {
        return choices.push(json!({ "type": "string", "pattern": "\\$\\{" }));
    }
    let types = schema
        .get("type")
        .map(|types| types.as_array().cloned().unwrap_or(vec![types.clone()]))
        .unwrap_or_default();
    if types.iter().any(|kind| kind == "integer" || kind == "boolean") && !types.contains(&json!("string")) {
        schema.insert("type".into(), [types, vec![json!("string")]].concat().into());
        schema.insert("pattern".into(), json!("\\$\\{"));
    }
}

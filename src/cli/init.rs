//! `etl init`

use std::path::PathBuf;

use anyhow::Context;

use super::schema;

/// Write a starter pipeline with a script and a passing test, and the files that editors use
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Example:\n  etl init my-pipeline && etl test my-pipeline/pipeline.yaml")]
pub struct Args {
    /// The folder to write to
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let schema = schema::json_schema()?;
    let own = [
        ("pipeline.yaml", include_str!("starter/pipeline.yaml")),
        ("clean.lua", include_str!("starter/clean.lua")),
    ];
    let generated = [("etl.schema.json", &*schema), ("etl.d.lua", schema::LUA_ANNOTATIONS)];
    let path = |name: &str| {
        args.folder.join(name).strip_prefix(".").map_or_else(|_| args.folder.join(name), PathBuf::from)
    };
    for (name, _) in own {
        anyhow::ensure!(
            !path(name).exists(),
            "{} already exists, so nothing was written; choose another folder",
            path(name).display()
        );
    }
    std::fs::create_dir_all(&args.folder)
        .with_context(|| format!("cannot create {}", args.folder.display()))?;
    for (name, text) in own.into_iter().chain(generated) {
        std::fs::write(path(name), text).with_context(|| format!("cannot write {}", path(name).display()))?;
        println!("wrote {}", path(name).display());
    }
    println!("\nNext: etl test {}", path("pipeline.yaml").display());
    Ok(())
}

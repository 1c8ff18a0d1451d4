//! `etl validate`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_yaml::Value;

use super::pipeline::{LayerArgs, offline_pulse};
use super::{Explained, show_problems};
use crate::config::Plan;
use crate::offline;
use crate::runtime::Exit;

/// Check pipelines with no server: syntax, scripts, wiring and timeouts
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  etl validate pipelines/*.yaml
  etl validate pipeline.yaml --overlay prod.yaml --print")]
pub struct Args {
    /// The pipeline files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    layers: LayerArgs,
    /// Show the effective config, with defaults filled in and secrets hidden
    #[arg(long)]
    print: bool,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let mut is_valid = true;
    for file in &args.files {
        let Some(plan) = load_and_start(&args.layers, file) else {
            is_valid = false;
            continue;
        };
        let shown = if args.print { effective(file, &plan)? } else { format!("{}: ok\n", file.display()) };
        std::io::stdout().write_all(shown.as_bytes())?;
    }
    if is_valid { Ok(()) } else { Err(Explained(Exit::Config).into()) }
}

/// Shows what is wrong with a file or with its scripts' `init`, if anything is.
pub fn load_and_start(layers: &LayerArgs, file: &Path) -> Option<Arc<Plan>> {
    let plan = Arc::new(layers.load(file).inspect_err(show_problems).ok()?);
    let started = offline::setup(&plan, &offline_pulse(&plan), |_| Some(Default::default()));
    started.inspect_err(|why| eprintln!("error: {}: {why}", file.display())).ok().map(|_| plan)
}

fn effective(file: &Path, plan: &Plan) -> anyhow::Result<String> {
    /// Leaves out what is not set. A script's `params` stay as they are.
    fn tidy(value: &mut Value) {
        value.as_sequence_mut().into_iter().flatten().for_each(tidy);
        if let Some(map) = value.as_mapping_mut() {
            map.retain(|_, value| !value.is_null() && !value.as_mapping().is_some_and(|map| map.is_empty()));
            map.iter_mut().filter(|(key, _)| *key != "params").for_each(|(_, value)| tidy(value));
        }
    }
    let mut value = serde_yaml::to_value(&plan.spec)?;
    tidy(&mut value);
    let overrides: String = plan.overrides.iter().map(|line| format!("# {line}\n")).collect();
    Ok(format!("---\n# {}\n{overrides}{}", file.display(), serde_yaml::to_string(&value)?))
}

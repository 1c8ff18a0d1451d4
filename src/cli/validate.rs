//! `etl validate`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
        let file = file.display();
        plan.warnings.iter().for_each(|warning| eprintln!("warning: {file}: {warning}"));
        let shown =
            if args.print { format!("---\n# {file}\n{}", plan.printed) } else { format!("{file}: ok\n") };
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

//! `etl test`

use std::io::Write;
use std::path::PathBuf;

use super::Explained;
use super::pipeline::{LayerArgs, offline_pulse};
use super::validate::load_and_start;
use crate::offline;
use crate::runtime::Exit;

/// Run the `tests:` of pipelines on a virtual clock, with no server
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Example:\n  etl test pipelines/*.yaml")]
pub struct Args {
    /// The pipeline files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    layers: LayerArgs,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let (mut out, mut passed, mut failed, mut is_valid) = (std::io::stdout(), 0, 0, true);
    for file in &args.files {
        let Some(plan) = load_and_start(&args.layers, file) else {
            is_valid = false;
            continue;
        };
        writeln!(
            out,
            "{}{}",
            file.display(),
            if plan.spec.tests.is_empty() { ": it has no `tests:`" } else { "" }
        )?;
        let pulse = offline_pulse(&plan);
        for test in &plan.spec.tests {
            let ran = offline::run_test(&plan, &pulse, test);
            writeln!(out, "  {}  {}", if ran.is_ok() { "ok    " } else { "FAILED" }, test.name)?;
            *if ran.is_ok() { &mut passed } else { &mut failed } += 1;
            ran.err()
                .iter()
                .flat_map(|why| why.lines())
                .try_for_each(|line| writeln!(out, "      {line}"))?;
        }
    }
    writeln!(out, "{passed} passed, {failed} failed")?;
    match (is_valid, failed) {
        (false, _) => Err(Explained(Exit::Config).into()),
        (true, 1..) => Err(Explained(Exit::Person).into()),
        _ if passed == 0 => anyhow::bail!("no test ran; add cases under `tests:`"),
        _ => Ok(()),
    }
}

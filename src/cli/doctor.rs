//! `etl doctor`

use std::io::Write;

use super::Explained;
use super::pipeline::PipelineArgs;
use crate::model::finding::{Finding, Severity};
use crate::runtime::{self, Exit, admin};

/// Check the live Kafka and Redis against a pipeline, changing nothing
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Example:\n  etl doctor pipeline.yaml --overlay prod.yaml")]
pub struct Args {
    #[command(flatten)]
    pipeline: PipelineArgs,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let (plan, file) = (args.pipeline.load()?, args.pipeline.words());
    let mut has_failed = false;
    let show = |Finding { severity, about, text }| {
        has_failed |= severity == Severity::Failure;
        let mark = match severity {
            Severity::Fine => "ok",
            Severity::Unknown => "?",
            Severity::Warning => "warn",
            Severity::Failure => "FAIL",
        };
        let _ = writeln!(std::io::stdout(), "{mark:<5} {about}: {text}");
    };
    runtime::block_on(admin::doctor(&plan, &file, show))??;
    if has_failed { Err(Explained(Exit::Person).into()) } else { Ok(()) }
}

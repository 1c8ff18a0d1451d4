//! Sends the log to standard error, as text or JSON.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use indicatif::ProgressBar;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// While there is a progress bar, lines are written above it.
pub static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// How log lines are written
    #[arg(long, global = true, env = "ETL_LOG_FORMAT", default_value = "text")]
    log_format: Format,
    /// error, warn, info or debug; debug includes librdkafka's own log
    #[arg(long, global = true, env = "ETL_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

impl Args {
    pub fn is_json(&self) -> bool {
        self.log_format == Format::Json
    }
}

pub fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

struct Stderr;

impl Write for Stderr {
    /// A log that cannot be written is no reason to stop.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || drop(io::stderr().write_all(line));
        PROGRESS.get().map_or_else(write, |bar| bar.suspend(write));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(args: &Args) {
    // Other libraries stay out: their lines are symptoms, and some would show credentials.
    let targets = Targets::new().with_target("etl", args.log_level).with_target("librdkafka", args.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false);
    let lines = if args.is_json() {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.with_ansi(has_colour()).boxed()
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines.with_filter(targets)),
    );
}

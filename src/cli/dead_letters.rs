//! `etl dead-letters`

use std::collections::BTreeSet;
use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::pipeline::PipelineArgs;
use super::{confirm, counted, run};
use crate::config::Plan;
use crate::config::plan::SinkPlan;
use crate::model::dead_letter::{DeadLetter, Entry, Resume};
use crate::model::secrets::Secrets;
use crate::model::{Name, time};

use crate::runtime::admin::{Admin, PayloadReader, Replayer};
use crate::runtime::{Until, block_on};
use crate::status::Status;

/// List, replay or purge the records that failed
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  etl dead-letters list pipeline.yaml --json | jq -r .error | sort | uniq -c
  etl dead-letters replay pipeline.yaml
  etl dead-letters purge pipeline.yaml --stage clean")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show them, oldest first
    List {
        #[command(flatten)]
        chosen: Chosen,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
        /// Show at most this many
        #[arg(long, value_name = "COUNT")]
        limit: Option<usize>,
    },
    /// Run each again from where it failed: in the running pipeline, or here if that is stopped
    Replay(PipelineArgs),
    /// Delete them
    Purge {
        #[command(flatten)]
        chosen: Chosen,
        /// Only this entry, as `list --json` names it
        #[arg(long, value_name = "ID")]
        id: Option<String>,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Chosen {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// Only those of this source, stage or sink
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
}

impl Chosen {
    fn has(&self, (_, letter): &Entry) -> bool {
        self.stage.as_ref().is_none_or(|stage| letter.as_ref().is_ok_and(|letter| *letter.stage == **stage))
    }
}

pub fn main(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::List { chosen, json, limit } => block_on(list(&chosen, json, limit.unwrap_or(usize::MAX)))?,
        Action::Purge { chosen, id, yes } => block_on(purge(&chosen, id.as_deref(), yes))?,
        Action::Replay(pipeline) => replay(pipeline),
    }
}

async fn list(chosen: &Chosen, json: bool, limit: usize) -> anyhow::Result<()> {
    let plan = chosen.pipeline.load()?;
    let (mut shown, mut written) = (0, Ok(()));
    let (admin, mut reader) = (Admin::connect(&plan).await?, PayloadReader::default());
    let show = async |entry: Entry| {
        if chosen.has(&entry) && shown < limit {
            shown += 1;
            let decoded = match &entry.1 {
                Ok(letter) => reader.as_json(&admin, letter).await,
                Err(_) => None,
            };
            written = writeln!(std::io::stdout(), "{}", line(&entry, decoded, json, &plan.secrets));
        }
        written.is_ok() && shown < limit
    };
    admin.each_dead_letter("+", show).await?;
    if let Some(trouble) = reader.trouble {
        eprintln!("warning: some payloads are not decoded: {trouble}");
    }
    if !json {
        eprintln!("{}", counted(shown, "dead letter"));
    }
    Ok(written?)
}

fn line((id, letter): &Entry, decoded: Option<String>, json: bool, secrets: &Secrets) -> String {
    let at = id.split('-').next().and_then(|ms| ms.parse().ok()).map(time::show).unwrap_or_default();
    let DeadLetter { stage, error, origin, payload, resume, .. } = match letter {
        Ok(letter) => letter,
        Err(why) if json => return serde_json::json!({ "id": id, "at": at, "error": format!("this entry is unreadable: {why}") }).to_string(),
        Err(why) => return format!("{at}  entry {id} is unreadable: {why}"),
    };
    let is_binary = decoded.is_some() || payload.starts_with(&[0]) || str::from_utf8(payload).is_err();
    let bytes = (is_binary && matches!(resume, Resume::Source { .. })).then(|| STANDARD.encode(payload));
    let mut payload = decoded.map_or(String::from_utf8_lossy(payload), Into::into);
    // A rejected write was rendered from the config, where any other payload came from a topic.
    if matches!(resume, Resume::Command | Resume::Message { .. } | Resume::Row { .. }) {
        payload = secrets.hide(&payload).into();
    }
    if json {
        let (topic, partition, offset, kind) =
            (origin.task.topic, origin.task.partition, origin.offset, resume.kind());
        let mut object = serde_json::json!({
            "id": id, "at": at, "stage": stage, "error": error, "topic": topic, "partition": partition, "offset": offset, "kind": kind, "payload": payload,
        });
        if let Some(bytes) = bytes {
            object["payload_base64"] = bytes.into();
        }
        return object.to_string();
    }
    let [error, payload] = [error.as_str(), &payload]
        .map(|text| text.chars().take(300).collect::<String>().replace(char::is_control, " "));
    format!("{at}  stage {stage}, {origin}\n    {error}\n    {}: {payload}", resume.kind())
}

async fn purge(chosen: &Chosen, id: Option<&str>, yes: bool) -> anyhow::Result<()> {
    let (plan, mut ids) = (chosen.pipeline.load()?, Vec::new());
    let admin = Admin::connect(&plan).await?;
    let collect = async |entry: Entry| {
        if chosen.has(&entry) && id.is_none_or(|id| id == entry.0) {
            ids.push(entry.0);
        }
        true
    };
    admin.each_dead_letter("+", collect).await?;
    let letters = counted(ids.len(), "dead letter");
    confirm(&format!("Delete {letters} of {} for good?", plan.spec.name), yes || ids.is_empty())?;
    admin.purge(&ids).await?;
    Ok(writeln!(std::io::stdout(), "purged {letters}")?)
}

fn replay(pipeline: PipelineArgs) -> anyhow::Result<()> {
    let plan = pipeline.load()?;
    let (count, asked) = block_on(ask_for_replay(&plan, &pipeline.words()))??;
    if let Some((last, Replayer::Caller)) = asked {
        let (own, until) = (pipeline.load()?, Until::Replayed(last));
        run::run(own, &Status::new(plan.spec.name), pipeline, until, false)?;
    }
    let (left, _) = block_on(async { Admin::connect(&plan).await?.dead_letter_count().await })??;
    let left = if left > 0 {
        format!("; the stream now has {left}, which failed again or are new")
    } else {
        String::new()
    };
    Ok(writeln!(std::io::stdout(), "replayed {}{left}", counted(count, "dead letter"))?)
}

async fn ask_for_replay(plan: &Plan, file: &str) -> anyhow::Result<(usize, Option<(String, Replayer)>)> {
    let admin = Admin::connect(plan).await?;
    let (_, Some(last)) = admin.dead_letter_count().await? else { return Ok((0, None)) };
    let (mut count, mut stages, mut orphan) = (0, BTreeSet::new(), None);
    let look = async |(id, letter): Entry| {
        count += 1;
        match letter {
            Ok(letter) if plan.entry(letter.task.topic).is_ok() => drop(stages.insert(letter.stage)),
            Ok(letter) => {
                orphan = Some(format!(
                    "those of stage {} belong to {}, which is no longer read; purge them with --stage",
                    letter.stage, letter.task.topic
                ))
            }
            Err(why) => {
                orphan = Some(format!(
                    "the entry {id} is unreadable: {why}. To drop it, run `etl dead-letters purge {file} --id {id}`"
                ))
            }
        }
        true
    };
    admin.each_dead_letter(&last, look).await?;
    if let Some(why) = orphan {
        anyhow::bail!("nothing was replayed: {why}");
    }
    for sink in overwriting_sinks(plan, &stages) {
        eprintln!(
            "warning: sink {sink} replaces what a key holds, so a replayed record can overwrite a newer value"
        );
    }
    let replayer = admin.replay(&last).await?;
    Ok((count, Some((last, replayer))))
}

fn overwriting_sinks(plan: &Plan, stages: &BTreeSet<Name>) -> BTreeSet<Name> {
    let reached = stages
        .iter()
        .filter_map(|stage| plan.find(stage))
        .flat_map(|stage| plan.downstream(stage))
        .map(|id| &plan.nodes[id]);
    reached.filter(|node| node.sink().is_some_and(SinkPlan::overwrites)).map(|node| node.name).collect()
}

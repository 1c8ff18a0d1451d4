//! `etl status`

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use super::Explained;
use crate::http::DEFAULT_PORT;
use crate::model::units::{show_elapsed, show_size};
use crate::runtime::Exit;

/// Show a running process's status. Exits 1 on a stall
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Examples:\n  etl status\n  etl status etl-0.internal:9600 --watch")]
pub struct Args {
    /// The process's http.listen [default: 127.0.0.1:9600]
    address: Option<String>,
    /// Show it again every second
    #[arg(long)]
    watch: bool,
    /// Print the JSON of /status
    #[arg(long)]
    json: bool,
    /// Only ask /health, which an outage of Kafka or Redis does not fail; for a container's health check
    #[arg(long, conflicts_with_all = ["watch", "json"])]
    health: bool,
}

pub fn fetch(address: &str, route: &str) -> anyhow::Result<String> {
    let host = address.trim_start_matches("http://").trim_end_matches('/');
    let url = if host.contains(':') {
        format!("http://{host}/{route}")
    } else {
        format!("http://{host}:{DEFAULT_PORT}/{route}")
    };
    let agent = ureq::Agent::config_builder()
        .timeout_global(Some(Duration::from_secs(5)))
        .proxy(None)
        .build()
        .new_agent();
    let body = agent.get(&url).call().and_then(|mut response| response.body_mut().read_to_string());
    body.with_context(|| format!("no etl process answers at {url}"))
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let address = args.address.as_deref().unwrap_or("127.0.0.1");
    if args.health {
        return fetch(address, "health").map(drop);
    }
    let mut out = std::io::stdout();
    loop {
        let fetched = fetch(address, "status").and_then(|body| {
            Ok((serde_json::from_str::<Value>(&body).context("that is not etl's status")?, body))
        });
        let clear = if args.watch && !args.json && out.is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        match fetched {
            Ok((status, body)) => {
                writeln!(out, "{clear}{}", if args.json { body } else { show(&status) })?;
                if !args.watch {
                    return if list(&status["stalls"]).is_empty() {
                        Ok(())
                    } else {
                        Err(Explained(Exit::Person).into())
                    };
                }
            }
            Err(error) if args.watch => writeln!(out, "{clear}{error:#}")?,
            Err(error) => return Err(error),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    }
}

fn elapsed(ms: &Value) -> String {
    ms.as_u64().map_or("-".into(), |ms| show_elapsed(Duration::from_millis(ms)))
}

pub fn show_stall(stall: &Value) -> String {
    let [waiting_on, message, stage, task] =
        ["waiting_on", "message", "stage", "task"].map(|key| text(&stall[key]));
    let setting = stall["setting"].as_str().map_or(String::new(), |setting| format!("; see {setting}"));
    format!("{waiting_on}: {message} (stage {stage}, {task}, for {}{setting})", elapsed(&stall["for_ms"]))
}

fn show(status: &Value) -> String {
    let [pipeline, state, lag] = ["pipeline", "state", "lag"].map(|key| text(&status[key]));
    let step = status["step"].as_str().map_or(String::new(), |step| format!(" ({step})"));
    let mut lines =
        vec![format!("{pipeline}: {state}{step}, up {}, lag {lag}", elapsed(&status["uptime_ms"]))];
    let cause = |stall: &Value| (text(&stall["stage"]), text(&stall["waiting_on"]));
    let stalls = list(&status["stalls"]);
    for (at, stall) in stalls
        .iter()
        .enumerate()
        .filter(|(at, stall)| stalls[..*at].iter().all(|earlier| cause(earlier) != cause(stall)))
    {
        let more = stalls[at + 1..].iter().filter(|later| cause(later) == cause(stall)).count();
        let more = if more > 0 { format!(", and {more} more like it") } else { String::new() };
        lines.push(format!("STALLED  {}{more}", show_stall(stall)));
    }
    lines.extend(list(&status["warnings"]).iter().map(|warning| format!("warning  {}", text(warning))));
    let cells = |row: &Value, keys: &[&str]| keys.iter().map(|key| text(&row[key])).collect::<Vec<_>>();
    lines.push(table(
        &["STAGE", "KIND", "IN", "OUT", "DEAD", "KEYS", "TIMERS", "DROPPED", "STATE"],
        &status["stages"],
        |stage| {
            let dropped: u64 = stage["dropped"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(_, count)| count.as_u64())
                .sum();
            let state = stage["state_bytes"].as_u64().map_or("-".into(), |bytes| show_size(bytes as usize));
            [
                cells(stage, &["name", "kind", "in", "out", "dead", "keys", "timers"]),
                vec![dropped.to_string(), state],
            ]
            .concat()
        },
    ));
    lines.push(table(&["TASK", "OFFSET", "END", "LAG", "CHECKPOINT AGE"], &status["tasks"], |task| {
        [cells(task, &["task", "offset", "end", "lag"]), vec![elapsed(&task["checkpoint_age_ms"])]].concat()
    }));
    for section in ["redis", "sql"] {
        let pools: Vec<_> =
            list(&status["pools"]).iter().filter(|pool| pool.get(section).is_some()).cloned().collect();
        if !pools.is_empty() {
            lines.push(table(
                &[&section.to_uppercase(), "SERVER", "POOL", "IN USE", "WAITING", "TIMEOUTS"],
                &pools.into(),
                |pool| cells(pool, &[section, "server", "size", "in_use", "waiting", "timeouts"]),
            ));
        }
    }
    lines.join("\n")
}

fn table(heads: &[&str], rows: &Value, cells: impl Fn(&Value) -> Vec<String>) -> String {
    let rows: Vec<Vec<String>> = [heads.iter().map(|head| head.to_string()).collect()]
        .into_iter()
        .chain(list(rows).iter().map(cells))
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        row.iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:<0$}  ", width(column)))
            .collect::<String>()
    };
    rows.iter().map(|row| format!("\n{}", line(row).trim_end())).collect()
}

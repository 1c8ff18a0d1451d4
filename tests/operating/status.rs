//! `etl status`

use super::*;

fn status(etl: &Etl, args: &[&str]) -> Outcome {
    Etl::run(&[&["status", etl.address()], args].concat())
}

/// The first `count` cells of the table row that starts with `name`.
#[track_caller]
fn row<'a>(outcome: &'a Outcome, name: &str, count: usize) -> Vec<&'a str> {
    let mut rows = outcome.stdout.lines().map(|line| line.split_whitespace().take(count).collect::<Vec<_>>());
    rows.find(|row| row.first() == Some(&name)).unwrap_or_else(|| panic!("no {name} in:\n{}", outcome.stdout))
}

#[test]
fn a_healthy_process_is_shown_as_tables_or_as_json() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = versioned(&tally, &redis).file("clean.lua", &script(1, "assert(event.n ~= 5)"));
    let etl = pipeline.running();
    tally.send(12);
    etl.wait_eq("the offset", 12, || etl.status()["tasks"][0]["offset"].clone());
    etl.wait_eq("the end", 12, || etl.status()["tasks"][0]["end"].clone());

    let table = status(&etl, &[]).success().mentions(&[&format!("{}: running", pipeline.name)]);
    assert_eq!(row(&table, "STAGE", 5), ["STAGE", "KIND", "IN", "OUT", "DEAD"]);
    assert_eq!(row(&table, "clean", 5), ["clean", "lua", "12", "11", "1"]);
    assert_eq!(row(&table, &tally.task(0), 4)[1..], ["12", "12", "0"]);
    assert_eq!(row(&table, "main", 2)[1], redis.address());

    let json = status(&etl, &["--json"]).success().json_lines().remove(0);
    assert!(json["state"] == "running" && json["pipeline"] == *pipeline.name, "{json}");
    assert_eq!(json["records"], etl.status()["records"]);
}

#[test]
fn a_stall_is_shown_first_and_exits_1_and_watch_follows_it_to_its_end() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let pipeline = tally.impatient(&proxy.url(), "");
    let etl = pipeline.running();
    proxy.set(Fault::Refuse);
    tally.send(10);
    etl.wait_for_stall(&["tally"]);

    let table = status(&etl, &[]).exits(1);
    let second_line = table.stdout.lines().nth(1).unwrap_or_default();
    assert_mentions(second_line, &["STALLED", "redis main", &proxy.address(), "stage tally", &tally.task(0)]);
    assert_eq!(status(&etl, &["--json"]).exits(1).json_lines()[0]["state"], "stalled");
    status(&etl, &["--health"]).success();

    let mut command = Etl::command();
    command.args(["status", etl.address(), "--watch"]);
    let watch = Etl::spawn(command, b"");
    watch.wait_until("the stall to be shown", || watch.stdout().contains("STALLED"));
    proxy.set(Fault::None);
    watch.wait_until("its end to be shown", || watch.stdout().contains(": running"));
    status(&etl, &[]).success();
    tally.finish(etl, &redis);
}

#[test]
fn an_address_where_nothing_answers_exits_1_and_is_named() {
    let nowhere = Port::reserve();
    for args in [&[][..], &["--json"], &["--health"]] {
        Etl::run(&[&["status", &*nowhere.address()], args].concat()).exits(1).mentions(&[&nowhere.address()]);
    }
}

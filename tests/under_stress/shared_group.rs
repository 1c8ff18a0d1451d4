//! Two pipelines of different names that are given one consumer group.

use super::*;

/// A pipeline in `group` that writes to a Redis of its own.
struct Member {
    pipeline: Pipeline,
    redis: Redis,
}

impl Member {
    fn of(group: &str, tally: &Tally) -> Member {
        let redis = Redis::start();
        Member { pipeline: tally.pipeline(&redis.url(), "").set(&format!("kafka.group={group}")), redis }
    }

    #[track_caller]
    fn assert_refused_for(&self, owner: &Member, outcome: Outcome) {
        outcome
            .exits(1)
            .mentions(&[&format!("belongs to the pipeline {}", owner.pipeline.name), "--set kafka.group="]);
    }
}

/// Two pipelines in one group, on a topic of two partitions that the first has read ten records of.
fn first_and_second() -> (Tally, String, Member, Member) {
    let (tally, group) = (Tally::new(2), unique("group"));
    let (first, second) = (Member::of(&group, &tally), Member::of(&group, &tally));
    tally.send(10);
    first.pipeline.run_to_end();
    assert_eq!(tally.topic.group_offsets(&group), [Some(5), Some(5)]);
    (tally, group, first, second)
}

#[test]
fn a_second_pipeline_is_refused_and_the_running_one_is_not_disturbed() {
    let (tally, group, first, second) = first_and_second();
    let etl = first.pipeline.running();
    tally.pass(10, &etl, &first.redis);
    let ownership = || (Kafka::shared().members(&group), [0, 1].map(|at| epoch(&etl, &tally.task(at))));
    let before = ownership();

    second.assert_refused_for(&first, second.pipeline.command("run", &[]));

    tally.pass(10, &etl, &first.redis);
    assert_eq!(ownership(), before);
    assert_never_stalled(&etl);
    tally.finish(etl, &first.redis);
    assert_eq!(second.redis.keys("*"), [""; 0]);
}

#[test]
fn a_second_pipeline_is_refused_while_the_first_is_stopped() {
    let (tally, group, first, second) = first_and_second();
    tally.send(10);

    second.assert_refused_for(&first, second.pipeline.command("run", &["--until-end"]));

    assert_eq!(tally.topic.group_offsets(&group), [Some(5), Some(5)]);
    assert_eq!(second.redis.keys("*"), [""; 0]);
    tally.finish(first.pipeline.running(), &first.redis);
}

#[test]
fn the_doctor_fails_the_second_pipeline_and_passes_the_first() {
    let (_tally, group, first, second) = first_and_second();

    let report = second.pipeline.command("doctor", &[]).exits(1).stdout;

    let failures: Vec<&str> = report.lines().filter(|line| line.starts_with("FAIL")).collect();
    assert_mentions(&failures.join("\n"), &[&group, "belongs to the pipeline", &first.pipeline.name]);
    first.pipeline.command("doctor", &[]).success();
}

on_both_homes!(a_backfill_is_refused_in_the_live_group_and_honours_its_start_in_one_of_its_own);

fn a_backfill_is_refused_in_the_live_group_and_honours_its_start_in_one_of_its_own(kind: HomeKind) {
    let (topic, redis) = (Kafka::shared().topic(1), kind.start());
    let live = Pipeline::new(
        r#"
        kafka: {brokers: "${BROKERS}", group: "${NAME}-readers"}
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: list, commands: [[RPUSH, seen, "{{ n }}"]]}]
        "#,
    )
    .between(&topic, &redis);
    topic.send_all((0..4).map(|n| Record::json(json!({"n": n})).time(T0 + n * MINUTE)));
    live.run_to_end();
    redis.run(&["DEL", "seen"]);
    let name = format!("name={}", unique("backfill"));
    let backfill = [
        "--until-end",
        "--close-windows",
        "--set",
        &name,
        "--set",
        "sources.events.start=2025-01-01T00:02:00Z",
    ];

    live.command("run", &backfill).exits(1).mentions(&[
        &live.name,
        "belongs to the pipeline",
        "--set kafka.group=",
    ]);

    let group = format!("kafka.group={}", unique("group"));
    live.command("run", &[&backfill[..], &["--set", &group]].concat()).success();
    assert_eq!(redis.numbers("seen"), [2, 3]);
}

#[test]
fn a_reset_gives_the_group_to_the_new_name() {
    let (tally, _, first, second) = first_and_second();

    second.pipeline.command("reset", &["--to", "earliest", "--yes"]).success();

    tally.finish(second.pipeline.running(), &second.redis);
    first.assert_refused_for(&second, first.pipeline.command("run", &["--until-end"]));
}

#[test]
fn two_pipelines_that_read_different_topics_can_share_a_group() {
    let (tallies, group) = ([Tally::new(2), Tally::new(2)], unique("group"));
    let members = tallies.each_ref().map(|tally| Member::of(&group, tally));

    let processes = [0, 1].map(|at| {
        let etl = members[at].pipeline.running();
        tallies[at].pass(10, &etl, &members[at].redis);
        etl.wait_eq("the group's offsets", [Some(5), Some(5)], || tallies[at].topic.group_offsets(&group));
        etl
    });

    for (at, etl) in processes.into_iter().enumerate() {
        tallies[at].send(10);
        tallies[at].finish(etl, &members[at].redis);
        members[at].pipeline.command("doctor", &[]).success();
    }
}

/// Starts two pipelines at once in a new group. The one that is left must miss no record.
fn start_together(backlog: usize) {
    let (tally, group) = (Tally::new(2), unique("group"));
    let members = [Member::of(&group, &tally), Member::of(&group, &tally)];
    tally.send(backlog);

    let mut running = Vec::from(members.each_ref().map(|member| (member, member.pipeline.start())));

    let ended = eventually_some("one of the two to exit", PATIENCE, || {
        running.iter().position(|(_, etl)| etl.ended().is_some())
    });
    let ((loser, refused), (winner, etl)) = (running.remove(ended), running.remove(0));
    loser.assert_refused_for(winner, refused.finish());
    tally.send(10);
    tally.finish(etl, &winner.redis);
}

#[test]
fn of_two_pipelines_that_start_together_only_one_goes_on() {
    start_together(0);
}

#[test]
fn of_two_pipelines_that_start_together_on_a_backlog_the_one_that_goes_on_reads_all_of_it() {
    start_together(100);
}

//! The stalls that a task meets on its own partition.

use super::*;

#[test]
fn a_streak_of_dead_letters_is_committed_and_stalls_the_task_until_a_reload() {
    let mut run = with_settings("dead_letters: {max_consecutive: 3}");
    assert_eq!(run.send_value("?".into()).send_value("?".into()).stalls(), []);
    assert_eq!(run.send_value("?".into()).stalls(), [(StallKind::Streak, 0)]);
    run.send("a").advance_to(200_000);
    assert_eq!((run.committed(), run.dead_letters(), run.stalls().len()), (3, 3, 1));
    assert!(run.give(Input::Reloaded).has_finished());
}

#[test]
fn records_that_do_not_arrive_are_a_stall_after_the_kafka_timeout() {
    let mut run = plain();
    run.advance_to(1_000).give(Input::End { end: NextOffset(1), asked: moment(1_000).wall });
    run.advance_to(2_000).meet(Event::Trouble("the leader is gone".into()));
    assert_eq!(run.advance_to(5_999).stalls(), []);
    assert_eq!(run.advance_to(6_000).stalls(), [(StallKind::NoRecords, 1_000)]);
    assert!(run.stall_text().ends_with("the leader is gone"));
    assert_eq!(run.send("a").stalls(), []);
}

#[test]
fn a_fetch_error_that_came_while_all_was_read_is_the_cause_of_a_later_stall() {
    let mut run = plain();
    run.give(Input::End { end: NextOffset(0), asked: moment(0).wall });
    run.meet(Event::Trouble("authorization failed".into()));
    run.advance_to(1_000).give(Input::End { end: NextOffset(1), asked: moment(1_000).wall });
    assert!(run.advance_to(6_000).stall_text().ends_with("authorization failed"));
}

#[test]
fn a_task_over_max_state_reads_nothing_until_there_is_room() {
    let mut run = with_stages(TIMER);
    assert_eq!(run.give(crowded(true)).send("a").stalls(), [(StallKind::NoRoom, 0)]);
    run.give(Input::End { end: NextOffset(1), asked: moment(0).wall }).advance_to(60_000);
    assert!(run.written().is_empty());
    assert_eq!(run.stalls().len(), 1, "records that are not wanted are not missed");
    assert_eq!(run.give(crowded(false)).stalls(), []);
    assert_eq!(run.written(), ["a"]);
}

#[test]
fn timers_wait_for_the_backlog_unless_state_is_over_max_state() {
    let mut run = with_stages(TIMER);
    run.world.unfetched = 10;
    assert_eq!(run.send("a").advance_to(5_000).written(), ["a"]);
    assert_eq!(run.give(crowded(true)).advance_to(5_500).written(), ["a", "timer"]);
}

#[test]
fn held_timers_fire_as_soon_as_the_backlog_is_read() {
    let mut run = with_stages(TIMER);
    run.world.unfetched = 2;
    run.send("a").advance_to(5_100).meet(Event::End(NextOffset(2)));
    assert_eq!(run.written(), ["a", "timer"]);
}

#[test]
fn timers_that_leave_no_time_for_input_are_a_stall_after_the_deadline() {
    let stages = "{name: tick, key_by: '{{ k }}', repartition: false, lua: {source: \
        'function process(e, ctx) if e.t == 0 then ctx:set_timer(\"again\", \"1s\") end end \
         function on_timer(_, ctx) ctx:set_timer(\"again\", \"1s\") return {} end'}}";
    let mut run = Pipeline { stages, settings: "checkpoint: {deadline: 8s}", ..Pipeline::default() }.start();
    // Each turn fires one commit's worth of the 30,000 timers, and takes a second.
    run.send("a").queue(record("b", 30_000_000));
    for ms in (0..8_000).step_by(1_000) {
        run.ms = ms;
        assert!(run.turn());
        assert_eq!(run.stalls(), []);
    }
    run.ms = 8_000;
    run.turn();
    assert_eq!(run.stalls(), [(StallKind::Firing, 0)]);
    assert!(run.stall_text().contains("the timer `again` of the key `a`"));
    assert_eq!(run.settle().stalls(), []);
}

use serde_json::json;

use super::{START, Scenario, Step, at};

fn keyed(options: &str, source: &str) -> Scenario {
    Scenario::new(
        "0s",
        &format!("- name: s\n  key_by: '{{{{ k }}}}'\n  {options}\n  lua:\n    source: |\n      {source}"),
        &[],
    )
}

const COUNT: &str = "function process(e, ctx) ctx.state.n = (ctx.state.n or 0) + 1 assert(not e.fail, 'no') return {k = ctx.key, n = ctx.state.n} end";
const IDLE: &str = "function process(e, ctx) if e.cancel then ctx:cancel_timer('idle') else ctx:set_timer('idle', '1s') end end \
                    function on_timer(name, ctx) return {k = ctx.key, t = ctx.time} end";

#[test]
fn each_key_has_its_own_state_and_a_failed_call_leaves_none() {
    let steps =
        [at("a", 0), at("b", 0), Step::Send(0, json!({ "k": "a", "t": 0, "fail": true })), at("a", 0)];
    let lines = keyed("", COUNT).partitions(1, 3).lines(&steps, &["k", "n"]);
    assert_eq!(lines, ["out a 1", "out b 1", "dead pipeline.yaml:12: no", "out a 2"]);
}

#[test]
fn state_that_has_not_changed_for_its_ttl_is_forgotten() {
    let scenario = keyed("state_ttl: 1s", COUNT);
    let steps = [at("a", 0), at("a", 900), at("b", 1_899), at("a", 1_899), at("b", 2_899), at("a", 2_900)];
    assert_eq!(
        scenario.lines(&steps, &["k", "n"]),
        ["out a 1", "out a 2", "out b 1", "out a 3", "out b 2", "out a 1"]
    );
    assert_eq!(scenario.stored_entries(&[at("a", 0), at("b", 5_000)]), 1);
}

#[test]
fn a_timer_is_moved_by_its_name_and_cancelled_only_for_its_key() {
    let cancel = Step::Send(0, json!({ "k": "c", "t": 600, "cancel": true }));
    let steps = [at("b", 0), at("c", 0), at("d", 0), at("a", 0), at("b", 500), cancel, at("z", 5_000)];
    let scenario = keyed("", IDLE);
    assert_eq!(scenario.lines(&steps, &["k", "t"]), ["out a 1000", "out d 1000", "out b 1500"]);
    assert_eq!(scenario.stored_entries(&steps), 1, "only z is left");
}

#[test]
fn a_timer_waits_for_the_lowest_partition() {
    let send = |partition, key, time| Step::Send(partition, json!({ "k": key, "t": time }));
    let scenario = keyed("", IDLE).partitions(2, 2);
    let steps = [send(0, "a", 0), send(0, "b", 9_000), send(1, "c", 999), send(1, "c", 1_000)];
    assert_eq!(scenario.lines(&steps[..3], &["k"]), [""; 0]);
    assert_eq!(scenario.lines(&steps, &["k"]), ["out a"]);
}

#[test]
fn processing_time_timers_fire_by_the_wall_clock() {
    let steps = [at("a", 5), Step::Advance(400), at("b", 0), Step::Advance(999)];
    assert_eq!(
        keyed("time: processing", IDLE).lines(&steps, &["k", "t"]),
        [format!("out a {}", START + 1_000)]
    );
}

#[test]
fn a_timer_that_fails_is_used_up() {
    let scenario = keyed(
        "",
        "function process(e, ctx) ctx:set_timer('x', 10) end function on_timer(_, ctx) ctx:set_timer('y', 11) error('no', 0) end",
    );
    assert_eq!(scenario.lines(&[at("a", 50), Step::Close], &[]), ["dead pipeline.yaml:12: no"]);
}

#[test]
fn closing_does_not_follow_a_timer_that_sets_itself_forever() {
    let scenario = keyed(
        "",
        "function process(e, ctx) ctx:set_timer('x', '1s') end function on_timer(_, ctx) ctx:set_timer('x', '1s') return {t = ctx.time} end",
    );
    assert_eq!(scenario.lines(&[at("a", 0), Step::Close], &["t"]), ["out 1000"]);
}

#[test]
fn timers_that_set_one_another_with_time_standing_still_end_in_a_dead_letter() {
    let scenario = keyed(
        "",
        "function process(e, ctx) ctx:set_timer('x', 0) end function on_timer(_, ctx) ctx:set_timer('x', ctx.time) end",
    );
    let (effects, _) = scenario.play(&[at("a", 0)], false);
    assert!(
        matches!(&effects[..], [(list, error)] if list == "dead" && error.to_string().contains("without time moving")),
        "{effects:?}"
    );
}

#[test]
fn a_join_sees_which_input_each_record_came_by() {
    let scenario = Scenario::new(
        "0s",
        "- {name: split, lua: {source: 'function process(e, ctx) ctx:emit(e, e.side) end'}}\n\
         - name: join\n  from: [split.left, split.right]\n  key_by: {split.left: '{{ l }}', split.right: '{{ r }}'}\n  \
         lua: {source: 'function process(e, ctx) local s = ctx.state s[ctx.from] = e.t \
         if s[\"split.left\"] and s[\"split.right\"] then ctx.state = nil return {k = ctx.key, gap = s[\"split.right\"] - s[\"split.left\"]} end end'}",
        &[],
    )
    .partitions(2, 3);
    let steps = [
        Step::Send(1, json!({ "side": "right", "r": 7, "t": 30 })),
        Step::Send(0, json!({ "side": "left", "l": "7", "t": 10 })),
    ];
    assert_eq!(scenario.lines(&steps, &["k", "gap"]), ["out 7 20"]);
    assert_eq!(scenario.stored_entries(&steps), 0);
}

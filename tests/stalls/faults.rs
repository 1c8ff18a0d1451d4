//! Each way in which the network between `etl` and Redis can fail.

use super::tally::Tally;
use crate::support::*;

/// Takes a job through an outage, and returns the stall that it showed.
fn ride_out(fault: Fault) -> Value {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let pipeline = tally.impatient(&proxy.url(), "");
    let etl = pipeline.running();
    tally.pass(200, &etl, &redis);

    proxy.set(fault);
    tally.send(200);
    let stall = named_within(&etl, secs(1), &[&tally.task(0), "tally"]);
    assert_eq!(stall["stage"], "tally");
    assert_eq!(stall["waiting_on"], format!("redis main ({})", proxy.address()));
    named_within(&etl, secs(1), &[&tally.task(1), "tally"]);
    tally.send(200);

    proxy.set(Fault::None);
    recovers(&etl);
    tally.finish(etl, &redis);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
    stall
}

#[test]
fn refused_connections_are_a_stall_that_says_so() {
    assert_mentions(&ride_out(Fault::Refuse)["message"].to_string(), &["refused"]);
}

#[test]
fn a_redis_that_accepts_and_stays_silent_is_a_stall_that_names_the_timeout() {
    let stall = ride_out(Fault::Silent);
    assert_mentions(&stall["message"].to_string(), &["1s"]);
    assert_mentions(&stall["setting"].to_string(), &["timeout"]);
}

#[test]
fn replies_later_than_the_timeout_are_a_stall_and_repeat_nothing() {
    assert_mentions(&ride_out(Fault::Delay(secs(3)))["setting"].to_string(), &["timeout"]);
}

#[test]
fn dropped_replies_are_a_stall_and_repeat_nothing() {
    assert_mentions(&ride_out(Fault::Lose(Loss::Swallow))["setting"].to_string(), &["timeout"]);
}

#[test]
fn replies_cut_short_are_a_stall_and_repeat_nothing() {
    assert_mentions(&ride_out(Fault::Lose(Loss::Cut))["message"].to_string(), &["connect"]);
}

#[test]
fn a_connection_that_timed_out_is_replaced() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let pipeline = tally.impatient(&proxy.url(), "").set("redis.main.pool.size=1");
    let etl = pipeline.running();
    let connects = pool_figure(&etl, "connects");

    // No reply ever comes on that connection again, so only a new one can carry the rest.
    proxy.lose_reply_to("seen:0", Loss::Swallow);
    tally.pass(100, &etl, &redis);
    tally.pass(100, &etl, &redis);

    recovers(&etl);
    assert_eq!(proxy.lost_replies(), 1);
    assert!(pool_figure(&etl, "connects") > connects);
    etl.wait_eq("the open connections", 1, || proxy.open());
    tally.finish(etl, &redis);
}

#[test]
fn an_outage_is_named_though_there_is_nothing_to_write() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let pipeline = tally.pipeline(&proxy.url(), "checkpoint: {interval: 200ms}");
    let etl = pipeline.running();

    proxy.set(Fault::Refuse);
    let stall = named_within(&etl, secs(1), &[&tally.task(0), "redis main", "refused"]);
    assert_eq!(stall["stage"], "checkpoint");

    proxy.set(Fault::None);
    recovers(&etl);
    tally.send(100);
    tally.finish(etl, &redis);
}

//! Two topics joined by key, with the script of the example `order-payments`.

use super::{run_and_close_windows, sorted};
use crate::support::*;

#[test]
fn orders_meet_their_payments_across_topics_and_a_kill_and_the_rest_time_out() {
    let (orders, payments, redis) = (Kafka::shared().topic(2), Kafka::shared().topic(3), Redis::start());
    let pipeline = Pipeline::new(
        r#"
        sources:
          - {name: orders, topic: "${TOPIC}"}
          - {name: payments, topic: "${PAYMENTS}"}
        stages:
          - name: match
            key_by: {orders: "{{ id }}", payments: "{{ order }}"}
            lua: {file: match.lua, params: {wait: 15m}}
        sinks:
          - {name: paid, commands: [[RPUSH, paid, "{{ id }} {{ cents }} {{ method }}"]]}
          - {name: review, from: match.unmatched, commands: [[RPUSH, review, "{{ id }} {{ missing }}"]]}
        "#,
    )
    .file("match.lua", include_str!("../../scripts/match_payment.lua"))
    .between(&orders, &redis)
    .env("PAYMENTS", &payments.name)
    .short_session();
    // An order's id is a number and a payment's is text: as keys, they are the same.
    let order = |id: i32| Record::json(json!({"id": id, "cents": id * 10})).partition(id % 2);
    let payment =
        |id: i32| Record::json(json!({"order": id.to_string(), "method": "card"})).partition(id % 3);

    orders.send_all((100..300).map(order));
    payments.send_all((200..400).map(payment));
    let etl = pipeline.running();
    etl.wait_eq("the matches", 100, || redis.list("paid").len());
    etl.kill();
    orders.send_all((300..350).map(order));
    payments.send_all((150..200).map(payment));
    run_and_close_windows(&pipeline);

    let paid: Vec<String> = (150..350).map(|id| format!("{id} {} card", id * 10)).collect();
    assert_eq!(sorted(&redis, "paid"), paid);
    let unpaid = (100..150).map(|id| format!("{id} payment"));
    assert_eq!(
        sorted(&redis, "review"),
        unpaid.chain((350..400).map(|id| format!("{id} order"))).collect::<Vec<_>>()
    );
    assert_eq!(Kafka::shared().topic_named(&format!("{}-match-rekey", pipeline.name)).partitions(), 3);
}

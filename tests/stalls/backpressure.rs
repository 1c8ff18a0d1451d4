//! While Redis is away, the backlog stays in Kafka.

use super::tally::Tally;
use crate::support::*;

fn resident_mib(etl: &Etl) -> u64 {
    etl.figure("VmRSS") >> 10
}

#[test]
fn memory_stays_flat_and_the_process_stays_in_its_group_while_redis_is_away() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let proxy = Proxy::to(&redis.address());
    // Whole records go to Redis, so they take room in whichever queue they wait.
    let yaml = r#"
        checkpoint: {interval: 10m}
        sinks:
          - {name: copy, setex: {key: "copy:{{ n }}", ttl: 1h}}
    "#;
    let pipeline = tally.pipeline(&proxy.url(), yaml);
    let etl = pipeline.running();
    let members = Kafka::shared().members(&pipeline.name);
    let padding = "x".repeat(4096);
    let send_mib = |mib: usize| tally.send_with(mib * 256, |_| json!({"padding": padding}));

    proxy.set(Fault::Refuse);
    send_mib(40);
    named_within(&etl, secs(1), &["redis main", "refused"]);
    etl.wait_eq("the lag", 40 * 256, || etl.status()["lag"].clone());
    let mut filled = 0;
    throughout("the stall to last while the buffers fill", secs(2), || {
        filled = filled.max(resident_mib(&etl));
        !etl.stalls().is_empty()
    });

    send_mib(80);
    etl.wait_eq("the lag", 120 * 256, || etl.status()["lag"].clone());
    throughout(&format!("memory to stay near {filled} MiB"), secs(3), || resident_mib(&etl) < filled + 24);
    assert_eq!(Kafka::shared().members(&pipeline.name), members);

    proxy.set(Fault::None);
    recovers(&etl);
    tally.finish(etl, &redis);
}

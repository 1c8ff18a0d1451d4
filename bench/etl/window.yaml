# Each store's count and sum, minute by minute. A store's records share a partition.
name: "${BENCH_NAME}"
kafka: {brokers: "${KAFKA_BROKERS}"}
redis:
  main: {url: "${REDIS_URL}"}
http: {listen: "${HTTP_LISTEN}"}

sources:
  - name: events
    topic: "${BENCH_TOPIC}"
    event_time: {field: ts, unit: ms, idle_after: never}

stages:
  - name: totals
    key_by: "{{ store_id }}"
    repartition: false
    window:
      tumbling: 1m
      aggregate: {orders: count, revenue: sum(amount)}

sinks:
  - name: store
    setex: {key: "total:{{ key }}:{{ start }}", ttl: 1h}

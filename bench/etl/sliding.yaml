# Each store's count and sum over 30 minutes, every minute.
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
      sliding: {size: 30m, step: 1m}
      aggregate: {orders: count, revenue: sum(amount)}

sinks:
  - name: store
    setex: {key: "total:{{ key }}:{{ start }}", ttl: 1h}

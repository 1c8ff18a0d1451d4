# Keyed Lua state with a timer: sums up each user's visit once it has been quiet for ten minutes.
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
  - name: visit
    key_by: "{{ @key }}"
    lua: {file: visit.lua}

sinks:
  - name: store
    setex: {key: "visit:{{ user }}", ttl: 1h}

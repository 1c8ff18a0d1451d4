# A script drops a tenth of the records and reshapes the rest, for SETEX.
name: "${BENCH_NAME}"
kafka: {brokers: "${KAFKA_BROKERS}"}
redis:
  main: {url: "${REDIS_URL}"}
http: {listen: "${HTTP_LISTEN}"}

sources:
  - {name: events, topic: "${BENCH_TOPIC}"}

stages:
  - {name: reshape, lua: {file: reshape.lua}}

sinks:
  - name: store
    setex: {key: "view:{{ user }}", ttl: 1h}

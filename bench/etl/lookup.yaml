# The SETEX job, with an uncached GET for each record.
name: "${BENCH_NAME}"
kafka: {brokers: "${KAFKA_BROKERS}"}
redis:
  main: {url: "${REDIS_URL}"}
http: {listen: "${HTTP_LISTEN}"}

sources:
  - {name: events, topic: "${BENCH_TOPIC}"}

stages:
  - {name: reshape, lua: {file: reshape.lua}}
  - name: profile
    lookup: {get: "profile:{{ store }}", into: profile}

sinks:
  - name: store
    setex: {key: "view:{{ user }}", ttl: 1h}

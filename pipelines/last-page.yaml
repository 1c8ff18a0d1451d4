# Keeps the page that each user saw last, for an hour.
#
#   in   clicks    {"user_id":7,"page":"/Pricing?x=1","agent":"Mozilla/5.0","ts":1735689600000}
#   out  user:7    {"page":"/pricing","ts":1735689600000,"user_id":7}
#
# Records keep their order within a partition, so produce clicks with the user as the Kafka key.
name: last-page
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: clicks, topic: clicks}

stages:
  - {name: clean, lua: {file: ../scripts/clean.lua}}

sinks:
  - name: latest
    setex: {key: "user:{{ user_id }}", ttl: 1h}

tests:
  - name: a click is stored without its query string or agent
    steps:
      - send: {user_id: 7, page: "/Pricing?x=1", agent: Mozilla/5.0, ts: 1735689600000}
    expect:
      - [SETEX, "user:7", 3600, {user_id: 7, page: /pricing, ts: 1735689600000}]

  - name: bots are dropped
    steps:
      - send: {user_id: 8, page: /, agent: Googlebot/2.1, ts: 1735689600000}
    expect: []

  - name: a bad record is a dead letter, and the next one is stored
    steps:
      - raw: "not JSON"
      - send: {user_id: 7, agent: Mozilla/5.0, ts: 1735689600000}
      - send: {user_id: 7, page: /docs, ts: 1735689601000}
    expect:
      - [SETEX, "user:7", 3600, {user_id: 7, page: /docs, ts: 1735689601000}]
    dead_letters: 2

# Drops the impressions that a client sent twice, then counts each campaign's by the minute.
#
#   in   impressions                  {"id":"a1","campaign":"spring"}
#   out  impressions:spring:<start>   the count for the minute that begins at <start>, in ms
name: unique-impressions
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: impressions, topic: impressions}

stages:
  - name: first_only
    key_by: "{{ id }}"
    # State grows with the ids seen in this time. A duplicate that comes later counts again.
    state_ttl: 1h
    lua: {file: ../scripts/first_only.lua}
  - name: per_minute
    key_by: "{{ campaign }}"
    window:
      tumbling: 1m
      aggregate: {impressions: count}

sinks:
  - name: counts
    setex: {key: "impressions:{{ key }}:{{ start }}", value: "{{ impressions }}", ttl: 1d}

tests:
  - name: a duplicate counts once
    start: 2025-01-01T00:00:00Z
    steps:
      - send: {id: a1, campaign: spring}
      - send: {id: a2, campaign: spring}
      - send: {id: a1, campaign: spring}
      - advance: 2m
    expect:
      - [SETEX, "impressions:spring:1735689600000", 86400, 2]

  - name: an id is forgotten after an hour
    start: 2025-01-01T00:00:00Z
    steps:
      - send: {id: a1, campaign: spring}
      - advance: 62m
      - send: {id: a1, campaign: spring}
      - advance: 2m
    expect:
      - [SETEX, "impressions:spring:1735689600000", 86400, 1]
      - [SETEX, "impressions:spring:1735693320000", 86400, 1]

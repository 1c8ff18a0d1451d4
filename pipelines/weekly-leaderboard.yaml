# Ranks players by their points in each week, from Monday to Sunday in Oslo.
#
#   in   scores           {"player":"Ann","points":30}
#   out  board:2025-W02   a sorted set of players, renewed every 10 seconds and kept for five weeks
name: weekly-leaderboard
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: scores, topic: scores}

stages:
  - name: per_player
    key_by: "{{ player | trim | lower }}"
    window:
      tumbling: 1w
      timezone: Europe/Oslo
      emit_every: 10s
      aggregate: {points: sum(points)}

sinks:
  - name: board
    commands:
      - [ZADD, "board:{{ start | date('%G-W%V', 'Europe/Oslo') }}", "{{ points }}", "{{ key }}"]
      - [EXPIRE, "board:{{ start | date('%G-W%V', 'Europe/Oslo') }}", 3024000]

tests:
  - name: Sunday's points add up, and Monday's start a new board
    start: 2025-01-12T23:59:00+01:00
    steps:
      - send: {player: Ann, points: 30}
      - send: {player: "ann ", points: 12}
      - advance: 2m
      - send: {player: Ann, points: 5}
      - advance: 10s
    expect:
      - [ZADD, "board:2025-W02", 42, ann]
      - [EXPIRE, "board:2025-W02", 3024000]
      - [ZADD, "board:2025-W02", 42, ann]
      - [EXPIRE, "board:2025-W02", 3024000]
      - [ZADD, "board:2025-W03", 5, ann]
      - [EXPIRE, "board:2025-W03", 3024000]

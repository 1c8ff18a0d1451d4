# Every 5 seconds, sums each account's charges that are above the limit for its tier.
#
#   in   charges           {"account_id":7,"cents":90000}
#        account:7         {"tier":"gold"}, in Redis
#        limits            a compacted topic: key "gold", value {"cents":50000}
#   out  over-limit:7      a hash of `charges` and `cents`
#
# To change a limit, produce to `limits`. It reaches every process with no restart.
name: spending-limits
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

tables:
  limits: {topic: limits}

sources:
  - {name: charges, topic: charges}

stages:
  - name: account
    lookup:
      get: "account:{{ account_id }}"
      into: account
      on_miss: keep
      # A change of tier takes up to this long to show.
      cache: {ttl: 10s, max_entries: 100000}
  - name: over_limit
    lua:
      file: ../scripts/over_limit.lua
      params: {default_tier: basic}
  - name: per_account
    key_by: "{{ account_id }}"
    time: processing
    window:
      tumbling: 5s
      aggregate: {charges: count, cents: sum(cents)}

sinks:
  - name: flagged
    hset:
      key: "over-limit:{{ key }}"
      ttl: 10m
      fields: {cents: "{{ cents }}", charges: "{{ charges }}"}

tests:
  - name: charges above the tier's limit are summed
    start: 2025-01-01T00:00:00Z
    redis: {"account:7": '{"tier":"gold"}'}
    tables:
      limits: {gold: {cents: 50000}, basic: {cents: 10000}}
    steps:
      - send: {account_id: 7, cents: 90000}
      - send: {account_id: 7, cents: 20000}
      - send: {account_id: 7, cents: 60000}
      - advance: 6s
    expect:
      - [HSET, "over-limit:7", cents, 150000, charges, 2]
      - [EXPIRE, "over-limit:7", 600]

  - name: an unknown account gets the default tier
    start: 2025-01-01T00:00:00Z
    tables:
      limits: {gold: {cents: 50000}, basic: {cents: 10000}}
    steps:
      - send: {account_id: 8, cents: 20000}
      - advance: 6s
    expect:
      - [HSET, "over-limit:8", cents, 20000, charges, 1]
      - [EXPIRE, "over-limit:8", 600]

# Keeps, for each card, its payments of the last 3 minutes. The figures fall to zero when the card goes quiet.
#
#   in   payments     {"card":"c1","status":"paid","cents":1200,"shop":"tea"}
#   out  features:c1  a hash of `payments`, `cents` and `shops`, written each minute
name: rolling-feature
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: payments, topic: payments}

stages:
  - name: per_card
    where: event.status == "paid"
    key_by: "{{ card }}"
    window:
      sliding: {size: 3m, step: 1m}
      allowed_lateness: 10m
      # A late payment must not put an old window's figures over the current ones.
      emit: latest
      emit_empty: true
      aggregate: {payments: count, cents: sum(cents), shops: approx_distinct(shop)}

sinks:
  - name: features
    hset:
      key: "features:{{ key }}"
      fields: {cents: "{{ cents }}", payments: "{{ payments }}", shops: "{{ shops }}"}

tests:
  - name: the figures fall to zero, and a late payment does not bring them back
    start: 2025-01-01T00:00:00Z
    steps:
      - send: {card: c1, status: paid, cents: 1200, shop: tea}
      - send: {card: c1, status: declined, cents: 9900, shop: gold}
      - advance: 5m
      - {send: {card: c1, status: paid, cents: 700, shop: tea}, time: 2025-01-01T00:00:30Z}
    expect:
      - [HSET, "features:c1", cents, 1200, payments, 1, shops, 1]
      - [HSET, "features:c1", cents, 1200, payments, 1, shops, 1]
      - [HSET, "features:c1", cents, 1200, payments, 1, shops, 1]
      - [HSET, "features:c1", cents, 0, payments, 0, shops, 0]
      - [HSET, "features:c1", cents, 0, payments, 0, shops, 0]

# Each store's orders and revenue over the last 30 minutes, brought up to date every minute.
#
#   in   orders               {"store":"oslo","cents":1200,"placed_at":"2025-01-01T00:00:00Z"}
#   out  store:oslo:30m       {"key":"oslo","start":...,"end":...,"final":true,"orders":2,"cents":2000}
name: store-orders
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - name: orders
    topic: orders
    # A window waits this long for stragglers before it closes.
    event_time: {field: placed_at, out_of_order: 5s}

stages:
  - name: per_store
    # Orders travel through the topic store-orders-per_store-rekey, which etl creates.
    key_by: "{{ store }}"
    window:
      sliding: {size: 30m, step: 1m}
      aggregate: {orders: count, cents: sum(cents)}

sinks:
  - name: dashboard
    # An empty window gives no result, so the short TTL is what clears a store that has gone quiet.
    setex: {key: "store:{{ key }}:30m", ttl: 2m}
  - name: too_late
    # Orders that came after all 30 of their windows had closed.
    from: per_store.late
    commands:
      - [INCR, "store:{{ store }}:late"]

tests:
  - name: an order counts again in the next minute's window
    start: 2025-01-01T00:00:00Z
    steps:
      - send: {store: oslo, cents: 1200, placed_at: "2025-01-01T00:00:00Z"}
      - advance: 70s
      - send: {store: oslo, cents: 800, placed_at: "2025-01-01T00:01:10Z"}
      - advance: 1m
    expect:
      - - SETEX
        - "store:oslo:30m"
        - 120
        - {key: oslo, start: 1735687860000, end: 1735689660000, final: true, orders: 1, cents: 1200}
      - - SETEX
        - "store:oslo:30m"
        - 120
        - {key: oslo, start: 1735687920000, end: 1735689720000, final: true, orders: 2, cents: 2000}

  - name: an order from an hour ago is late
    start: 2025-01-01T00:00:00Z
    steps:
      - send: {store: oslo, cents: 1200, placed_at: "2025-01-01T00:00:00Z"}
      - send: {store: bergen, cents: 500, placed_at: "2024-12-31T23:00:00Z"}
    expect:
      - [INCR, "store:bergen:late"]

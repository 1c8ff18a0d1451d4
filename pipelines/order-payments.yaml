# Joins each order to its payment, whichever comes first. Either one alone for 15 minutes goes to review.
#
#   in   orders                  {"id":41,"cents":1200}
#        payments                {"order":41,"method":"card"}
#   out  paid:41                 {"cents":1200,"id":"41","method":"card"}
#        topic payment-review    {"id":"41","missing":"payment"}
name: order-payments
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: orders, topic: orders}
  - {name: payments, topic: payments}

stages:
  - name: match
    # One template for each input. Records with the same key share one state.
    key_by: {orders: "{{ id }}", payments: "{{ order }}"}
    lua:
      file: ../scripts/match_payment.lua
      params: {wait: 15m}

sinks:
  - name: paid
    setex: {key: "paid:{{ id }}", ttl: 1d}
  - name: review
    from: match.unmatched
    kafka: {topic: payment-review, key: "{{ id }}"}

tests:
  - name: an order meets its payment
    steps:
      - {source: orders, send: {id: 41, cents: 1200}}
      - advance: 5m
      - {source: payments, send: {order: 41, method: card}}
      - advance: 20m
    expect:
      - [SETEX, "paid:41", 86400, {id: "41", cents: 1200, method: card}]

  - name: the payment may come first
    steps:
      - {source: payments, send: {order: 41, method: card}}
      - {source: orders, send: {id: 41, cents: 1200}}
    expect:
      - [SETEX, "paid:41", 86400, {id: "41", cents: 1200, method: card}]

  - name: an order that is never paid goes to review
    steps:
      - {source: orders, send: {id: 41, cents: 1200}}
      - advance: 16m
    expect:
      - {topic: payment-review, key: "41", value: {id: "41", missing: payment}}

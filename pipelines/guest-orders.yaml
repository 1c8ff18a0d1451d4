# Adds the customer's name and segments to each order. A guest's order has no customer, and goes on without them.
#
#   in   orders           {"id":1,"customer_id":7,"total":19.999}
#        customer:7       a hash with `name`, in Redis
#        segments:7       a set, in Redis
#   out  orders-enriched  {"id":1,"total":20,"customer":"Ann","segments":["tea"]}
name: guest-orders
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: orders, topic: orders}

stages:
  - {name: customer, lookup: {hgetall: "customer:{{ customer_id }}", into: customer, optional: true}}
  - {name: segments, lookup: {smembers: "segments:{{ customer_id }}", into: segments, optional: true}}

sinks:
  - name: enriched
    kafka:
      topic: orders-enriched
      key: "{{ id }}"
      value:
        id: "{{ id }}"
        total: "{{ total | round(2) }}"
        customer: "{{ customer.name | default('guest') }}"
        segments: "{{ segments | default([]) }}"

tests:
  - name: an order with no customer, or an unknown one, is a guest's
    redis: {"customer:7": {name: Ann}, "segments:7": [tea]}
    steps:
      - send: {id: 1, customer_id: 7, total: 19.999}
      - send: {id: 2, total: 5.5}
      - send: {id: 3, customer_id: 8, total: 1}
    expect:
      - {topic: orders-enriched, key: 1, value: {id: 1, total: 20, customer: Ann, segments: [tea]}}
      - {topic: orders-enriched, key: 2, value: {id: 2, total: 5.5, customer: guest, segments: []}}
      - {topic: orders-enriched, key: 3, value: {id: 3, total: 1, customer: guest, segments: []}}

# Reports a cart that has had no activity for 30 minutes, in Redis and on a Kafka topic.
#
#   in   carts                        {"user_id":7,"action":"add","item":"kettle"}; or "checkout"
#   out  idle:7, topic idle-carts     {"items":["kettle"],"user_id":7}
name: idle-cart
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: carts, topic: carts}

stages:
  - name: watch
    # If the topic is already keyed by user, "{{ @key }}" saves the trip through a re-key topic.
    key_by: "{{ user_id }}"
    lua:
      file: ../scripts/idle_cart.lua
      params: {idle_after: 30m}

sinks:
  - name: idle
    setex: {key: "idle:{{ user_id }}", ttl: 1h}
  - name: alerts
    # At least once: a reader can tell a repeat by its etl-id header. The topic must exist.
    kafka: {topic: idle-carts, key: "{{ user_id }}"}

tests:
  - name: an idle cart is reported once
    steps:
      - send: {user_id: 7, action: add, item: kettle}
      - send: {user_id: 7, action: add, item: mug}
      - advance: 31m
      - advance: 31m
    expect:
      - [SETEX, "idle:7", 3600, {user_id: 7, items: [kettle, mug]}]
      - {topic: idle-carts, key: "7", value: {user_id: 7, items: [kettle, mug]}}

  - name: activity puts the alert off
    steps:
      - send: {user_id: 7, action: add, item: kettle}
      - advance: 20m
      - send: {user_id: 7, action: add, item: mug}
      - advance: 20m
    expect: []

  - name: a checkout cancels it
    steps:
      - send: {user_id: 7, action: add, item: kettle}
      - send: {user_id: 7, action: checkout}
      - advance: 31m
    expect: []

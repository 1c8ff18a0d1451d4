# Mirrors a database table into Redis hashes, from Debezium's change events.
#
#   in   shop.public.customers    {"op":"u","before":null,"after":{"id":7,"name":"Ada","city":"Oslo"}}
#   out  customer:7               a hash with one field for each column
#
# This reads the JSON converter's events, with or without their schemas. For Avro, add `schema_registry`
# and `format: avro`. Debezium keys its topic by primary key, so the changes to one row arrive in order.
name: debezium-cache
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: changes, topic: shop.public.customers, envelope: debezium}

sinks:
  - name: cache
    # A column that becomes NULL is removed from the hash.
    hset: {key: "customer:{{ id }}", ttl: never}

tests:
  - name: an insert and an update reach the hash
    steps:
      - send: {op: c, before: null, after: {id: 7, name: Ada, city: Oslo}}
      - send: {op: u, before: null, after: {id: 7, name: Ada, city: null}}
    expect:
      - [HSET, "customer:7", city, Oslo, id, 7, name, Ada]
      - [HSET, "customer:7", id, 7, name, Ada]
      - [HDEL, "customer:7", city]

  - name: a large column that Debezium did not send keeps its stored value
    steps:
      - send: {op: u, before: null, after: {id: 7, name: Ada, notes: __debezium_unavailable_value}}
    expect:
      - [HSET, "customer:7", id, 7, name, Ada]

  - name: a delete removes the hash, and the tombstone after it adds nothing
    steps:
      - key: {id: 7}
        send: {op: d, before: {id: 7}, after: null}
      - key: {id: 7}
        tombstone: true
    expect:
      - [DEL, "customer:7"]

  - name: a tombstone whose delete was compacted away removes the hash too
    steps:
      - key: {id: 7}
        tombstone: true
    expect:
      - [DEL, "customer:7"]

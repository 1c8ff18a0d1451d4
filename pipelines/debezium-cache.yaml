# Mirrors a database table into Redis hashes, from Debezium's change events.
#
#   in   shop.public.customers    {"op":"u","before":null,"after":{"id":7,"name":"Ada","city":"Oslo"}}
#   out  customer:7               a hash with one field for each column
#
# Debezium keys its topic by primary key, so the changes to one row arrive in order.
name: debezium-cache
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - name: changes
    topic: shop.public.customers
    # If the connector has `schemas.enable=true`, add `envelope: connect`.
    # Once the topic is compacted, a tombstone may be all that is left of a delete.
    tombstones: delete

stages:
  - {name: unwrap, lua: {file: ../scripts/debezium.lua}}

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

  - name: a delete removes the hash
    steps:
      - send: {op: d, before: {id: 7}, after: null}
    expect:
      - [DEL, "customer:7"]

  - name: so does a tombstone
    steps:
      - tombstone: true
        key: '{"id":7}'
    expect:
      - [DEL, "customer:7"]

  - name: a truncate is a dead letter, for a person to look at
    steps:
      - send: {op: t, before: null, after: null}
    expect: []
    dead_letters: 1

# Keeps each order from an Avro topic as a hash, for a week.
#
#   in   orders      key {"region":"eu","id":7}, value {"id":7,"item":"tea","total":12.75,"note":null}
#   out  order:eu:7  id 7, item tea, total 12.75
#
# Keys and values are as Confluent's serializers write them, and each one's schema comes from the registry.
# A tombstone deletes the order. The tests give records as they are once decoded, and need no registry.
name: avro-orders
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
schema_registry: {url: "${SCHEMA_REGISTRY_URL:-http://localhost:8081}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: orders, topic: orders, format: avro, key_format: avro, tombstones: delete}

sinks:
  - name: latest
    hset: {key: "order:{{ @key.region }}:{{ @key.id }}", ttl: 7d}

tests:
  - name: an order is stored under its key, and a null field is removed
    steps:
      - key: {region: eu, id: 7}
        send: {id: 7, item: tea, total: 12.75, note: null}
    expect:
      - [HSET, "order:eu:7", id, 7, item, tea, total, 12.75]
      - [HDEL, "order:eu:7", note]
      - [EXPIRE, "order:eu:7", 604800]

  - name: a tombstone deletes the order
    steps:
      - key: {region: eu, id: 7}
        tombstone: true
    expect:
      - [DEL, "order:eu:7"]

# yaml-language-server: $schema=etl.schema.json
#
#   etl test pipeline.yaml      run the tests below, with no server
#   etl doctor pipeline.yaml    check Kafka and Redis against this file
#   etl run pipeline.yaml       run it
name: my-pipeline

kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

redis:
  main:
    url: ${REDIS_URL:-redis://localhost:6379}

sources:
  - name: clicks
    topic: clicks

stages:
  - name: clean
    lua: {file: clean.lua}

sinks:
  - name: latest
    setex: {key: "user:{{ user_id }}", ttl: 1h}

tests:
  - name: a click is stored, and a bot's is not
    steps:
      - send: {user_id: 7, page: /Pricing}
      - send: {user_id: 8, page: /, bot: true}
    expect:
      - [SETEX, "user:7", 3600, {user_id: 7, page: /pricing}]

# pipelines/last-page.yaml on a Kafka and a Redis of its own, fed with a few clicks a second.
#
#   docker compose -f deploy/compose/compose.yaml up --build    # then open http://localhost:9600
#   docker compose -f deploy/compose/compose.yaml pause redis   # a stall; `unpause` ends it
name: etl

x-kafka-client: &kafka-client
  image: &kafka-image apache/kafka:4.2.1
  init: true

services:
  etl:
    build: ../..
    image: etl
    command: [run, --watch, pipelines/last-page.yaml]
    environment:
      KAFKA_BROKERS: kafka:9092
      REDIS_URL: redis://redis:6379
    # Folders, not files: an editor replaces a file, and a mount would keep the old one.
    volumes:
      - ../../pipelines:/etc/etl/pipelines:ro
      - ../../scripts:/etc/etl/scripts:ro
    ports: ["127.0.0.1:9600:9600"]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    # Above runtime.shutdown_timeout, which is 20s.
    stop_grace_period: 30s
    depends_on:
      topic: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  redis:
    image: redis:8
    # The checkpoints live here, so nothing may be evicted.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

  kafka:
    image: *kafka-image
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    # Kept as long as Redis's data is: a checkpoint is refused once its topic is made anew.
    volumes: ["kafka:/var/lib/kafka/data"]

  # Waits for the broker, then creates the topic.
  topic:
    <<: *kafka-client
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
      --create --if-not-exists --topic clicks --partitions 4
    restart: on-failure
    depends_on: [kafka]

  clicks:
    <<: *kafka-client
    command:
      - bash
      - -c
      - |
        while sleep 0.1; do
          user=$$((RANDOM % 100))
          printf '%d\t{"user_id":%d,"page":"/page/%d","ts":%d000}\n' $$user $$user $$((RANDOM % 10)) $$EPOCHSECONDS
        done | /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server kafka:9092 --topic clicks \
          --reader-property parse.key=true
    depends_on:
      topic: {condition: service_completed_successfully}

volumes:
  kafka:
  redis:

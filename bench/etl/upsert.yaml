# Each record goes straight to an upsert of its user's row, where the amounts add up.
name: "${BENCH_NAME}"
kafka: {brokers: "${KAFKA_BROKERS}"}
redis:
  main: {url: "${REDIS_URL}"}
sql:
  main: {url: "${SQL_URL}"}
http: {listen: "${HTTP_LISTEN}"}

sources:
  - {name: events, topic: "${BENCH_TOPIC}"}

sinks:
  - name: store
    upsert:
      table: views
      key: [user_id]
      columns:
        user_id: "{{ user_id }}"
        store_id: "{{ store_id }}"
        page: "{{ page }}"
        country: "{{ country }}"
        ts: "{{ ts }}"
        amount: "{{ amount }}"
      add: [amount]

name: ${DEMO_NAME}
kafka:
  brokers: ${DEMO_KAFKA}
redis:
  main:
    url: ${DEMO_REDIS}
sources:
  - {name: clicks, topic: clicks}
stages:
  - name: clean
    lua:
      source: |
        function process(event)
          if event.agent == "bot" then return nil end
          return { user_id = event.user_id, page = event.page:lower() }
        end
sinks:
  - name: latest
    timeout: 1s
    setex: {key: "${DEMO_NAME}:user:{{ user_id }}", ttl: 10m}
  - name: views
    commands:
      - [HINCRBY, "${DEMO_NAME}:views", "{{ page }}", 1]

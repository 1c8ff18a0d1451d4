# Counts views, ranks pages and keeps each user's last 20, with no script.
#
#   in   views        {"user_id":7,"page":"/pricing"}
#   out  views:/pricing (a counter), top-pages (a sorted set), history:7 (a list)
#
# None of these commands is safe to repeat. Each is applied exactly once, through crashes and rebalances.
name: counters
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: views, topic: views}

sinks:
  - name: counters
    commands:
      - [INCRBY, "views:{{ page }}", 1]
      - [ZINCRBY, top-pages, 1, "{{ page }}"]
      # One record's commands on one key apply atomically, so no reader sees 21 pages.
      - [LPUSH, "history:{{ user_id }}", "{{ page }}"]
      - [LTRIM, "history:{{ user_id }}", 0, 19]

tests:
  - name: a view is counted, ranked and remembered
    steps:
      - send: {user_id: 7, page: /pricing}
    expect:
      - [INCRBY, "views:/pricing", 1]
      - [ZINCRBY, top-pages, 1, /pricing]
      - [LPUSH, "history:7", /pricing]
      - [LTRIM, "history:7", 0, 19]

  - name: a view with no page is a dead letter, and changes nothing
    steps:
      - send: {user_id: 7}
    expect: []
    dead_letters: 1

# Keeps the users who are in each room, and announces each one's coming and going.
#
#   in   presence      {"room":"tea","user":7,"action":"join","at":1735689600000}, then "heartbeat" and "leave"
#   out  online:tea    a sorted set of users, each with the time at which it was last seen
#        joined:tea    a sharded channel, which gets the user's id; likewise left:tea
#
# A user who sends nothing for a minute is removed.
name: who-is-online
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: presence, topic: presence, event_time: {field: at, unit: ms}}

stages:
  - name: gone_quiet
    where: event.action ~= "leave"
    key_by: "{{ room }}:{{ user }}"
    window:
      session: 1m
      aggregate: {room: last(room), last_seen: max(at)}

sinks:
  - name: seen
    from: presence
    where: event.action ~= "leave"
    commands: [[ZADD, "online:{{ room }}", GT, "{{ at }}", "{{ user }}"]]
  - name: joined
    from: presence
    where: event.action == "join"
    commands: [[SPUBLISH, "joined:{{ room }}", "{{ user }}"]]
  - name: left
    from: presence
    where: event.action == "leave"
    commands: [[ZREM, "online:{{ room }}", "{{ user }}"], [SPUBLISH, "left:{{ room }}", "{{ user }}"]]
  # It removes by time and not by user, so that one who has just come back stays.
  - name: timed_out
    from: gone_quiet
    commands: [[ZREMRANGEBYSCORE, "online:{{ room }}", -inf, "{{ last_seen }}"]]

tests:
  - name: a user joins and leaves
    steps:
      - send: {room: tea, user: 7, action: join, at: 1735689600000}
      - send: {room: tea, user: 7, action: leave, at: 1735689601000}
    expect:
      - [ZADD, "online:tea", GT, 1735689600000, 7]
      - [SPUBLISH, "joined:tea", 7]
      - [ZREM, "online:tea", 7]
      - [SPUBLISH, "left:tea", 7]

  - name: a user who goes quiet is removed
    steps:
      - send: {room: tea, user: 8, action: heartbeat, at: 1735689600000}
      - advance: 2m
    expect:
      - [ZADD, "online:tea", GT, 1735689600000, 8]
      - [ZREMRANGEBYSCORE, "online:tea", -inf, 1735689600000]

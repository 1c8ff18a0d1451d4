# Keeps each user's newest profile, in whatever order the changes arrive.
#
#   in   profiles   {"id":7,"email":" Ann@X.org","address":{"city":"Oslo"},"updated_at":"2025-01-31T10:00:00Z"}
#   out  profile:7  {"email":"ann@x.org","city":"Oslo","updated_at":"2025-01-31T10:00:00Z"}, for 30 days
#
# Redis compares `updated_at` as it writes, so a backfill or a replay cannot bring an old profile back.
name: profile-cache
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}

sources:
  - {name: profiles, topic: profiles}

sinks:
  - name: cache
    setex:
      key: "profile:{{ id }}"
      ttl: 30d
      only_if_newer: updated_at
      value:
        email: "{{ email | trim | lower }}"
        city: "{{ address.city | default('unknown') }}"
        updated_at: "{{ updated_at }}"

tests:
  - name: a change that arrives after a newer one is left out
    steps:
      - send: {id: 7, email: " Ann@X.org", address: {city: Oslo}, updated_at: "2025-01-31T10:00:00Z"}
      - send: {id: 7, email: old@x.org, updated_at: "2025-01-31T10:30:00+01:00"}
      - send: {id: 7, email: new@x.org, updated_at: "2025-01-31T10:00:01Z"}
    expect:
      - [SETEX, "profile:7", 2592000, {email: ann@x.org, city: Oslo, updated_at: "2025-01-31T10:00:00Z"}]
      - [SETEX, "profile:7", 2592000, {email: new@x.org, city: unknown, updated_at: "2025-01-31T10:00:01Z"}]

  - name: a backfill leaves what is stored alone
    redis: {"profile:7": '{"updated_at":"2025-06-01T00:00:00Z"}'}
    steps:
      - send: {id: 7, email: old@x.org, updated_at: "2025-01-31T10:00:00Z"}

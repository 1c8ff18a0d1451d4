# The pipeline that wrote data.json, after `etl reset --to 2025-01-01T00:01:30Z`, with STRICT=true.
# It was killed while the source's outbox was undelivered to `other`, to `onward` and to the re-key topic. The
# re-keyed task's outbox was undelivered to `third`, and that task had not yet read one re-key record.
name: stored2
kafka: {brokers: "${BROKERS}"}
redis:
  home: {url: "${REDIS_URL}/0"}
  other: {url: "${REDIS_URL}/1"}
  third: {url: "${REDIS_URL}/2"}
checkpoint: {deadline: 30m}
http: {listen: "127.0.0.1:0"}
sources:
  - name: events
    topic: stored2-events
    format: json_lines
    framing: confluent
    event_time: {field: t, idle_after: never}
stages:
  - name: visits
    key_by: "{{ user }}"
    lua:
      source: |
        function process(event, ctx)
          ctx.state.ids = ctx.state.ids or {}
          table.insert(ctx.state.ids, event.id)
          ctx:set_timer("report", 1735689720000)
          ctx:emit(event, "seen")
        end
        function on_timer(_, ctx)
          table.sort(ctx.state.ids)
          return {user = ctx.key, ids = table.concat(ctx.state.ids, ",")}
        end
  # Its key would change if it were worked out a second time.
  - name: checked
    from: visits.seen
    key_by: "of-{{ @key }}"
    repartition: false
    lua:
      params:
        strict: ${STRICT}
      source: |
        function process(event, ctx)
          assert(not (event.odd and ctx.params.strict), "odd")
          return event
        end
  - name: session
    from: visits.seen
    key_by: "{{ @key }}"
    window:
      session: 30s
      lua:
        source: |
          function add(acc) acc.n = (acc.n or 0) + 1 end
          function merge(a, b) a.n = a.n + b.n end
  - name: minute
    from: events
    key_by: "{{ page }}"
    repartition: false
    window:
      sliding: {size: 2m, step: 1m}
      aggregate: {n: count, sum: sum(amount), first: first(id), users: distinct(user)}
sinks:
  - {name: totals, from: visits, redis: home, commands: [[RPUSH, totals, "{{ user }} {{ ids }}"]]}
  - {name: minutes, from: minute, redis: home, commands: [[RPUSH, minutes, "{{ key }} {{ start }} {{ n }} {{ sum }} {{ first }} {{ users }}"]]}
  - {name: sessions, from: session, redis: home, commands: [[RPUSH, sessions, "{{ key }} {{ start }} {{ end }} {{ n }}"]]}
  - {name: pages, from: events, redis: home, commands: [[INCR, "page:{{ page }}"]]}
  - {name: ids, from: events, redis: other, commands: [[RPUSH, ids, "{{ id }}"]]}
  - {name: passed, from: checked, redis: third, commands: [[RPUSH, passed, "{{ @key }} {{ id }}"]]}
  - {name: onward, from: events, kafka: {topic: stored2-onward, key: "{{ page }}", value: "{{ id }}", headers: {at: "{{ @offset }}"}}}

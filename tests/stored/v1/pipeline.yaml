# The pipeline that wrote data.json. It was killed with a commit's outbox undelivered to `other`, and
# with a re-key record that the re-keyed task had not yet read.
name: stored
kafka: {brokers: "${BROKERS}"}
redis:
  home: {url: "${REDIS_URL}/0"}
  other: {url: "${REDIS_URL}/1"}
http: {listen: "127.0.0.1:0"}
sources:
  - {name: events, topic: stored-events, event_time: {field: t, unit: ms, idle_after: never}}
stages:
  - name: visits
    key_by: "{{ user }}"
    lua:
      params:
        strict: ${STRICT}
      source: |
        function process(event, ctx)
          assert(not (event.odd and ctx.params.strict), "odd")
          ctx.state.amounts = ctx.state.amounts or {}
          ctx.state.amounts[event.t] = event.amount
          ctx:set_timer("report", 120000)
          ctx:emit(event, "seen")
        end
        function on_timer(_, ctx)
          local total = 0
          for _, amount in pairs(ctx.state.amounts) do total = total + amount end
          return {user = ctx.key, total = total}
        end
  - name: minute
    from: visits.seen
    key_by: "{{ @key }}"
    window:
      sliding: {size: 2m, step: 1m}
      aggregate: {n: count, sum: sum(amount), max: max(amount), first: first(page), pages: distinct(page)}
  - name: session
    from: visits.seen
    key_by: "{{ @key }}"
    window:
      session: 30s
      lua:
        source: |
          function add(acc) acc.n = (acc.n or 0) + 1 end
          function merge(a, b) a.n = a.n + b.n end
sinks:
  - {name: totals, from: visits, redis: home, commands: [[RPUSH, totals, "{{ user }} {{ total }}"]]}
  - {name: minutes, from: minute, redis: home, commands: [[RPUSH, minutes, "{{ key }} {{ end }} {{ n }} {{ sum }} {{ max }} {{ first }} {{ pages }}"]]}
  - {name: sessions, from: session, redis: home, commands: [[RPUSH, sessions, "{{ key }} {{ start }} {{ end }} {{ n }}"]]}
  - {name: pages, from: events, redis: home, commands: [[INCR, "page:{{ page }}"]]}
  - {name: amounts, from: events, redis: other, commands: [[RPUSH, amounts, "{{ amount }}"]]}

# Every 5 seconds, counts the requests of allowed clients that match each rule.
#
#   in   requests    {"client_id":7,"bytes":1500}
#        allowed     a SQL table, read before the first request and again each minute
#        rules       a compacted topic: key "large", value {"min_bytes":1000}
#   out  rule_hits   a SQL table, with a row for each rule and window
#
# To change a rule, produce to `rules`. It reaches every process with no restart.
# SQL_URL may lead to MySQL, MariaDB or PostgreSQL. The database needs these tables:
#
#     create table allowed (client_id bigint primary key, owner varchar(100));
#     create table rule_hits (
#       rule_name varchar(100), window_start timestamp, requests bigint not null, bytes bigint not null,
#       primary key (rule_name, window_start));
name: allowed-traffic
kafka: {brokers: "${KAFKA_BROKERS:-localhost:9092}"}
redis:
  main: {url: "${REDIS_URL:-redis://localhost:6379}"}
sql:
  traffic: {url: "${SQL_URL:-mysql://etl@localhost:3306/traffic}"}

tables:
  allowed: {query: "select client_id, owner from allowed", key: client_id, refresh: 1m}
  rules: {topic: rules}

sources:
  - {name: requests, topic: requests}

stages:
  - {name: match_rules, lua: {file: ../scripts/match_rules.lua}}
  - name: per_rule
    key_by: "{{ rule }}"
    time: processing
    window:
      tumbling: 5s
      aggregate: {requests: count, bytes: sum(bytes)}

sinks:
  - name: hits
    upsert:
      table: rule_hits
      key: [rule_name, window_start]
      columns: {rule_name: "{{ key }}", window_start: "{{ start }}", requests: "{{ requests }}", bytes: "{{ bytes }}"}

tests:
  - name: only an allowed client's requests are counted, once for each rule that they match
    start: 2025-01-01T00:00:00Z
    tables:
      allowed: {7: {owner: Ann}}
      rules: {large: {min_bytes: 1000}, huge: {min_bytes: 2000}}
    steps:
      - send: {client_id: 7, bytes: 1500}
      - send: {client_id: 7, bytes: 2500}
      - send: {client_id: 7, bytes: 10}
      - send: {client_id: 8, bytes: 9000}
      - advance: 6s
    expect:
      - {upsert: rule_hits, row: {rule_name: huge, window_start: 1735689600000, requests: 1, bytes: 2500}}
      - {upsert: rule_hits, row: {rule_name: large, window_start: 1735689600000, requests: 2, bytes: 4000}}

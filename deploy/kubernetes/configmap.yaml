# Running pods pick up an edit within about a minute, and keep the old config if the new one is bad.
# A change of name, connections or topics needs `kubectl rollout restart deployment/etl`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: etl
  labels: {app.kubernetes.io/name: etl}
data:
  pipeline.yaml: |
    name: page-views
    kafka: {brokers: "${KAFKA_BROKERS}"}
    redis:
      main:
        url: "${REDIS_URL}"
        password_file: /run/secrets/etl/redis-password
    runtime:
      # The Deployment's minReadySeconds and terminationGracePeriodSeconds stay above these two.
      startup_timeout: 30s
      shutdown_timeout: 20s
      # These two fit the Deployment's resources.
      workers: 2
      max_state: 512MiB

    sources:
      - {name: clicks, topic: clicks}

    stages:
      - name: clean
        lua:
          source: |
            function process(click)
              return {user_id = click.user_id, page = click.page:match("^[^?#]*"):lower()}
            end

    sinks:
      - name: latest
        setex: {key: "user:{{ user_id }}", ttl: 1h}
      - name: views
        commands:
          - [INCR, "views:{{ page }}"]

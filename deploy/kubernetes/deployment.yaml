apiVersion: apps/v1
kind: Deployment
metadata:
  name: etl
  labels: {app.kubernetes.io/name: etl}
spec:
  # Kafka spreads the partitions over the pods, which keep nothing on disk.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Above runtime.startup_timeout: a pod that cannot start exits before it replaces one that works.
  minReadySeconds: 40
  selector:
    matchLabels: {app.kubernetes.io/name: etl}
  template:
    metadata:
      labels: {app.kubernetes.io/name: etl}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9600"
    spec:
      # Above runtime.shutdown_timeout, so that a pod commits and leaves the group before it is killed.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: etl
          # Build the Dockerfile, push it to your registry, and name it here.
          image: registry.example.com/etl:0.1.0
          args: [run, --watch, --log-format, json, /etc/etl/pipeline.yaml]
          env:
            - {name: KAFKA_BROKERS, value: "kafka:9092"}
            - {name: REDIS_URL, value: "redis://redis:6379"}
          ports:
            - {name: http, containerPort: 9600}
          # No probe uses /ready. A stall makes it 503 on old and new pods alike, and a new pod may stay
          # stalled until the old ones are gone, so the rollout of a fix would wait for ever. Alerts report
          # stalls. /health fails only when the process itself is wedged, which a restart does mend.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1536Mi}
          # So that `kubectl describe pod` shows why a process ended.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # No subPath: such a mount never sees an edit.
          volumeMounts:
            - {name: config, mountPath: /etc/etl, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/etl, readOnly: true}
      volumes:
        - name: config
          configMap: {name: etl}
        - name: secrets
          secret: {secretName: etl, defaultMode: 288} # 0440

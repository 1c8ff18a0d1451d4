# Headless, since each pod reports only its own partitions: scrape them all, and look at one with
# `kubectl port-forward deployment/etl 9600`. The routes ask for no password, so keep them inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: etl
  labels: {app.kubernetes.io/name: etl}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: etl}
  ports:
    - {name: http, port: 9600, targetPort: http}

# An example. Keep the real one out of version control:
#   kubectl create secret generic etl --from-file=redis-password
apiVersion: v1
kind: Secret
metadata:
  name: etl
  labels: {app.kubernetes.io/name: etl}
stringData:
  redis-password: change-me

# For the Prometheus Operator. Without it, use the job in deploy/prometheus/kubernetes.yml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: viewfuse
spec:
  # The alerts expect the job "viewfuse", which is this label's value.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: viewfuse
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: viewfuse, key: api-key}

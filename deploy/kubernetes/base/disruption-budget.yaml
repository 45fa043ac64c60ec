apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: viewfuse
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: viewfuse

apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: viewfuse
spec:
  maxReplicas: 4

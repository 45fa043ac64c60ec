apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: viewfuse
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: viewfuse
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # One event loop parses every request, so a replica nears its limit at about one core.
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70

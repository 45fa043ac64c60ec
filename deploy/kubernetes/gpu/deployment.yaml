apiVersion: apps/v1
kind: Deployment
metadata:
  name: viewfuse
spec:
  strategy:
    # A surge would wait for a spare GPU, and there may be none.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: viewfuse
          resources:
            requests: {memory: 2Gi}
            limits: {memory: 6Gi, nvidia.com/gpu: "1"}

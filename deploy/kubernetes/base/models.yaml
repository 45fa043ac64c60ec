apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: viewfuse-models
spec:
  # Replicas on several nodes read it while a training job writes, so the storage must be shared.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi

# What `update` needs is training data, so it has a volume that no server mounts.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: viewfuse-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi

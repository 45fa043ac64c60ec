apiVersion: apps/v1
kind: Deployment
metadata:
  name: viewfuse
spec:
  template:
    spec:
      containers:
        - name: viewfuse
          env:
            - name: VIEWFUSE_STORE
              value: postgresql://viewfuse@viewfuse-postgres/viewfuse
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef:
                  name: viewfuse-postgres
                  key: password

apiVersion: v1
kind: Service
metadata:
  name: viewfuse
  labels:
    app.kubernetes.io/name: viewfuse
spec:
  selector:
    app.kubernetes.io/name: viewfuse
  ports:
    - name: http
      port: 8000
      targetPort: http

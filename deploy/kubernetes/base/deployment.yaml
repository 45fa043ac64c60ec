apiVersion: apps/v1
kind: Deployment
metadata:
  name: viewfuse
  labels:
    app.kubernetes.io/name: viewfuse
spec:
  # `replicas` is left to the autoscaler, or each apply would undo its work.
  selector:
    matchLabels:
      app.kubernetes.io/name: viewfuse
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: viewfuse
    spec:
      # A Service named viewfuse would otherwise set VIEWFUSE_PORT to "tcp://…" in every pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # This covers the preStop sleep, and then the server's own wait for accepted requests.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: viewfuse
      containers:
        - name: viewfuse
          # Each overlay sets the tag.
          image: viewfuse
          env:
            # Not optional: a misnamed secret must stop the pod, not leave it open.
            - name: VIEWFUSE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: viewfuse
                  key: api-key
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Traffic still arrives for a few seconds after a pod is told to stop.
            preStop:
              exec:
                command: [sleep, "10"]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            # The server sizes its thread pool from the CPU limit.
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: viewfuse-models, readOnly: true}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}

# Trains the demo models into the claim that the servers read. Give other `args` for your own data.
apiVersion: batch/v1
kind: Job
metadata:
  name: viewfuse-train
spec:
  backoffLimit: 1
  # A Job cannot be changed, so it must go before the next one of this name is applied.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: viewfuse-train
    spec:
      restartPolicy: Never
      # A Service named viewfuse would otherwise set VIEWFUSE_PORT to "tcp://…" in every pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # A new volume belongs to root until it is handed to this group.
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: train
          image: viewfuse
          args: [demo, --out, /models, --no-serve]
          env:
            - {name: VIEWFUSE_STATE_DIR, value: /state}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: viewfuse-models}
        - name: state
          persistentVolumeClaim: {claimName: viewfuse-state}
        - name: tmp
          emptyDir: {}

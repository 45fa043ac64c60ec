apiVersion: v1
kind: Service
metadata:
  name: viewfuse-postgres
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: viewfuse-postgres
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: viewfuse-postgres
spec:
  serviceName: viewfuse-postgres
  selector:
    matchLabels:
      app.kubernetes.io/name: viewfuse-postgres
  template:
    metadata:
      labels:
        app.kubernetes.io/name: viewfuse-postgres
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # The image's own user.
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postgres
          image: postgres:17.6
          env:
            - {name: POSTGRES_USER, value: viewfuse}
            # A volume's root can hold lost+found, and PostgreSQL wants an empty folder.
            - {name: PGDATA, value: /var/lib/postgresql/data/store}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: viewfuse-postgres
                  key: password
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, viewfuse]
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: tmp, mountPath: /tmp, subPath: tmp}
            - {name: tmp, mountPath: /var/run/postgresql, subPath: run}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}

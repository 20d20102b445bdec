# PostgreSQL, and a client that logs in as role app_user by its certificate, with no password and no ident map.
# The database here keeps no data: add a volume.
apiVersion: v1
kind: Namespace
metadata: {name: orders}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: db, namespace: orders}
spec:
  certificates:
    - name: server
      service: {name: postgres, port: 5432, protocol: postgres}
    - name: client
      commonName: app_user
---
apiVersion: v1
kind: ConfigMap
metadata: {name: postgres, namespace: orders}
data:
  pg_hba.conf: |
    local all all trust
    hostssl all app_user all cert
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: postgres, namespace: orders}
spec:
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      # PostgreSQL and libpq refuse a key that everyone can read. Mode 416 is 0640.
      securityContext: {fsGroup: 999}
      containers:
        - name: app
          image: postgres:17
          args:
            - --ssl=on
            - --ssl_cert_file=/tls/tls.crt
            - --ssl_key_file=/tls/tls.key
            - --ssl_ca_file=/tls/ca.crt
            - --hba_file=/config/pg_hba.conf
          env:
            - {name: POSTGRES_USER, value: app_user}
            # The image wants this or a password. hba_file overrides it.
            - {name: POSTGRES_HOST_AUTH_METHOD, value: trust}
          readinessProbe:
            tcpSocket: {port: 5432}
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: config, mountPath: /config}
      volumes:
        - {name: tls, secret: {secretName: db-server-tls, defaultMode: 416}}
        - {name: config, configMap: {name: postgres}}
---
apiVersion: v1
kind: Service
metadata: {name: postgres, namespace: orders}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders, namespace: orders}
spec:
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      containers:
        - name: app
          image: postgres:17
          command: [sh, -c, "while psql -c 'select current_user'; do sleep 10; done"]
          env:
            - {name: PGHOST, value: postgres.orders.svc}
            - {name: PGUSER, value: app_user}
            - {name: PGSSLMODE, value: verify-full}
            - {name: PGSSLCERT, value: /tls/tls.crt}
            - {name: PGSSLKEY, value: /tls/tls.key}
            - {name: PGSSLROOTCERT, value: /tls/ca.crt}
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, secret: {secretName: db-client-tls, defaultMode: 416}}

# nginx on an RSA key, which takes only clients with a certificate.
apiVersion: v1
kind: Namespace
metadata: {name: www}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: www, namespace: www}
spec:
  certificates:
    - name: server
      service: {name: nginx, port: 8443}
      keyAlgorithm: RSA2048
    - name: client
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx, namespace: www}
data:
  default.conf: |
    server {
      listen 8443 ssl;
      ssl_certificate /tls/tls.crt;
      ssl_certificate_key /tls/tls.key;
      ssl_client_certificate /tls/ca.crt;
      ssl_verify_client on;
      location / { return 200 "hello\n"; }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nginx, namespace: www}
spec:
  selector:
    matchLabels: {app: nginx}
  template:
    metadata:
      labels: {app: nginx}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          readinessProbe:
            tcpSocket: {port: 8443}
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: config, mountPath: /etc/nginx/conf.d}
      volumes:
        - {name: tls, secret: {secretName: www-server-tls}}
        - {name: config, configMap: {name: nginx}}
---
apiVersion: v1
kind: Service
metadata: {name: nginx, namespace: www}
spec:
  selector: {app: nginx}
  ports: [{port: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: visitor, namespace: www}
spec:
  selector:
    matchLabels: {app: visitor}
  template:
    metadata:
      labels: {app: visitor}
    spec:
      containers:
        - name: app
          image: curlimages/curl:8.11.0
          command:
            - sh
            - -c
            - while curl -sS --cacert /tls/ca.crt --cert /tls/tls.crt --key /tls/tls.key https://nginx.www.svc:8443; do sleep 10; done
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, secret: {secretName: www-client-tls}}

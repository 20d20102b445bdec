# A Java server and its client, with mutual TLS on keystores. Put in your own images, and make the password:
#
#   kubectl create secret generic keystore -n billing --from-literal=password="$(openssl rand -hex 16)"
#
# The JVM prints JDK_JAVA_OPTIONS when it starts. If that matters, have the program read PASSWORD itself.
apiVersion: v1
kind: Namespace
metadata: {name: billing}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: billing, namespace: billing}
spec:
  certificates:
    - name: server
      service: {name: billing, port: 8443}
      formats:
        pkcs12:
          passwordSecretRef: {name: keystore, key: password}
    - name: client
      formats:
        pkcs12:
          passwordSecretRef: {name: keystore, key: password}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: billing, namespace: billing}
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      containers:
        - name: app
          image: registry.example.com/billing:1
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: keystore, key: password}
            - name: JDK_JAVA_OPTIONS
              value: >-
                -Djavax.net.ssl.keyStore=/tls/keystore.p12 -Djavax.net.ssl.keyStorePassword=$(PASSWORD)
                -Djavax.net.ssl.trustStore=/tls/truststore.p12 -Djavax.net.ssl.trustStorePassword=$(PASSWORD)
          readinessProbe:
            tcpSocket: {port: 8443}
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, secret: {secretName: billing-server-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: billing, namespace: billing}
spec:
  selector: {app: billing}
  ports: [{port: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: billing-client, namespace: billing}
spec:
  selector:
    matchLabels: {app: billing-client}
  template:
    metadata:
      labels: {app: billing-client}
    spec:
      containers:
        - name: app
          image: registry.example.com/billing-client:1
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: keystore, key: password}
            - name: JDK_JAVA_OPTIONS
              value: >-
                -Djavax.net.ssl.keyStore=/tls/keystore.p12 -Djavax.net.ssl.keyStorePassword=$(PASSWORD)
                -Djavax.net.ssl.trustStore=/tls/truststore.p12 -Djavax.net.ssl.trustStorePassword=$(PASSWORD)
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, secret: {secretName: billing-client-tls}}

# One CA in namespace `pki`, and a server and its client in two others. Put in your own image for the server.
apiVersion: v1
kind: Namespace
metadata: {name: pki}
---
apiVersion: v1
kind: Namespace
metadata: {name: catalog, labels: {example.com/pki: internal}}
---
apiVersion: v1
kind: Namespace
metadata: {name: storefront, labels: {example.com/pki: internal}}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: internal, namespace: pki}
spec:
  sharedWith:
    namespaceSelector:
      matchLabels: {example.com/pki: internal}
    # Beside these, a namespace gets the names of its own Services.
    allowedNames:
      - {namespace: catalog, names: ["*.catalog.example.com"]}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: catalog, namespace: catalog}
spec:
  issuer:
    shared: {namespace: pki, name: internal}
  certificates:
    - name: server
      service: {name: catalog, port: 8443}
      dnsNames: [api.catalog.example.com]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog, namespace: catalog}
spec:
  selector:
    matchLabels: {app: catalog}
  template:
    metadata:
      labels: {app: catalog}
    spec:
      containers:
        - name: app
          image: registry.example.com/catalog:1
          readinessProbe:
            tcpSocket: {port: 8443}
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, secret: {secretName: catalog-server-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: catalog, namespace: catalog}
spec:
  selector: {app: catalog}
  ports: [{port: 8443}]
---
# The server knows this client by its URI, spiffe://cluster.local/ns/storefront/client.
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: storefront, namespace: storefront}
spec:
  issuer:
    shared: {namespace: pki, name: internal}
  certificates:
    - name: client
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: storefront, namespace: storefront}
spec:
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      containers:
        - name: app
          image: curlimages/curl:8.11.0
          command:
            - sh
            - -c
            - while curl -sS --cacert /tls/ca.crt --cert /tls/tls.crt --key /tls/tls.key https://catalog.catalog.svc:8443; do sleep 10; done
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, secret: {secretName: storefront-client-tls}}

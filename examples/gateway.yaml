# A site's gateway: HAProxy, which presents the identity and lets in only the grid. Apply it in the controllers'
# namespace on every site. gridtls restarts it whenever the identity, the grid's CAs or their CRLs change.
apiVersion: v1
kind: ConfigMap
metadata: {name: grid-gateway}
data:
  haproxy.cfg: |
    defaults
      mode http
      timeout client 30s
    frontend grid
      # IPv4 and IPv6. On a kernel without IPv6, write `bind :8443`.
      # Leave out `crl-file` if Secret grid-ca has no ca.crl. Error 3 is a missing CRL, as for a company's root
      # whose CRL the hub was not given.
      bind [::]:8443 v4v6 ssl crt /tls/identity.pem ca-file /tls/ca.crt verify required crl-file /tls/ca.crl ca-ignore-err 3
      http-request return status 200 content-type text/plain lf-string "hello, %[ssl_c_s_dn(O)]\n"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: grid-gateway}
spec:
  replicas: 2
  selector:
    matchLabels: {app: grid-gateway}
  template:
    metadata:
      labels: {app: grid-gateway}
    spec:
      containers:
        - name: haproxy
          image: haproxy:3.0
          readinessProbe:
            tcpSocket: {port: 8443}
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: config, mountPath: /usr/local/etc/haproxy}
      volumes:
        - name: tls
          projected:
            sources:
              - secret:
                  name: grid-site-identity
                  # HAProxy looks for the key beside the certificate, under this name.
                  items: [{key: tls.crt, path: identity.pem}, {key: tls.key, path: identity.pem.key}]
              - secret: {name: grid-ca}
        - {name: config, configMap: {name: grid-gateway}}
---
apiVersion: v1
kind: Service
metadata: {name: grid-gateway}
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  selector: {app: grid-gateway}
  ports: [{name: https, port: 8443}]
---
# One of these for each site of the fleet. The same list serves every site, since none probes itself.
apiVersion: gridtls.dev/v1alpha1
kind: GridSite
metadata: {name: store-01}
spec:
  gatewayEndpoint: {address: "store-01.example.com:8443"}

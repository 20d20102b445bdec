# The identity of site `east`, from a cert-manager Issuer called `grid`. Apply it in the controllers' namespace, and put
# the issuer's CA in key ca.crt of Secret grid-ca.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: east-identity}
spec:
  secretName: grid-site-identity
  issuerRef: {name: grid}
  subject:
    organizations: [east]
  dnsNames: [east.grid.internal]
  uris: ["spiffe://grid.internal/site/east"]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}

# The wildcard certificate *.apps.in.shop.7f3a.example.com, delivered to the hosted cluster `shop`.
apiVersion: gridtls.dev/v1alpha1
kind: IngressTLS
metadata: {name: shop, namespace: clusters}
spec:
  cluster: {name: shop, id: 7f3a9c1e, baseDomain: example.com}
  issuerRef: {kind: ClusterIssuer, name: letsencrypt-dns01}
  deliverTo:
    kubeconfigSecretRef: {name: shop-admin-kubeconfig, key: kubeconfig}
    ingressController: default
  hostedClusterRef: {name: shop, setIngressDomain: true}

# The wildcard certificate *.apps.in.shop.7f3a.example.com, delivered to the hosted cluster `shop`.
#
# That must be the domain that the guest's router serves, and a router's domain never changes. So apply this together
# with a new HostedCluster. For a cluster that runs already, drop `setIngressDomain`, and replace `cluster` by `domain`
# with the value that this prints in the guest:
#
#   kubectl -n openshift-ingress-operator get ingresscontroller default -o jsonpath='{.status.domain}'
apiVersion: gridtls.dev/v1alpha1
kind: IngressTLS
metadata: {name: shop, namespace: clusters}
spec:
  cluster: {name: shop, id: 7f3a9c1e, baseDomain: example.com}
  issuerRef: {kind: ClusterIssuer, name: letsencrypt-dns01}
  deliverTo:
    kubeconfigSecretRef: {name: shop-admin-kubeconfig, key: kubeconfig}
    # It is switched only if it serves the domain. Otherwise `Delivered` reads IngressDomainMismatch.
    ingressController: default
  hostedClusterRef: {name: shop, setIngressDomain: true}

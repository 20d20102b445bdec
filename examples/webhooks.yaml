# An admission webhook and a conversion webhook. They need your own image, and `caInjector.enabled=true` or a pasted caBundle.
apiVersion: v1
kind: Namespace
metadata: {name: widgets}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: webhook, namespace: widgets}
spec:
  certificates:
    - name: server
      service: {name: webhook, port: 443}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: webhook, namespace: widgets}
spec:
  selector:
    matchLabels: {app: webhook}
  template:
    metadata:
      labels: {app: webhook}
    spec:
      containers:
        - name: app
          image: registry.example.com/widget-webhook:1
          readinessProbe:
            tcpSocket: {port: 8443}
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, secret: {secretName: webhook-server-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: webhook, namespace: widgets}
spec:
  selector: {app: webhook}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: widgets
  annotations: {gridtls.dev/inject-ca-from: widgets/webhook}
webhooks:
  - name: validate.widgets.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [example.com], apiVersions: ["*"], resources: [widgets], operations: [CREATE, UPDATE]}
    clientConfig:
      service: {namespace: widgets, name: webhook, port: 443, path: /validate}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.com
  annotations: {gridtls.dev/inject-ca-from: widgets/webhook}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {namespace: widgets, name: webhook, port: 443, path: /convert}

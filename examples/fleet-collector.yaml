# A collector that takes telemetry from every site of a grid. Apply it on site `east`, and fleet-exporter.yaml on the
# others. The hub needs workloadCertificates.enabled.
apiVersion: v1
kind: Namespace
metadata:
  name: observability
  labels: {issuer.gridtls.dev/grid: "true"}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: fleet, namespace: observability}
spec:
  issuer: {grid: {}}
  certificates:
    - {name: collector, service: {name: collector, port: 4318}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: collector, namespace: observability}
data:
  config.yaml: |
    receivers:
      otlp:
        protocols:
          http:
            endpoint: ":4318"
            tls: {cert_file: /tls/tls.crt, key_file: /tls/tls.key, client_ca_file: /tls/ca.crt}
    exporters:
      nop: {}
    service:
      pipelines:
        logs: {receivers: [otlp], exporters: [nop]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: collector, namespace: observability}
spec:
  selector:
    matchLabels: {app: collector}
  template:
    metadata:
      labels: {app: collector}
    spec:
      containers:
        - name: otelcol
          image: otel/opentelemetry-collector:0.165.0
          args: [--config=/config/config.yaml]
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: config, mountPath: /config}
      volumes:
        - {name: tls, secret: {secretName: fleet-collector-tls}}
        - {name: config, configMap: {name: collector}}
---
apiVersion: v1
kind: Service
metadata: {name: collector, namespace: observability}
spec:
  type: LoadBalancer
  selector: {app: collector}
  ports: [{name: otlp-http, port: 4318}]

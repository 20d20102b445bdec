# Sends a site's telemetry to the collector of fleet-collector.yaml on site `east`. No CA is copied by hand.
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
    - {name: exporter}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: exporter, namespace: observability}
data:
  config.yaml: |
    receivers:
      otlp:
        protocols:
          http: {endpoint: ":4318"}
    exporters:
      otlp_http:
        # Where the collector's Service is reached.
        endpoint: https://collector.east.example.com:4318
        tls:
          # Key collector.serverName of ConfigMap fleet-ca-bundle on that site.
          server_name_override: collector.observability.east.grid.internal
          cert_file: /tls/tls.crt
          key_file: /tls/tls.key
          ca_file: /tls/ca.crt
    service:
      pipelines:
        logs: {receivers: [otlp], exporters: [otlp_http]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: exporter, namespace: observability}
spec:
  selector:
    matchLabels: {app: exporter}
  template:
    metadata:
      labels: {app: exporter}
    spec:
      containers:
        - name: otelcol
          image: otel/opentelemetry-collector:0.165.0
          args: [--config=/config/config.yaml]
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: config, mountPath: /config}
      volumes:
        - {name: tls, secret: {secretName: fleet-exporter-tls}}
        - {name: config, configMap: {name: exporter}}

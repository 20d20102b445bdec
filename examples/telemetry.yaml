# The least that gives a collector its certificate, and its clients the endpoint and the CA.
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: otel, namespace: observability}
spec:
  certificates:
    - {name: telemetry, service: {name: otel-collector, port: 4317}}

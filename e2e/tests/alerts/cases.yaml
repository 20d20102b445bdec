# For `promtool test rules`. The rule files are rendered from the charts by main.rs.
rule_files: [gridtls.yaml, gridtls-signer.yaml]
tests:
  - interval: 1m
    input_series:
      # In 30 days and 10 minutes, under way since the start, and replaced after 15 minutes.
      - {series: 'gridtls_ca_next_rotation_timestamp_seconds{kind="TelemetryTLS", name="soon"}', values: 2592600x30}
      - {series: 'gridtls_ca_next_rotation_timestamp_seconds{kind="GridCA", name="trusting"}', values: 0x30}
      - {series: 'gridtls_ca_next_rotation_timestamp_seconds{kind="TelemetryTLS", name="reissuing"}', values: 0x15 99999999x15}
    promql_expr_test:
      - expr: count by (name, severity) (ALERTS{alertstate="firing", alertname="GridtlsCaRotationUpcoming"})
        eval_time: 5m
        exp_samples:
          - {labels: '{name="trusting", severity="info"}', value: 1}
          - {labels: '{name="reissuing", severity="info"}', value: 1}
      - expr: count by (name) (ALERTS{alertstate="firing", alertname="GridtlsCaRotationUpcoming"})
        eval_time: 20m
        exp_samples:
          - {labels: '{name="trusting"}', value: 1}
          - {labels: '{name="soon"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'gridtls_orphans_in_use{namespace="shop", name="otel"}', values: 2x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname!="GridtlsControllerDown"}', eval_time: 10m, exp_samples: []}
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing", alertname!="GridtlsControllerDown"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="GridtlsOrphanInUse", namespace="shop"}', value: 1}
  - interval: 1m
    input_series:
      - {series: gridtls_trust_check_failing, values: 0x10 1x100}
      - {series: 'gridtls_signer_site_behind{site="east"}', values: 1x110}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing", alertname!="GridtlsControllerDown"}', eval_time: 35m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="GridtlsControllerDown"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="GridtlsTrustCheckFailing"}', value: 1}
          - {labels: '{alertname="GridtlsSiteBehind"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'gridtls_certificate_due_timestamp_seconds{secret="s"}', values: 600x200}
      - {series: 'gridtls_certificate_expiry_timestamp_seconds{secret="s"}', values: 7800x200}
      - {series: 'gridtls_rollouts_stuck{namespace="shop", name="otel"}', values: _x50 1x150}
      - {series: 'gridtls_ca_rotation_stage_since_timestamp_seconds{kind="TelemetryTLS", waiting="true"}', values: 0x200}
      - {series: 'gridtls_ca_rotation_stage_since_timestamp_seconds{kind="GridCA", waiting="true"}', values: 0x200}
      - {series: 'gridtls_ca_rotation_stage_since_timestamp_seconds{kind="TelemetryTLS", waiting="false"}', values: 0x200}
      - {series: 'gridtls_peer_connected{site="west"}', values: 1x50 0x150}
      - {series: 'gridtls_signer_site_late{site="late", state="Active"}', values: 0x50 1x150}
      - {series: 'gridtls_signer_site_late{site="copied", state="Frozen"}', values: _x50 0x150}
      - {series: 'gridtls_leader{namespace="4711", component="enrollment-controller"}', values: 1x200}
      - {series: 'gridtls_leader{namespace="4711", component="renewal-controller"}', values: 1x200}
      - {series: 'gridtls_leader{namespace="4711", component="telemetry-tls-controller"}', values: 1x200}
      - {series: 'gridtls_leader{namespace="4711", component="cert-rotation-controller"}', values: 1x50 0x150}
      - {series: 'gridtls_leader{namespace="4711", component="rollup-controller"}', values: 1x50}
      - {series: 'gridtls_leader{namespace="4711", component="signer"}', values: 1x50}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 35m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="GridtlsRotationOverdue"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 110m
        exp_samples:
          - {labels: '{alertname="GridtlsCertificateExpiring"}', value: 1}
          - {labels: '{alertname="GridtlsRotationOverdue"}', value: 1}
          - {labels: '{alertname="GridtlsRolloutStuck"}', value: 1}
          - {labels: '{alertname="GridtlsCaRotationWaiting"}', value: 2}
          - {labels: '{alertname="GridtlsPeerDisconnected"}', value: 1}
          - {labels: '{alertname="GridtlsSiteSilent"}', value: 2}
          - {labels: '{alertname="GridtlsControllerDown"}', value: 3}
      # An alert keeps the namespace of its object. Without one, as for the site's identity, it has the release's.
      - expr: count by (namespace) (ALERTS{alertstate="firing"})
        eval_time: 110m
        exp_samples:
          - {labels: '{namespace="shop"}', value: 1}
          - {labels: '{namespace="4711"}', value: 10}
  - interval: 1m
    input_series:
      - {series: 'gridtls_watch_forbidden{kind="Secret", watched_namespace="team-b"}', values: 1x20 stale}
      - {series: 'gridtls_watch_forbidden{kind="Pod", watched_namespace="team-b"}', values: 1x20 stale}
      - {series: 'gridtls_watch_forbidden{kind="Namespace"}', values: 1x20 stale}
      # A Role that is replaced during an upgrade.
      - {series: 'gridtls_watch_forbidden{kind="Secret", watched_namespace="brief"}', values: _x6 1x2 stale}
    alert_rule_test:
      - {alertname: GridtlsWatchForbidden, eval_time: 4m, exp_alerts: []}
      - alertname: GridtlsWatchForbidden
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "4711", watched_namespace: team-b}
            exp_annotations:
              summary: A controller lacks the right to watch namespace team-b.
              runbook: docs/operations.md#gridtlswatchforbidden
          - exp_labels: {severity: critical, namespace: "4711"}
            exp_annotations:
              summary: A controller lacks the right to watch the whole cluster.
              runbook: docs/operations.md#gridtlswatchforbidden
      - {alertname: GridtlsWatchForbidden, eval_time: 22m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'gridtls_certificate_due_timestamp_seconds{secret="stale"}', values: 80000x60}
      - {series: 'gridtls_certificate_expiry_timestamp_seconds{secret="stale"}', values: 87200x60}
      - {series: 'gridtls_served_certificate_expiry_timestamp_seconds{secret="stale"}', values: 3000x39 87200x20}
      - {series: 'gridtls_certificate_due_timestamp_seconds{secret="unseen"}', values: 80000x60}
      - {series: 'gridtls_certificate_expiry_timestamp_seconds{secret="unseen"}', values: 87200x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="GridtlsCertificateExpiring"}', eval_time: 15m, exp_samples: []}
      - expr: count by (secret) (ALERTS{alertname="GridtlsCertificateExpiring", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{secret="stale"}', value: 1}
      - {expr: 'ALERTS{alertname="GridtlsCertificateExpiring"}', eval_time: 45m, exp_samples: []}

- alert: GridtlsCertificateExpiring
  # Relative to its own schedule, so that it suits a certificate of an hour as well as one of a year.
  # A pod may serve an older certificate than its Secret holds.
  expr: |
    (
      gridtls_served_certificate_expiry_timestamp_seconds < gridtls_certificate_expiry_timestamp_seconds
        or gridtls_certificate_expiry_timestamp_seconds
    ) - time()
      < (gridtls_certificate_expiry_timestamp_seconds - gridtls_certificate_due_timestamp_seconds) / 4
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "Secret {{ $labels.secret }} of {{ $labels.kind }} {{ $labels.name }} is about to expire, or a pod serves an older certificate that is."
    runbook: docs/operations.md#gridtlscertificateexpiring
- alert: GridtlsRotationOverdue
  expr: time() - gridtls_certificate_due_timestamp_seconds > 1800
  labels: {severity: warning}
  annotations:
    summary: "Secret {{ $labels.secret }} of {{ $labels.kind }} {{ $labels.name }} is overdue."
    runbook: docs/operations.md#gridtlsrotationoverdue
- alert: GridtlsRolloutStuck
  expr: gridtls_rollouts_stuck > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "A consumer of {{ $labels.kind }} {{ $labels.name }} did not become ready on its new certificate."
    runbook: docs/operations.md#gridtlsrolloutstuck
- alert: GridtlsOrphanInUse
  expr: gridtls_orphans_in_use > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "A Secret or bundle that {{ $labels.kind }} {{ $labels.name }} left behind is in use, and nothing renews it."
    runbook: docs/operations.md#gridtlsorphaninuse
- alert: GridtlsCaRotationUpcoming
  # The time stays in the past for as long as the old CA signs.
  expr: gridtls_ca_next_rotation_timestamp_seconds{kind="TelemetryTLS"} - time() < 30 * 86400
  labels: {severity: info}
  annotations:
    summary: "The CA of {{ $labels.kind }} {{ $labels.name }} is about to be replaced. Clients outside the cluster need the new bundle during stage Trusting."
    runbook: docs/operations.md#gridtlscarotationupcoming
- alert: GridtlsCaRotationWaiting
  expr: time() - gridtls_ca_rotation_stage_since_timestamp_seconds{kind="TelemetryTLS", waiting="true"} > 3600
  labels: {severity: warning}
  annotations:
    summary: "The CA rotation of {{ $labels.kind }} {{ $labels.name }} waits in stage {{ $labels.stage }}."
    runbook: docs/operations.md#gridtlscarotationwaiting
- alert: GridtlsWatchForbidden
  # One alert for each namespace, however many kinds and controllers are refused there. It is critical because the
  # certificates there have no expiry series, so no other alert would fire for them.
  expr: max by (namespace, watched_namespace) (gridtls_watch_forbidden) > 0
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: "A controller lacks the right to watch {{ with $labels.watched_namespace }}namespace {{ . }}{{ else }}the whole cluster{{ end }}."
    runbook: docs/operations.md#gridtlswatchforbidden
- alert: GridtlsPeerDisconnected
  expr: gridtls_peer_connected == 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "Site {{ $labels.site }} is not connected."
    runbook: docs/operations.md#gridtlspeerdisconnected
- alert: GridtlsTrustCheckFailing
  expr: gridtls_trust_check_failing == 1
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: "This site can't ask the hub which CAs to trust and which certificates are revoked."
    runbook: docs/operations.md#gridtlstrustcheckfailing

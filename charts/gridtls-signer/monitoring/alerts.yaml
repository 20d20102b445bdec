- alert: GridtlsSiteSilent
  expr: gridtls_signer_site_late == 1 or gridtls_signer_site_late{state="Frozen"}
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "Site {{ $labels.site }} is late to renew, or frozen."
    runbook: docs/operations.md#gridtlssitesilent
- alert: GridtlsCaRotationUpcoming
  # The time stays in the past for as long as the old CA signs.
  expr: gridtls_ca_next_rotation_timestamp_seconds{kind="GridCA"} - time() < 30 * 86400
  labels: {severity: info}
  annotations:
    summary: "The CA of {{ $labels.kind }} {{ $labels.name }} is about to be replaced. Clients outside the cluster need the new bundle during stage Trusting."
    runbook: docs/operations.md#gridtlscarotationupcoming
- alert: GridtlsCaRotationWaiting
  expr: time() - gridtls_ca_rotation_stage_since_timestamp_seconds{kind="GridCA", waiting="true"} > 3600
  labels: {severity: warning}
  annotations:
    summary: "The rotation of GridCA {{ $labels.name }} waits in stage {{ $labels.stage }}."
    runbook: docs/operations.md#gridtlscarotationwaiting
- alert: GridtlsSiteBehind
  expr: gridtls_signer_site_behind == 1
  for: 1h
  labels: {severity: warning}
  annotations:
    summary: "Site {{ $labels.site }} lacks the grid's present CAs, or has stopped asking for them."
    runbook: docs/operations.md#gridtlssitebehind

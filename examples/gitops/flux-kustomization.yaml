# Health checks for every gridtls kind, for Flux 2.5 or later. docs/gitops.md says what they report.
# Add them to each Flux Kustomization that applies gridtls objects.
spec:
  wait: true
  healthCheckExprs:
    - apiVersion: gridtls.dev/v1alpha1
      kind: GridNetwork
      current: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Ready'
        && c.observedGeneration == metadata.generation && c.status == 'True')
    - apiVersion: gridtls.dev/v1alpha1
      kind: TelemetryTLS
      current: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Ready'
        && c.observedGeneration == metadata.generation && (c.status == 'True' || c.reason == 'Unmanaged'))
    - apiVersion: gridtls.dev/v1alpha1
      kind: IngressTLS
      current: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Ready'
        && c.observedGeneration == metadata.generation && c.status == 'True')
    - apiVersion: gridtls.dev/v1alpha1
      kind: GridCA
      current: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Ready'
        && c.observedGeneration == metadata.generation && c.status == 'True')
    - apiVersion: gridtls.dev/v1alpha1
      kind: SiteInvite
      current: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Ready'
        && c.observedGeneration == metadata.generation && (c.status == 'True' || c.reason in ['Redeemed', 'Expired']))
    # These two describe another cluster, whose troubles no sync of this one can repair.
    - apiVersion: gridtls.dev/v1alpha1
      kind: GridSite
      current: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Ready'
        && c.observedGeneration == metadata.generation && c.reason != 'Pending')
    - apiVersion: gridtls.dev/v1alpha1
      kind: SiteEnrollment
      current: >-
        has(status.conditions) && status.conditions.exists(c, c.type == 'Ready'
        && c.observedGeneration == metadata.generation && c.reason != 'Pending')

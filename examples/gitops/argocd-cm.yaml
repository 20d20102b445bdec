# Health checks for every gridtls kind. docs/gitops.md says what they report.
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/gitops/argocd-cm.yaml
data:
  resource.customizations.health.gridtls.dev_GridNetwork: &health |
    local conditions = {}
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready
    if ready == nil or (obj.status.observedGeneration or ready.observedGeneration) ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for gridtls to report on this spec."}
    end

    -- These two describe another cluster, whose troubles no sync of this one can repair.
    local isRemote = obj.kind == "GridSite" or obj.kind == "SiteEnrollment"
    local intended = {Redeemed = true, Expired = obj.kind == "SiteInvite", Unmanaged = true}
    if ready.status == "True" or intended[ready.reason] or (isRemote and ready.reason ~= "Pending") then
      return {status = "Healthy", message = ready.message}
    end

    -- Another controller, or a later part of the sync, may yet supply what is missing.
    local waiting = {
      AwaitingCa = true, AwaitingCertificate = true, AwaitingCertManager = true, AwaitingInvite = true,
      CaMissing = true, CaNotOffered = true, CertManagerMissing = true, DoesNotExist = true,
      GuestNamespaceMissing = true, IdentityMissing = true, IngressControllerMissing = true,
      NamespaceNotAllowed = true, NamespaceNotTrusting = true, RefNotFound = true, SecretMissing = true,
    }
    local isProgressing = conditions.Progressing ~= nil and conditions.Progressing.status == "True"
    if ready.status == "Unknown" or isProgressing or waiting[ready.reason] then
      return {status = "Progressing", message = ready.message}
    end
    return {status = "Degraded", message = ready.message}
  resource.customizations.health.gridtls.dev_GridSite: *health
  resource.customizations.health.gridtls.dev_TelemetryTLS: *health
  resource.customizations.health.gridtls.dev_IngressTLS: *health
  resource.customizations.health.gridtls.dev_SiteInvite: *health
  resource.customizations.health.gridtls.dev_SiteEnrollment: *health
  resource.customizations.health.gridtls.dev_GridCA: *health

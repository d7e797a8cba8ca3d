# Tells Argo CD how healthy a DBLock is, so that a sync wave waits for a request:
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file health.yaml
#
# A request whose holder is a Job or a Pod queues only once that exists, so put
# the two in one wave.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.dblock.dev_DBLock: |
    local final = {Released = "Healthy", Skipped = "Healthy", Failed = "Degraded"}
    local suspended = {Draining = true, Paused = true}

    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    -- A request that has ended well has no Ready.
    local ready = conditions.Ready or conditions.Acquired

    if ready ~= nil and final[status.phase or ""] then
      return {status = final[status.phase], message = ready.message}
    end
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the dblock controller"}
    end
    if ready.status == "True" then
      -- A lock that is held is doing its job.
      return {status = "Healthy", message = (conditions.Busy or ready).message}
    end
    if conditions.Stalled ~= nil and conditions.Stalled.status == "True" then
      return {status = "Degraded", message = ready.message}
    end
    return {status = suspended[ready.reason] and "Suspended" or "Progressing", message = ready.message}

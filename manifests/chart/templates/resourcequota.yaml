{{- if and (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
# GKE admits a pod of a system priority class only where a quota names that class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "chownwatch.metadata" . | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}

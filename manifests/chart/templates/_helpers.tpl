{{- define "chownwatch.name" -}}
{{ ternary .Release.Name (printf "%s-chownwatch" .Release.Name) (contains "chownwatch" .Release.Name) | trunc 59 | trimSuffix "-" }}
{{- end }}

{{/* The CLI finds the agents by the first of these. */}}
{{- define "chownwatch.selector" -}}
app.kubernetes.io/name: chownwatch
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "chownwatch.labels" -}}
{{ include "chownwatch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The start of a namespaced object's metadata. More labels may follow it. */}}
{{- define "chownwatch.metadata" -}}
name: {{ include "chownwatch.name" . }}
namespace: {{ .Release.Namespace }}
labels: {{- include "chownwatch.labels" . | nindent 2 }}
{{- end }}

{{/* kubeletRoot, log and seLinuxOptions: the user's, else the preset's, else kubeadm's. */}}
{{- define "chownwatch.node" -}}
{{- $presets := .Files.Get "files/presets.yaml" | fromYaml }}
{{- $own := pick .Values "kubeletRoot" "log" "seLinuxOptions" | deepCopy }}
{{- merge $own (get $presets .Values.preset) $presets.kubeadm | toYaml }}
{{- end }}

{{/* The user's affinity, less the virtual nodes. A node need match only one term, so each term excludes them. */}}
{{- define "chownwatch.affinity" -}}
{{- $real := list }}
{{- range $label, $values := .Values.virtualNodeLabels }}
{{- if $values }}
{{- $real = append $real (dict "key" $label "operator" "NotIn" "values" $values) }}
{{- else if kindIs "slice" $values }}
{{- $real = append $real (dict "key" $label "operator" "DoesNotExist") }}
{{- end }}
{{- end }}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- if $real }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $required := $nodes.requiredDuringSchedulingIgnoredDuringExecution | default dict }}
{{- range $term := $required.nodeSelectorTerms }}
{{- /* An empty term matches no node, and must not come to match every real one. */}}
{{- if or $term.matchExpressions $term.matchFields }}
{{- $_ := set $term "matchExpressions" (concat ($term.matchExpressions | default list) $real) }}
{{- end }}
{{- end }}
{{- $terms := $required.nodeSelectorTerms | default (list (dict "matchExpressions" $real)) }}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- $_ := set $affinity "nodeAffinity" $nodes }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

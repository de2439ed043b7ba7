{{- $node := include "chownwatch.node" . | fromYaml }}
{{- $source := $node.log.source }}
{{- if and (eq $source "auto") $node.log.file }}{{ $source = "file" }}{{ end }}
{{- $pods := printf "%s/pods" $node.kubeletRoot | clean }}
{{- $logs := dict }}
{{- if eq $source "file" }}
{{- /* The folder, because rotation replaces the file. */}}
{{- $logs = dict "log" (required "log.source=file needs log.file" $node.log.file | dir) }}
{{- else if ne $source "none" }}
{{- /* The parents, because either journal folder may be missing, and creating one changes how journald logs. */}}
{{- $logs = dict "var-log" "/var/log" "run-log" "/run/log" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "chownwatch.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "chownwatch.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- merge (include "chownwatch.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "chownwatch.name" . }}
      enableServiceLinks: false
      affinity: {{- include "chownwatch.affinity" . | nindent 8 }}
      {{- range $key, $value := pick .Values "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- with .Values.image }}
          image: {{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - agent
            - --listen={{ .Values.agent.port }}
            - --kubelet-root={{ dir $pods }}
            - --slow-threshold={{ .Values.agent.slowThreshold }}
            - --census-interval={{ .Values.agent.censusInterval }}
            - --census-budget={{ int .Values.agent.censusBudget }}
            {{- range .Values.agent.excludeClasses }}
            - --exclude-class={{ . }}
            {{- end }}
            {{- if .Values.agent.countObjectStores }}
            - --count-object-stores=on
            {{- end }}
            - --read-ahead={{ if .Values.agent.readAhead }}on{{ else }}off{{ end }}
            - --log-level={{ .Values.agent.logLevel }}
            - --log-source={{ $source }}
            {{- if $logs }}
            - --host-root=/host
            {{- end }}
            {{- if eq $source "file" }}
            - --log-file={{ $node.log.file }}
            {{- else if $logs }}
            {{- range $node.log.units }}
            - --log-unit={{ . }}
            {{- end }}
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - {name: http, containerPort: {{ .Values.agent.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Kubernetes gives an added capability only to root.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [DAC_READ_SEARCH]}
            seccompProfile: {type: RuntimeDefault}
            {{- with $node.seLinuxOptions }}
            seLinuxOptions: {{- toYaml . | nindent 14 }}
            {{- end }}
          volumeMounts:
            # Without HostToContainer the agent would miss new volumes and keep old ones from detaching.
            - {name: pods, mountPath: {{ quote $pods }}, readOnly: true, mountPropagation: HostToContainer}
            {{- range $name, $path := $logs }}
            - {name: {{ $name }}, mountPath: {{ print "/host" $path | quote }}, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
      volumes:
        {{- range $name, $path := merge (dict "pods" $pods) $logs }}
        - name: {{ $name }}
          hostPath: {path: {{ quote $path }}, type: Directory}
        {{- end }}

{{/* The Prometheus rules, given .Values.alerts. Text in backticks is a template for Prometheus, not for Helm. */}}
{{- define "chownwatch.rules" -}}
{{- $volume := `{{ $labels.namespace }}/{{ or $labels.persistentvolumeclaim $labels.volume }}` }}
{{- $duration := `{{ $value | humanizeDuration }}` }}
{{- $warning := merge (deepCopy .labels) (dict "severity" "warning") | toJson }}
{{- $info := merge (deepCopy .labels) (dict "severity" "info") | toJson -}}
groups:
  - name: chownwatch
    rules:
      # One series for a volume, however many nodes have it and whichever agent reports it.
      - record: volume:chownwatch_volume_entries:max
        expr: max by (namespace, persistentvolumeclaim, volume) (chownwatch_volume_entries)
      - record: volume:chownwatch_volume_predicted_chown_seconds:max
        expr: max by (namespace, persistentvolumeclaim, volume) (chownwatch_volume_predicted_chown_seconds)
      # A forecast that no node has confirmed raises no alert.
      - record: volume:chownwatch_volume_forecast_confirmed:max
        expr: max by (namespace, persistentvolumeclaim, volume) (chownwatch_volume_forecast_confirmed)

      - alert: ChownBlockingPod
        expr: |
          max by (namespace, pod, persistentvolumeclaim, volume, node) (
            chownwatch_chown_elapsed_seconds and chownwatch_chown_blocking == 1
          ) > {{ int .blockingSeconds }}
        labels: {{ $warning }}
        annotations:
          summary: A slow fsGroup chown is keeping a pod from starting.
          description: >-
            The kubelet or a container has been changing every entry of {{ $volume }}
            for {{ $duration }}, for pod {{ `{{ $labels.pod }}` }}. Deleting the pod does not help.
          runbook_url: {{ .runbookUrl }}#chownblockingpod

      - alert: ChownNextRestartSlow
        expr: |
          volume:chownwatch_volume_predicted_chown_seconds:max > {{ int .slowRestartSeconds }}
          unless volume:chownwatch_volume_forecast_confirmed:max == 0
        for: {{ .for.slowRestart }}
        labels: {{ $warning }}
        annotations:
          summary: The next start of a pod is forecast to wait for a slow fsGroup chown.
          description: >-
            The chown of {{ $volume }}
            is forecast to take {{ $duration }} at the next start.
          runbook_url: {{ .runbookUrl }}#chownnextrestartslow

      # The trend is of entries, because the forecast also jumps whenever a new rate is learned. It needs half
      # a day of history, so that filling a new volume does not count as growth.
      - alert: ChownGrowingSlow
        expr: |
          (volume:chownwatch_volume_predicted_chown_seconds:max <= {{ int .slowRestartSeconds }})
            * predict_linear(volume:chownwatch_volume_entries:max[{{ int .growthTrendDays }}d], {{ int .growthHorizonDays }} * 86400)
            / volume:chownwatch_volume_entries:max
            > {{ int .slowRestartSeconds }}
          and last_over_time(volume:chownwatch_volume_entries:max[12h] offset 12h)
          unless volume:chownwatch_volume_forecast_confirmed:max == 0
        for: {{ .for.growth }}
        labels: {{ $info }}
        annotations:
          summary: A volume is growing towards a slow fsGroup chown.
          description: >-
            If {{ $volume }} keeps growing,
            its chown is forecast to take {{ $duration }} in {{ int .growthHorizonDays }} days.
          runbook_url: {{ .runbookUrl }}#chowngrowingslow

      - alert: ChownPolicyIneffective
        expr: max by (namespace, persistentvolumeclaim, volume) (chownwatch_volume_policy_ineffective) == 1
        for: {{ .for.policyIneffective }}
        labels: {{ $warning }}
        annotations:
          summary: OnRootMismatch is set, but the kubelet will not skip the chown.
          description: >-
            The root of {{ $volume }}
            fails the kubelet's test, so the next start changes every entry.
          runbook_url: {{ .runbookUrl }}#chownpolicyineffective

      - alert: ChownwatchVolumeHung
        expr: max by (namespace, persistentvolumeclaim, volume, node) (chownwatch_volume_hung) == 1
        for: {{ .for.hung }}
        labels: {{ $warning }}
        annotations:
          summary: A mounted volume has stopped answering.
          description: >-
            Calls to {{ $volume }}
            from node {{ `{{ $labels.node }}` }} do not return.
          runbook_url: {{ .runbookUrl }}#chownwatchvolumehung

      - alert: ChownwatchAgentBlind
        expr: min by (node, source) (chownwatch_source_up) == 0
        for: {{ .for.blind }}
        labels: {{ $warning }}
        annotations:
          summary: A chownwatch agent has lost a source of evidence.
          description: {{ `The agent on node {{ $labels.node }} cannot read its {{ $labels.source }} source.` }}
          runbook_url: {{ .runbookUrl }}#chownwatchagentblind

      - alert: ChownwatchAgentDown
        expr: max by (node) (up{job="chownwatch"}) == 0 or absent(up{job="chownwatch"})
        for: {{ .for.down }}
        labels: {{ $warning }}
        annotations:
          summary: A chownwatch agent is not being scraped.
          description: {{ `Prometheus reaches no agent{{ with $labels.node }} on node {{ . }}{{ end }}.` }}
          runbook_url: {{ .runbookUrl }}#chownwatchagentdown
{{- end }}

# Rendered from the Helm chart by 'make manifests'. Edit the chart instead.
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
          ) > 60
        labels: {"severity":"warning"}
        annotations:
          summary: A slow fsGroup chown is keeping a pod from starting.
          description: >-
            The kubelet or a container has been changing every entry of {{ $labels.namespace }}/{{ or $labels.persistentvolumeclaim $labels.volume }}
            for {{ $value | humanizeDuration }}, for pod {{ $labels.pod }}. Deleting the pod does not help.
          runbook_url: docs/runbooks.md#chownblockingpod

      - alert: ChownNextRestartSlow
        expr: |
          volume:chownwatch_volume_predicted_chown_seconds:max > 120
          unless volume:chownwatch_volume_forecast_confirmed:max == 0
        for: 15m
        labels: {"severity":"warning"}
        annotations:
          summary: The next start of a pod is forecast to wait for a slow fsGroup chown.
          description: >-
            The chown of {{ $labels.namespace }}/{{ or $labels.persistentvolumeclaim $labels.volume }}
            is forecast to take {{ $value | humanizeDuration }} at the next start.
          runbook_url: docs/runbooks.md#chownnextrestartslow

      # The trend is of entries, because the forecast also jumps whenever a new rate is learned. It needs half
      # a day of history, so that filling a new volume does not count as growth.
      - alert: ChownGrowingSlow
        expr: |
          (volume:chownwatch_volume_predicted_chown_seconds:max <= 120)
            * predict_linear(volume:chownwatch_volume_entries:max[3d], 14 * 86400)
            / volume:chownwatch_volume_entries:max
            > 120
          and last_over_time(volume:chownwatch_volume_entries:max[12h] offset 12h)
          unless volume:chownwatch_volume_forecast_confirmed:max == 0
        for: 6h
        labels: {"severity":"info"}
        annotations:
          summary: A volume is growing towards a slow fsGroup chown.
          description: >-
            If {{ $labels.namespace }}/{{ or $labels.persistentvolumeclaim $labels.volume }} keeps growing,
            its chown is forecast to take {{ $value | humanizeDuration }} in 14 days.
          runbook_url: docs/runbooks.md#chowngrowingslow

      - alert: ChownPolicyIneffective
        expr: max by (namespace, persistentvolumeclaim, volume) (chownwatch_volume_policy_ineffective) == 1
        for: 15m
        labels: {"severity":"warning"}
        annotations:
          summary: OnRootMismatch is set, but the kubelet will not skip the chown.
          description: >-
            The root of {{ $labels.namespace }}/{{ or $labels.persistentvolumeclaim $labels.volume }}
            fails the kubelet's test, so the next start changes every entry.
          runbook_url: docs/runbooks.md#chownpolicyineffective

      - alert: ChownwatchVolumeHung
        expr: max by (namespace, persistentvolumeclaim, volume, node) (chownwatch_volume_hung) == 1
        for: 2m
        labels: {"severity":"warning"}
        annotations:
          summary: A mounted volume has stopped answering.
          description: >-
            Calls to {{ $labels.namespace }}/{{ or $labels.persistentvolumeclaim $labels.volume }}
            from node {{ $labels.node }} do not return.
          runbook_url: docs/runbooks.md#chownwatchvolumehung

      - alert: ChownwatchAgentBlind
        expr: min by (node, source) (chownwatch_source_up) == 0
        for: 10m
        labels: {"severity":"warning"}
        annotations:
          summary: A chownwatch agent has lost a source of evidence.
          description: The agent on node {{ $labels.node }} cannot read its {{ $labels.source }} source.
          runbook_url: docs/runbooks.md#chownwatchagentblind

      - alert: ChownwatchAgentDown
        expr: max by (node) (up{job="chownwatch"}) == 0 or absent(up{job="chownwatch"})
        for: 5m
        labels: {"severity":"warning"}
        annotations:
          summary: A chownwatch agent is not being scraped.
          description: Prometheus reaches no agent{{ with $labels.node }} on node {{ . }}{{ end }}.
          runbook_url: docs/runbooks.md#chownwatchagentdown

# Run with `promtool test rules`. Each alert has a case that fires and near misses that do not.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a long chown fires while it blocks a pod, and a repeat under a running pod does not
    interval: 1m
    input_series:
      - series: chownwatch_chown_elapsed_seconds{namespace="shop", pod="db-0", persistentvolumeclaim="data", node="a"}
        values: 30 90 150 stale
      - series: chownwatch_chown_blocking{namespace="shop", pod="db-0", persistentvolumeclaim="data", node="a"}
        values: 1 1 1 stale
      - series: chownwatch_chown_elapsed_seconds{namespace="shop", pod="web-0", persistentvolumeclaim="web", node="a"}
        values: 30+60x3
      - series: chownwatch_chown_blocking{namespace="shop", pod="web-0", persistentvolumeclaim="web", node="a"}
        values: 0x3
    alert_rule_test:
      - {alertname: ChownBlockingPod, eval_time: 0m}
      - alertname: ChownBlockingPod
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pod: db-0, persistentvolumeclaim: data, node: a}
            exp_annotations:
              summary: A slow fsGroup chown is keeping a pod from starting.
              description: >-
                The kubelet or a container has been changing every entry of shop/data for 1m 30s, for pod db-0.
                Deleting the pod does not help.
              runbook_url: docs/runbooks.md#chownblockingpod
      - {alertname: ChownBlockingPod, eval_time: 3m}

  - name: a slow forecast fires once for the worst node, and a short, skipped or unconfirmed one does not
    interval: 1m
    input_series:
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="data", node="a"}
        values: 290x20
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="data", node="b"}
        values: 200x20
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="small", node="a"}
        values: 119x20
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="fixed", node="a"}
        values: 900x9 0x10
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="unseen", node="a"}
        values: 900x20
      - series: chownwatch_volume_forecast_confirmed{namespace="shop", persistentvolumeclaim="unseen", node="a"}
        values: 0x20
      - series: chownwatch_volume_forecast_confirmed{namespace="shop", persistentvolumeclaim="data", node="a"}
        values: 0x20
      - series: chownwatch_volume_forecast_confirmed{namespace="shop", persistentvolumeclaim="data", node="b"}
        values: 1x20
    alert_rule_test:
      - {alertname: ChownNextRestartSlow, eval_time: 14m}
      - alertname: ChownNextRestartSlow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: data}
            exp_annotations:
              summary: The next start of a pod is forecast to wait for a slow fsGroup chown.
              description: The chown of shop/data is forecast to take 4m 50s at the next start.
              runbook_url: docs/runbooks.md#chownnextrestartslow

  - name: growth fires, and a new rate, a skipped chown or one that is already slow does not
    interval: 5m
    input_series:
      - series: chownwatch_volume_entries{namespace="shop", persistentvolumeclaim="growing"}
        values: 21200+100x288
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="growing"}
        values: 50x288
      - series: chownwatch_volume_entries{namespace="shop", persistentvolumeclaim="new-rate"}
        values: 50000x288
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="new-rate"}
        values: 5x143 100x144
      - series: chownwatch_volume_entries{namespace="shop", persistentvolumeclaim="skipped"}
        values: 21200+100x288
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="skipped"}
        values: 0x288
      - series: chownwatch_volume_entries{namespace="shop", persistentvolumeclaim="slow"}
        values: 21200+100x288
      - series: chownwatch_volume_predicted_chown_seconds{namespace="shop", persistentvolumeclaim="slow"}
        values: 500x288
    alert_rule_test:
      - {alertname: ChownGrowingSlow, eval_time: 17h}
      - alertname: ChownGrowingSlow
        eval_time: 24h
        exp_alerts:
          - exp_labels: {severity: info, namespace: shop, persistentvolumeclaim: growing}
            exp_annotations:
              summary: A volume is growing towards a slow fsGroup chown.
              description: If shop/growing keeps growing, its chown is forecast to take 7m 33s in 14 days.
              runbook_url: docs/runbooks.md#chowngrowingslow

  - name: a lasting ineffective policy fires, also for an inline volume, and a passing one does not
    interval: 1m
    input_series:
      - series: chownwatch_volume_policy_ineffective{namespace="shop", volume="cache", pod="web-0", node="a"}
        values: 1x20
      - series: chownwatch_volume_policy_ineffective{namespace="shop", persistentvolumeclaim="data", node="a"}
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: ChownPolicyIneffective, eval_time: 9m}
      - alertname: ChownPolicyIneffective
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, volume: cache}
            exp_annotations:
              summary: OnRootMismatch is set, but the kubelet will not skip the chown.
              description: The root of shop/cache fails the kubelet's test, so the next start changes every entry.
              runbook_url: docs/runbooks.md#chownpolicyineffective

  - name: a hang fires for the node that sees it, and a brief one does not
    interval: 1m
    input_series:
      - series: chownwatch_volume_hung{namespace="shop", persistentvolumeclaim="data", node="a"}
        values: 1x5
      - series: chownwatch_volume_hung{namespace="shop", persistentvolumeclaim="data", node="b"}
        values: 0 1 0 1 0 0
    alert_rule_test:
      - {alertname: ChownwatchVolumeHung, eval_time: 1m}
      - alertname: ChownwatchVolumeHung
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, persistentvolumeclaim: data, node: a}
            exp_annotations:
              summary: A mounted volume has stopped answering.
              description: Calls to shop/data from node a do not return.
              runbook_url: docs/runbooks.md#chownwatchvolumehung

  - name: a lost source fires, and one that comes back does not
    interval: 1m
    input_series:
      - series: chownwatch_source_up{source="log", node="a"}
        values: 0x15
      - series: chownwatch_source_up{source="api", node="a"}
        values: 0x5 1x9
    alert_rule_test:
      - {alertname: ChownwatchAgentBlind, eval_time: 5m}
      - alertname: ChownwatchAgentBlind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, source: log, node: a}
            exp_annotations:
              summary: A chownwatch agent has lost a source of evidence.
              description: The agent on node a cannot read its log source.
              runbook_url: docs/runbooks.md#chownwatchagentblind

  - name: an agent that is down fires, then having none at all, and a restart does not
    interval: 1m
    input_series:
      - series: up{job="chownwatch", node="a"}
        values: 0x9 stale
      - series: up{job="chownwatch", node="b"}
        values: 1 0 0 1x6 stale
    alert_rule_test:
      - {alertname: ChownwatchAgentDown, eval_time: 2m}
      - alertname: ChownwatchAgentDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: A chownwatch agent is not being scraped.
              description: Prometheus reaches no agent on node a.
              runbook_url: docs/runbooks.md#chownwatchagentdown
      - alertname: ChownwatchAgentDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: chownwatch}
            exp_annotations:
              summary: A chownwatch agent is not being scraped.
              description: Prometheus reaches no agent.
              runbook_url: docs/runbooks.md#chownwatchagentdown

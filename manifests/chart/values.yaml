image:
  # No image is published. Build and push your own, and name it here.
  repository: localhost/chownwatch
  # The chart's appVersion if empty.
  tag: ""
  # Used instead of the tag if set.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A distribution in files/presets.yaml. It supplies kubeletRoot, log and seLinuxOptions where they are empty.
preset: kubeadm
# The kubelet's --root-dir.
kubeletRoot: ""
log:
  # auto, journal, file or none.
  source: ""
  # The kubelet's log file on the node.
  file: ""
  # The kubelet's systemd units, if the agent does not know them.
  units: []
seLinuxOptions: {}

agent:
  # A chown or a forecast longer than this raises an event.
  slowThreshold: 10s
  # How often each volume is counted.
  censusInterval: 10m
  # The directory reads a second that counting may use.
  censusBudget: 500
  # Storage classes whose volumes are never listed: no count, no forecast and no reading ahead.
  excludeClasses: []
  # Counts object stores that nothing walks, though they bill each request.
  countObjectStores: false
  # Shortens a chown that blocks a start on block storage, by reading the disk just ahead of the kubelet.
  readAhead: true
  logLevel: info
  port: 9747
  extraArgs: []

resources:
  requests: {cpu: 10m, memory: 64Mi}
  # What the agent reads ahead is cache, which counts against its limit. A larger limit speeds up larger volumes.
  limits: {cpu: 500m, memory: 256Mi}
# Volumes are chowned on tainted nodes as well.
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
# The agent also keeps off virtualNodeLabels, whatever is set here.
affinity: {}
# Virtual nodes have no host to mount, so an agent there never starts. Each label lists the values that mark
# one; an empty list means any value, and null drops the label.
virtualNodeLabels:
  eks.amazonaws.com/compute-type: [fargate]
  # Virtual Kubelet, which AKS virtual nodes and Alibaba's ECI are built on.
  type: [virtual-kubelet]
  # AKS virtual nodes v2.
  virtualization: [virtualnode2]
  # Oracle's OKE.
  node-role.kubernetes.io/virtual-node: []
  # Tencent's TKE.
  node.kubernetes.io/instance-type: [eklet]
  liqo.io/type: [virtual-node]
# So that the agent is on a new node before the pods whose chowns it shortens, and is not evicted for its cache.
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}

# Renders the Namespace too, for `helm template`. `helm install` needs it to exist beforehand.
createNamespace: false

# Users, groups and service accounts to bind to the roles that `top`, `audit` and `why` need.
# Example: [{kind: Group, name: sre}]
cliUsers: []

podMonitor:
  enabled: false
  # Whatever your Prometheus selects monitors by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 15s

prometheusRule:
  enabled: false
  labels: {}

# Every threshold of the alerts.
alerts:
  # A chown has kept a pod from starting for this long.
  blockingSeconds: 60
  # The next start is slow if its forecast is longer than this.
  slowRestartSeconds: 120
  # How far ahead growth is projected, from a trend over how many days.
  growthHorizonDays: 14
  growthTrendDays: 3
  # How long each condition must last.
  for:
    slowRestart: 15m
    growth: 6h
    policyIneffective: 15m
    hung: 2m
    blind: 10m
    down: 5m
  # Where your on-call can read docs/runbooks.md.
  runbookUrl: docs/runbooks.md
  # Added to every alert, for routing.
  labels: {}

dashboard:
  # A ConfigMap for Grafana's dashboard sidecar.
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  # Required. `top`, `audit` and `why` reach the agents through the API server, which no selector matches:
  # list the addresses that pods see it come from.
  apiServerCIDRs: []
  # The peers that may scrape.
  scrapers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

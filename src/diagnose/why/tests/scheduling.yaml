- name: the arithmetic is of the best node, and nodes that are set aside or down are no cause
  refused: "0/4 nodes are available: 2 Insufficient cpu, 2 node(s) had untolerated taint(s). preemption: 0/4 nodes are available: 4 No preemption victims found for incoming pod."
  container: &three {resources: {requests: {cpu: 3}}}
  world:
    nodes:
      n2: {status: {allocatable: {cpu: 2}}}
      gpu: &reserved {spec: {taints: [{key: gpu, value: a100, effect: NoSchedule}]}}
      dead: &dead
        spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoSchedule}]}
        status: {conditions: [{type: Ready, status: Unknown, message: Kubelet stopped posting node status., lastTransitionTime: @300}]}
    pods:
      big: {spec: {containers: [{resources: {requests: {cpu: 1500m}}}]}}
      done: {spec: {containers: [*three]}, status: {phase: Succeeded}}
  expect: [insufficient-cpu broken reported]
  says: ["n1 has 2500m of 4 cpu free: 500m short", shop/big (1500m), "dead would do, but is not Ready"]
  hides: [a100]

- name: each node's only fault is a way out, and a node with both adds nothing
  refused: "0/3 nodes are available: 1 Insufficient cpu."
  container: {resources: {requests: {cpu: 5, memory: 6Gi}}}
  world:
    nodes:
      n2: {status: {allocatable: {cpu: 8, memory: 4Gi}}}
      n3: {status: {allocatable: {memory: 1Gi, pods: 0}}}
  expect: [insufficient-cpu broken reported, insufficient-memory broken worked-out]
  says: ["2Gi short, and too small even if it were empty"]

- name: sidecars, overhead and devices count
  refused: "0/1 nodes are available: 1 Insufficient cpu, 1 Insufficient example.com/gpu."
  container: {resources: {requests: {cpu: 2, example.com/gpu: 1}}}
  spec: {overhead: {cpu: 250m}, initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {cpu: 2}}}]}
  expect: [insufficient-cpu broken reported, insufficient-resource broken reported]
  says: [4250m cpu (2 for containers + 2 for sidecars + 250m of runtime overhead), n1 has no example.com/gpu]

- name: room that is promised to another pod, or held during a resize, is not free
  refused: "0/1 nodes are available: 1 Insufficient cpu."
  container: {resources: {requests: {cpu: 1}}}
  world:
    pods:
      nominee: {spec: {nodeName: null, containers: [{resources: {requests: {cpu: 2}}}]}, status: {nominatedNodeName: n1}}
      shrinking:
        spec: {containers: [{name: a, resources: {requests: {cpu: 100m}}}]}
        status: {containerStatuses: [{name: a, resources: {requests: {cpu: 1200m}}}]}
      infeasible:
        spec: {containers: [{name: a, resources: {requests: {cpu: 99}}}]}
        status: {conditions: [{reason: Infeasible}], containerStatuses: [{name: a, resources: {requests: {cpu: 100m}}}]}
  expect: [insufficient-cpu broken reported]
  says: [has 700m of 4 cpu free]

- name: a cordon masks nothing, on the node that comes closest to the selector
  refused: "0/2 nodes are available: 1 node(s) were unschedulable, 1 node(s) didn't match Pod's node affinity/selector."
  spec: {nodeSelector: {pool: gpu, disk: nvme}}
  world:
    nodes:
      gpu:
        metadata: {labels: {pool: gpu, disk: ssd}}
        spec: {unschedulable: true, taints: [{key: gpu, effect: NoExecute}, {key: soft, effect: PreferNoSchedule}]}
        status: {allocatable: {pods: 1}}
    pods: {other: {spec: {nodeName: gpu}}}
  expect:
    - node-cordoned broken reported
    - untolerated-taint broken worked-out
    - node-selector-mismatch broken reported
    - too-many-pods broken worked-out
  says: [gpu has disk=ssd, "gpu:NoExecute", kubectl uncordon gpu]
  hides: [soft]

- name: node affinity is any one term in full
  refused: "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
  spec:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions: [{key: cores, operator: Gt, values: ["16"]}, {key: spot, operator: DoesNotExist}]
            - matchFields: [{key: metadata.name, operator: In, values: [n9]}]
            - {}
  world: {nodes: {n1: {metadata: {labels: {cores: "8"}}}}}
  expect: [node-affinity-mismatch broken reported]
  says: ["cores Gt (16) and spot DoesNotExist, or metadata.name=n9", n1 has cores=8]

- name: the only selected node is down
  refused: "0/2 nodes are available: 1 node(s) had untolerated taint(s)."
  spec: {nodeSelector: {kubernetes.io/hostname: dead}}
  world: {nodes: {dead: *dead}}
  expect: [node-not-ready broken reported]

- name: a host port clashes by address and protocol
  refused: "0/1 nodes are available: 1 node(s) didn't have free ports for the requested pod ports."
  container: {ports: [{hostPort: 53, protocol: UDP, hostIP: 10.0.0.1}, {hostPort: 80, hostIP: 10.0.0.1}]}
  world:
    pods:
      dns: {spec: {containers: [{ports: [{hostPort: 53, protocol: UDP, hostIP: 0.0.0.0}]}]}}
      other: {spec: {containers: [{ports: [{hostPort: 80, hostIP: 10.0.0.2}, {hostPort: 80, protocol: UDP}]}]}}
  expect: [host-port-conflict broken reported]
  says: ["shop/dns on 10.0.0.1:53/UDP"]
  hides: [shop/other]

- name: affinity looks only in its own namespace
  refused: "0/1 nodes are available: 1 node(s) didn't match pod affinity rules."
  spec:
    affinity:
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: cache}}}
  world: {pods: {cache: {metadata: {namespace: other, labels: {app: cache}}}}}
  expect: [pod-affinity broken reported]

- name: the first of a group that attracts itself fits, but where the scheduler disagrees its reason stands
  refused: "0/1 nodes are available: 1 Insufficient cpu."
  spec:
    affinity:
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - &web {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
  expect: [insufficient-cpu broken reported]
  says: [1 Insufficient cpu, do not show this]

- name: another pod's anti-affinity reaches across namespaces
  refused: "0/1 nodes are available: 1 node(s) didn't satisfy existing pods anti-affinity rules."
  world:
    namespaces: {shop: {tier: front}}
    pods:
      loner:
        metadata: {namespace: other}
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution: [{<<: *web, namespaceSelector: {matchLabels: {tier: front}}}]
  expect: [pod-anti-affinity broken reported]
  says: [pod other/loner]

- name: a domain that the pod cannot enter still sets the skew, and a terminating pod does not count
  refused: "0/2 nodes are available: 1 node(s) didn't match pod topology spread constraints, 1 node(s) had untolerated taint(s)."
  spec: {topologySpreadConstraints: [{<<: *web, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]}
  world:
    nodes: {gpu: *reserved}
    pods:
      twin: {metadata: {labels: {app: web}}}
      leaving: {metadata: {labels: {app: web}, deletionTimestamp: @590}}
  expect: [topology-spread-skew broken reported]
  says: [2 in n1 against 0 in gpu, "gpu is tainted gpu=a100", "nodeTaintsPolicy: Honor"]

- name: spread needs its label
  refused: "0/1 nodes are available: 1 node(s) didn't match pod topology spread constraints (missing required label)."
  spec: {topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]}
  expect: [topology-spread-missing-label broken reported]

- name: a preempting pod waits for its victims
  refused: "0/1 nodes are available: 1 Insufficient cpu."
  container: *three
  spec: {priority: 100}
  pod: {status: {nominatedNodeName: n1}}
  world: {pods: {victim: {metadata: {deletionTimestamp: @620}, spec: {containers: [*three]}}}}
  expect: [preemption-pending waiting reported]
  says: ["Still stopping: shop/victim"]

- name: a gate does not hide what comes after it
  stage: new
  spec: {schedulingGates: [{name: example.com/budget}], nodeSelector: {disk: ssd}}
  pod: {status: {conditions: [{type: PodScheduled, status: "False", reason: SchedulingGated, message: blocked}]}}
  expect: [scheduling-gated waiting reported, node-selector-mismatch broken worked-out]
  says: [example.com/budget]

- {name: no scheduler has looked, stage: new, spec: {schedulerName: batch}, expect: [scheduler-not-responding broken worked-out]}
- {name: a new pod only waits, stage: new, pod: {metadata: {creationTimestamp: @598}}, expect: [scheduler-not-responding waiting worked-out]}

- name: a profile's affinity is known only from the scheduler
  refused: "0/2 nodes are available: 1 node(s) didn't match scheduler-enforced node affinity, 1 node(s) had untolerated taint(s)."
  world: {nodes: {gpu: *reserved}}
  expect: [scheduler-enforced-affinity broken reported]

- name: a reason with no rule here is passed on beside the others
  refused: "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) lack a licence, seat 2. no new claims to deallocate, preemption: none"
  container: {resources: {requests: {cpu: 9}}}
  expect: [insufficient-cpu broken reported, unschedulable broken reported]
  says: ["says: 1 node(s) lack a licence, seat 2\""]

- name: a confined user gets the reason of the nodes that came furthest
  refused: "0/9 nodes are available: 3 Insufficient memory, 6 node(s) had untolerated taint {gpu: a100}."
  world: {confined: true}
  expect: [insufficient-memory broken reported]
  says: [no permission]

- name: a confined user is told when the reasons cannot be told apart
  refused: "0/9 nodes are available: 3 node(s) were unschedulable, 6 node(s) had untolerated taint {gpu: a100}."
  world: {confined: true}
  expect: [node-cordoned broken possible, untolerated-taint broken possible]

- {name: its node is gone, spec: {nodeName: n7}, expect: [node-not-found broken worked-out]}

- name: its node is down
  spec: {nodeName: dead}
  world: {nodes: {dead: *dead}}
  expect: [node-not-ready broken reported]
  says: [stopped posting, '"elapsed_seconds":300.0']

- name: the kubelet rejects a pod that went around the scheduler
  container: {resources: {requests: {cpu: 6}}}
  pod: {status: {phase: Failed, reason: OutOfcpu}}
  expect: [insufficient-cpu broken reported]
  says: [2 short]

- name: a fault that the scheduler got past on every node is only possible, and its own reason is added
  refused: "0/1 nodes are available: 1 Insufficient memory."
  spec: {nodeSelector: {disk: ssd}}
  expect: [node-selector-mismatch broken possible, insufficient-memory broken reported]

- name: a node's name is no label
  refused: "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
  spec:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: metadata.name, operator: In, values: [n1]}]}]
  expect: [node-affinity-mismatch broken reported]
  says: [no label metadata.name, matchFields]

- name: a taint for a node's condition is cured, not tolerated
  refused: "0/1 nodes are available: 1 node(s) had untolerated taint(s)."
  world: {nodes: {n1: {spec: {taints: [{key: node.kubernetes.io/disk-pressure, effect: NoSchedule}]}}}}
  expect: [untolerated-taint broken reported]
  says: [Free disk space]
  hides: [add a toleration]

- name: a missing ResourceClaim is why the scheduler is silent
  stage: new
  spec: {resourceClaims: [{name: card, resourceClaimName: gpu}]}
  expect: [unschedulable broken worked-out]
  says: ['ResourceClaim "gpu" does not exist']

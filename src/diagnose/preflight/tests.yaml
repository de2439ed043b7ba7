- name: a claim that is nowhere
  spec: &claimed {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}
  expect: [pvc-not-found]

- name: a missing class is reported once, on the claim
  spec: *claimed
  beside:
    - &claim
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec: {storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  expect: [storageclass-not-found]

- name: a claim template's class
  workload: {kind: StatefulSet, spec: {volumeClaimTemplates: [*claim]}}
  expect: [storageclass-not-found]

- name: a static volume needs no class object
  spec: *claimed
  beside:
    - *claim
    - {apiVersion: v1, kind: PersistentVolume, metadata: {name: pv}, spec: {storageClassName: fast, accessModes: [ReadWriteOnce], capacity: {storage: 2Gi}}}

- name: nor does a claim that is already bound to one
  spec: *claimed
  beside: [*claim]
  world:
    claims: {data: {spec: {storageClassName: fast, volumeName: pv}, status: {phase: Bound}}}
    volumes: {pv: {spec: {storageClassName: fast, claimRef: {namespace: shop, name: data, uid: data}}}}

- name: a claim may wait for its pod, with a class from the bundle
  spec: *claimed
  beside:
    - *claim
    - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: a.example.com, volumeBindingMode: WaitForFirstConsumer}

- name: a Secret that an operator will create counts, and a missing key does not
  container:
    env:
      - {name: A, valueFrom: {secretKeyRef: {name: tls, key: tls.key}}}
      - {name: B, valueFrom: {configMapKeyRef: {name: settings, key: port}}}
  beside:
    - {apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: web}, spec: {secretName: tls}}
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {host: a}}
  expect: [configmap-not-found]

- name: a limit becomes the request, and no node could ever hold it
  container: {resources: {limits: {memory: 9Gi}}}
  expect: [insufficient-memory]
  says: [No node could ever, 1Gi short]

- name: so does a LimitRange's default, with a RuntimeClass's overhead
  spec: {runtimeClassName: vm}
  world:
    limitranges: {defaults: {spec: {limits: [{type: Container, defaultRequest: {cpu: 4}}]}}}
    runtimeclasses: {vm: {overhead: {podFixed: {cpu: 100m}}}}
  expect: [insufficient-cpu]

- name: full right now is another matter
  container: &three {resources: {requests: {cpu: 3}}}
  world: {pods: {other: {spec: {containers: [*three]}}}}
  expect: [no-room-now]
  says: ["requests 3 cpu, and no node has more than 1 free"]

- name: the version that runs leaves no room for the surge
  container: *three
  world: &running {pods: {web-1: {metadata: {labels: {app: web}}, spec: {containers: [*three]}}}}
  expect: [no-room-now]
  says: [surge pod]

- {name: which Recreate does not need, container: *three, world: *running, workload: {spec: {strategy: {type: Recreate}}}}
- {name: nor a rollout that may stop a pod first, container: *three, world: *running, workload: {spec: {strategy: {rollingUpdate: {maxUnavailable: 1}}}}}

- name: a host port allows one replica a node
  container: {ports: [{containerPort: 80, hostPort: 80}]}
  workload: {spec: {replicas: 2}}
  expect: [no-room-now]
  says: [room for 1, host port 80/TCP]

- {name: a selector that no node meets, spec: {nodeSelector: {disk: ssd}}, expect: [node-selector-mismatch]}
- {name: is in order for a DaemonSet, spec: {nodeSelector: {disk: ssd}}, workload: {kind: DaemonSet}}

- name: all the replicas count against a quota
  container: {resources: {requests: {cpu: 1}}}
  workload: {spec: {replicas: 3}}
  world: {quotas: {team: {spec: {hard: {cpu: 3}}, status: {used: {cpu: 500m}}}}}
  expect: [quota-exceeded]

- name: a request far above the busiest copy's use
  container: {resources: {requests: {cpu: 1, memory: 1Gi}}}
  world:
    pods: {web-1: {metadata: {labels: {app: web}}}, web-2: {metadata: {labels: {app: web}}}}
    usage: {web-1: {cpu: 12000000n, memory: 10Mi}, web-2: {cpu: 3m, memory: 700Mi}}
  expect: [request-far-above-usage]
  says: ["requests 1 cpu, and its busiest running copy uses 12m. That"]

- name: replicas that avoid each other need a domain each, and the cluster is not called full
  spec: &apart
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [&web {topologyKey: zone, labelSelector: {matchLabels: {app: web}}}]
  workload: {spec: {replicas: 2}}
  world: {nodes: &zoned {n1: &east {metadata: {labels: {zone: east}}}, n2: *east}}
  expect: [no-room-now]
  says: [room for 1, anti-affinity]

- name: so does a surge pod
  spec: *apart
  world: &older {nodes: *zoned, pods: {web-1: {metadata: {labels: {app: web, pod-template-hash: old}}}}}
  expect: [no-room-now]
  says: [surge pod]

- name: unless it avoids only its own revision
  spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{<<: *web, matchLabelKeys: [pod-template-hash]}]}}}
  world: *older

- name: a domain that takes no pod holds the spread back
  spec: {topologySpreadConstraints: [{<<: *web, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]}
  workload: {spec: {replicas: 2}}
  world: {nodes: {n1: *east, n2: {metadata: {labels: {zone: west}}, spec: {taints: [{key: a, effect: NoSchedule}]}}}}
  expect: [no-room-now]
  says: [topology spread]

- name: each thing that admission looks up
  spec: {serviceAccountName: ledger, priorityClassName: urgent, runtimeClassName: vm}
  expect: [admission-denied, admission-denied, admission-denied]
  says: [ServiceAccount shop/ledger, PriorityClass urgent, RuntimeClass vm]

- name: which the bundle or every cluster may have
  spec: {serviceAccountName: ledger, priorityClassName: system-node-critical}
  beside: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: ledger}}]

- name: a request above the default limit
  container: {resources: {requests: {memory: 256Mi}}}
  world: {limitranges: {small: {spec: {limits: [{type: Container, default: {memory: 128Mi}}]}}}}
  expect: [admission-denied]
  says: ['above its limit of 128Mi, the default of LimitRange "small"']

- name: a quota needs requests
  world: {quotas: {team: {spec: {hard: {requests.cpu: 3}}}}}
  expect: [admission-denied]

- name: Pod Security, by a namespace in the bundle
  beside: [{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {pod-security.kubernetes.io/enforce: restricted}}}]
  expect: [admission-denied]
  says: ["runAsNonRoot: true (container main)"]

- {name: a limit in thousandths, container: {resources: {limits: {memory: 512m}}}, expect: [memory-unit], says: [limit of 512m]}
- {name: an unknown probe port, container: {livenessProbe: {tcpSocket: {port: db}}}, expect: [probe-port-not-found]}
- {name: a group out of range, spec: {securityContext: {fsGroup: -5}}, expect: [admission-denied]}
- {name: a mount with no volume, container: {volumeMounts: [{name: data}]}, expect: [admission-denied]}

- name: a subPath that names no key
  container: {volumeMounts: [{name: etc, mountPath: /etc/a, subPath: b}]}
  spec: {volumes: [{name: etc, configMap: {name: etc}}]}
  beside: [{apiVersion: v1, kind: ConfigMap, metadata: {name: etc}, data: {a: x}}]
  expect: [configmap-not-found]

- name: a custom resource's class
  beside: [{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, metadata: {name: k8s}, spec: {storage: {volumeClaimTemplate: {spec: {storageClassName: fast}}}}}]
  expect: [storageclass-not-found]
  says: ["any pods that they make: Prometheus"]

- name: a rolling update cannot share a ReadWriteOncePod claim
  spec: *claimed
  world: &exclusive
    claims: {data: {spec: {volumeName: pv, accessModes: [ReadWriteOncePod]}, status: {phase: Bound}}}
    volumes: {pv: {}}
  expect: [pvc-in-use]

- {name: which Recreate need not, spec: *claimed, world: *exclusive, workload: {spec: {strategy: {type: Recreate}}}}

- name: a Secret that a hook may make is not checked
  container: &secret {envFrom: [{secretRef: {name: admission}}]}
  beside:
    - &hook
      apiVersion: batch/v1
      kind: Job
      metadata: {name: certs, annotations: {helm.sh/hook: pre-install}}
      spec: {template: {spec: {containers: [{name: make, args: [--secret-name=admission]}]}}}
  says: ["hook creates these, which do not exist yet: Secret shop/admission"]

- name: but a hook that neither names it nor may create one is no excuse
  container: *secret
  beside: [{<<: *hook, spec: {template: {spec: {containers: [{name: migrate}]}}}}]
  expect: [secret-not-found]

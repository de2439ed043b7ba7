- name: the network plugin fails
  world: {events: [[@9, FailedCreatePodSandBox, no IP addresses available]]}
  expect: [sandbox-failed broken reported]

- name: the registry's answer is shown, not the back-off
  stage: sandboxed
  status: {state: {waiting: {reason: ImagePullBackOff, message: Back-off pulling image}}}
  world: {events: [[@50, Failed, 'Failed to pull image "shop/web:1": 401 Unauthorized'], [@50, Failed, "Error: ErrImagePull"]]}
  expect: [image-pull-failed broken reported]
  says: [401 Unauthorized, imagePullSecrets]

- {name: pulling is forbidden, stage: sandboxed, status: {state: {waiting: {reason: ErrImageNeverPull}}}, expect: [image-not-present broken reported]}
- {name: the node lists the image under its full name, container: {imagePullPolicy: Never}, expect: [starting broken worked-out]}

- name: an init container fails
  stage: sandboxed
  spec: &setup {initContainers: [{name: setup}]}
  status: &behind {state: {waiting: {reason: PodInitializing}}}
  pod:
    status:
      initContainerStatuses:
        - name: setup
          <<: &looping
            restartCount: 4
            state: {waiting: {reason: CrashLoopBackOff}}
            lastState: &crashed {terminated: {exitCode: 3, reason: Error, startedAt: @560, finishedAt: @562}}
  log: "no such table\n"
  expect: [init-container-failed broken reported]
  says: ['"exit_code":3', no such table, kubectl logs app -c setup --previous -n shop]

- name: an init container is still at work
  stage: sandboxed
  spec: *setup
  status: *behind
  pod: {status: {initContainerStatuses: [{name: setup, state: {running: {startedAt: @41}}}]}}
  expect: [init-container-running waiting reported]

- name: a crash points at its read-only volume, and repeats nothing that could be a secret
  stage: sandboxed
  status: *looping
  spec: {volumes: [{name: data, emptyDir: {}}]}
  container:
    volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
    env: [{name: URL, value: "https://me:letmein@internal.example"}, {name: DIR, value: /data/x}]
    envFrom: [{secretRef: {name: db}}, {configMapRef: {name: tuning}}]
  world: {secrets: {db: {password: hunter2}}, configmaps: {tuning: {PHRASE: aggressive}}}
  log: "using hunter2 at https://me:letmein@internal.example, aggressive\ntouch: /data/x: Read-only file system\n"
  expect: [container-crashing broken reported]
  says: ['volume "data" at /data is read-only: its volumeMount', "touch: /data/x", "using *** at ***, ***"]
  hides: [hunter2, internal.example]

- name: out of memory
  stage: sandboxed
  container: {resources: {limits: {memory: 64Mi}}}
  status: {state: {terminated: {exitCode: 137, reason: OOMKilled}}}
  expect: [container-crashing broken reported]
  says: [at its limit of 64Mi]

- {name: a server that exits cleanly, stage: sandboxed, status: {state: {terminated: {exitCode: 0}}}, expect: [container-crashing broken reported]}

- name: Ready for a moment between two crashes
  stage: ready
  status: {ready: true, restartCount: 4, state: {running: {startedAt: @599}}, lastState: *crashed}
  expect: [container-crashing broken reported]

- name: a crash that it has recovered from is no cause
  stage: ready
  status: {ready: true, restartCount: 4, state: {running: {startedAt: @570}}, lastState: *crashed}
  says: [A container has restarted since, "exited with code 3 38s ago"]

- name: a kill by the liveness probe is not a crash
  stage: sandboxed
  container: {livenessProbe: {httpGet: {path: "/health?token=abc", port: 8080}}}
  status: {<<: *looping, lastState: {terminated: {exitCode: 0, startedAt: @500, finishedAt: @530}}}
  world:
    events:
      - [@529, Unhealthy, "Liveness probe failed: HTTP probe failed with statuscode: 500"]
      - [@529, Killing, "Container main failed liveness probe, will be restarted"]
  expect: [liveness-probe-failing broken reported]
  says: [gets /health on port 8080, "statuscode: 500"]
  hides: [token]

- name: still Ready while it is first being killed by the liveness probe
  stage: ready
  container: {livenessProbe: {tcpSocket: {port: 80}}}
  status: {ready: true, state: {running: {startedAt: @560}}}
  world: {events: [[@590, Killing, "Container main failed liveness probe, will be restarted"]]}
  expect: [liveness-probe-failing broken reported]

- name: a startup probe with time in hand
  stage: sandboxed
  container: {startupProbe: {tcpSocket: {port: db}, failureThreshold: 30}, readinessProbe: {grpc: {port: 1}}}
  status: {started: false, state: {running: {startedAt: @560}}}
  world: {events: [[@590, Unhealthy, "Startup probe failed: connection refused"]]}
  expect: [startup-probe-failing waiting reported]

- name: a readiness probe that is overdue has failed, though its events are gone
  stage: sandboxed
  container: {readinessProbe: {exec: {command: [check, --password=abc]}}}
  status: {started: true, state: {running: {startedAt: @41}}}
  expect: [readiness-probe-failing broken worked-out]
  hides: [password]

- name: a probe that is not yet due has not
  stage: sandboxed
  container: {readinessProbe: {grpc: {port: 1}, initialDelaySeconds: 60}}
  status: {started: true, state: {running: {startedAt: @590}}}
  pod: {status: {conditions: [{type: Ready, status: "False", lastTransitionTime: @588}]}}
  expect: [starting waiting worked-out]

- name: a readiness gate
  stage: sandboxed
  spec: {readinessGates: [{conditionType: example.com/registered}]}
  status: {ready: true, state: {running: {startedAt: @41}}}
  pod: {status: {conditions: [{type: ContainersReady, status: "True", lastTransitionTime: @590}]}}
  expect: [readiness-gate-unmet waiting reported]

- name: CRI-O names the stage of a relabel
  stage: sandboxed
  status: {state: {waiting: {reason: CreateContainerError, message: "timing out in CRI-O. Currently at stage container volume configuration: context deadline exceeded"}}}
  expect: [selinux-relabel waiting reported]

- name: a slow creation with a label and a volume may be one
  stage: sandboxed
  spec: {securityContext: {seLinuxOptions: {level: "s0:c1"}}, volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}
  container: {volumeMounts: [{name: data}]}
  status: &slow {state: {waiting: {reason: CreateContainerError, message: context deadline exceeded}}}
  expect: [selinux-relabel waiting possible]

- {name: any other slow creation is not, stage: sandboxed, status: *slow, expect: [container-create-failed broken reported]}
- {name: evicted, pod: {status: {phase: Failed, reason: Evicted, message: low on memory}}, expect: [pod-failed broken reported]}
- {name: completed, pod: {status: {phase: Succeeded}}, says: [ran to completion]}

- name: held by a finalizer
  pod: {metadata: {deletionTimestamp: @100, deletionGracePeriodSeconds: 30, finalizers: [example.com/hold]}}
  expect: [pod-terminating broken reported]
  says: [example.com/hold]

- name: a Ready pod has no causes, only a timeline
  stage: ready
  status: {ready: true, state: {running: {startedAt: @45}}}
  world:
    events:
      - [@3, FailedMount, 'MountVolume.SetUp failed for volume "pv" : busy']
      - [@8, SuccessfulAttachVolume, attached]
      - [@36, ChownCompleted, The chown took 27s]
      - [@37, Pulling, Pulling image]
      - [@44, Pulled, Successfully pulled image]
  says:
    - '"total_seconds":50.0'
    - '"name":"attach","seconds":6.0'
    - '"name":"mount, chown and sandbox","seconds":29.0'
    - '"name":"images","seconds":7.0'
    - '"name":"probes","seconds":5.0'
    - The chown took 27s

- name: a first crash counts while the next run is no longer than the last
  stage: ready
  status: {ready: true, restartCount: 1, state: {running: {startedAt: @590}}, lastState: {terminated: {exitCode: 1, startedAt: @577, finishedAt: @589}}}
  expect: [container-crashing broken reported]

- name: the wait for volumes is no part of the time for which a container is broken
  stage: sandboxed
  status: *looping
  expect: [container-crashing broken reported]
  says: ['"elapsed_seconds":560.0']

- name: a helper keeps a finished pod open
  stage: sandboxed
  spec: {restartPolicy: Never}
  pod: {status: {containerStatuses: [{name: main, state: {terminated: {exitCode: 0, finishedAt: @50}}}, {name: proxy, state: {running: {startedAt: @41}}}]}}
  expect: [container-finished broken reported]
  says: [proxy still runs, "restartPolicy: Always"]

- name: a postStart hook that does not return
  stage: sandboxed
  container: {lifecycle: {postStart: {sleep: {seconds: 9999}}}}
  world: {events: [[@45, Started, Started container main]]}
  expect: [post-start-running broken worked-out]

- name: a warning that has no rule is passed on
  stage: sandboxed
  world: {events: [[@590, FailedToAllocateWidget, no widget is left], [@3, FailedLongAgo, overcome]]}
  expect: [starting broken reported]
  says: ["FailedToAllocateWidget: no widget is left"]
  hides: [no failure is reported, overcome]

- name: also beside another cause
  stage: sandboxed
  status: *looping
  world: {events: [[@590, FailedToAllocateWidget, no widget is left]]}
  expect: [container-crashing broken reported]
  says: ["Also reported, FailedToAllocateWidget"]

- name: so is the kubelet's summary of volumes that it waits for
  world: {events: [[@590, FailedMount, "Unable to attach or mount volumes: unmounted volumes=[data]: timed out waiting for the condition"]]}
  expect: [starting broken reported]
  hides: [no failure is reported]

- name: a limit in thousandths of a byte
  container: {resources: {limits: {memory: 512m}}}
  world: {events: [[@9, FailedCreatePodSandBox, container init was OOM-killed]]}
  expect: [sandbox-failed broken reported]
  says: [limit of 512m, 512Mi]
  hides: [network plugin]

- name: a probe names a port that the container lacks
  stage: sandboxed
  container: {ports: [{name: web, containerPort: 80}], readinessProbe: {httpGet: {port: http}}}
  status: {started: true, state: {running: {startedAt: @41}}}
  expect: [readiness-probe-failing broken worked-out]
  says: [No port is named http, web (80)]

- name: a sysctl that the kubelet forbids is not cured by a new pod
  pod: {status: {phase: Failed, reason: SysctlForbidden, message: "forbidden sysctl: net.core.somaxconn"}}
  expect: [pod-failed broken reported]
  says: [Remove the sysctl]

- name: an init container's walk has the agent's progress
  stage: sandboxed
  spec:
    volumes: &data [{name: data, csi: {driver: d}}]
    initContainers: [{name: setup, command: [chown, -R, "7", /data], volumeMounts: &at [{name: data, mountPath: /data}]}]
  pod: &initialising {status: {initContainerStatuses: [{name: setup, state: {running: {startedAt: @500}}}]}}
  agent:
    node: n1
    volumes:
      - &walked
        namespace: shop
        volume: data
        entries: 9000
        complete: true
        pods: [&reported {name: app, uid: 11111111-2222-3333-4444-555555555555, workload: {kind: Pod, name: app}, policy: Always, next_start: no-fs-group}]
        chowns: [&walk {pod_uid: 11111111-2222-3333-4444-555555555555, walker: init-container, container: setup, elapsed_seconds: 100, progress_ratio: 0.25, remaining_seconds: 300}]
  expect: [container-chown waiting reported]
  says: ["9,000 entries, 25% done, about 5m left"]

- name: with no agent, its command is the hint
  stage: sandboxed
  spec: {volumes: *data, initContainers: [{name: setup, command: [chown, -R, "7", /data], volumeMounts: *at}]}
  pod: *initialising
  expect: [init-container-running waiting reported]
  says: [every entry beneath /data]

- name: a probe will kill an entrypoint's walk
  stage: sandboxed
  spec: {volumes: *data}
  container: &probed {volumeMounts: *at, livenessProbe: {initialDelaySeconds: 120}}
  status: {state: {running: {startedAt: @500}}}
  agent: {node: n1, volumes: [{<<: *walked, chowns: [{<<: *walk, walker: container, container: main}]}]}
  expect: [container-chown broken reported]
  says: ["about 6m40s, and its liveness probe kills it if it fails for 2m30s", "failureThreshold: 120"]

- name: or has killed it already
  stage: sandboxed
  spec: {volumes: *data}
  container: *probed
  status: {state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 137}}}
  agent:
    node: n1
    volumes:
      - <<: *walked
        chowns: []
        pods: [{<<: *reported, container_walks: [{container: main, init: false, seconds: 150, evidence: ctime, entries: 9000, completed: false, predicted_seconds: 400}]}]
  expect: [container-chown broken reported]
  says: [ended 2m30s into the walk]

- name: a pod with no label of its own is relabelled where the agent finds labels
  stage: sandboxed
  spec: {volumes: *data}
  container: {volumeMounts: *at}
  status: *slow
  agent: {node: n1, volumes: [{<<: *walked, chowns: [], selinux_labelled: true}]}
  expect: [selinux-relabel waiting possible]
  says: ["There are 9,000 entries", Set seLinuxOptions.level, off until Kubernetes 1.37]

- name: and no pod is where the volume was mounted with its label
  stage: sandboxed
  spec: {volumes: *data, securityContext: {seLinuxOptions: {level: "s0:c1"}}}
  container: {volumeMounts: *at}
  status: *slow
  agent: {node: n1, volumes: [{<<: *walked, chowns: []}]}
  expect: [container-create-failed broken reported]

- name: on a node that has SELinux, and mounts with the label by default
  stage: sandboxed
  spec: {volumes: *data}
  container: {volumeMounts: *at}
  status: *slow
  world: {nodes: {n1: {status: {nodeInfo: {osImage: Bottlerocket OS 1.50, kubeletVersion: v1.37.0}}}}}
  expect: [selinux-relabel waiting possible]
  says: ["no seLinuxChangePolicy: Recursive"]

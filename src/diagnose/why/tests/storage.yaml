- name: a missing claim masks nothing
  refused: '0/1 nodes are available: persistentvolumeclaim "data" not found. preemption: 0/1 nodes are available.'
  spec: &claimed {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}
  container: {resources: {requests: {memory: 9Gi}}}
  expect: [insufficient-memory broken worked-out, pvc-not-found broken reported]

- name: a missing class
  refused: &unbound "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims."
  spec: *claimed
  world: {claims: &fast {data: {spec: {storageClassName: fast}}}, classes: {standard: {}}}
  expect: [storageclass-not-found broken worked-out]
  says: [The classes are standard]

- name: a confined user learns of the class from the claim's event
  refused: *unbound
  spec: *claimed
  world: {confined: true, claims: *fast, events: [[@5, ProvisioningFailed, 'storageclass.storage.k8s.io "fast" not found', data]]}
  expect: [storageclass-not-found broken reported]

- name: a class with static volumes needs no object, and each volume's fault is named
  refused: *unbound
  spec: *claimed
  world:
    claims: *fast
    volumes:
      small: {spec: {storageClassName: fast, capacity: {storage: 1Gi}}}
      old: {spec: {storageClassName: fast, claimRef: {namespace: shop, name: data, uid: earlier}}, status: {phase: Released}}
      shared: {spec: {storageClassName: fast, accessModes: [ReadOnlyMany]}}
  expect: [no-matching-pv broken worked-out]
  says: ["small: it has 1Gi, not 5Gi", "old: it is Released", "shared: it is ReadOnlyMany, not ReadWriteOnce"]

- name: a static volume that fits is about to bind
  refused: *unbound
  spec: *claimed
  world:
    claims: {data: {metadata: {creationTimestamp: @595}, spec: {storageClassName: fast}}}
    volumes: {pv: {spec: {storageClassName: fast}}}
  expect: [pvc-unbound waiting reported]

- name: no class and no default
  refused: *unbound
  spec: *claimed
  world: {claims: {data: {}}, classes: {standard: {}}}
  expect: [no-matching-pv broken worked-out]
  says: [no default StorageClass]

- name: the default class has a silent provisioner
  refused: *unbound
  spec: *claimed
  world: {claims: {data: {}}, classes: {standard: {metadata: {annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}}}
  expect: [provisioner-not-responding broken worked-out]

- name: a provisioner that answers with an error
  refused: *unbound
  spec: *claimed
  world: {claims: *fast, classes: {fast: {}}, events: [[@9, ProvisioningFailed, out of disks, data]]}
  expect: [provisioning-failed broken reported]
  says: [out of disks]

- name: a claim that waits for its pod is only a symptom
  refused: "0/1 nodes are available: 1 Insufficient cpu."
  spec: *claimed
  container: {resources: {requests: {cpu: 9}}}
  world: {claims: *fast, classes: &lazy {fast: {volumeBindingMode: WaitForFirstConsumer}}}
  expect: [insufficient-cpu broken reported]

- name: a scheduler that waits for a provisioner is not the silent one
  stage: new
  spec: *claimed
  world:
    claims: {data: {metadata: {annotations: {volume.kubernetes.io/selected-node: n1}}, spec: {storageClassName: fast}}}
    classes: *lazy
  expect: [provisioner-not-responding broken worked-out]

- name: a pod with nodeName never wakes such a claim
  spec: *claimed
  world: {claims: *fast, classes: *lazy}
  expect: [pvc-unbound broken worked-out]

- name: two claims cannot share the one static volume
  refused: "0/1 nodes are available: 1 node(s) didn't find available persistent volumes to bind."
  spec: {volumes: [{name: a, persistentVolumeClaim: {claimName: a}}, {name: b, persistentVolumeClaim: {claimName: b}}]}
  world:
    claims: {a: {spec: {storageClassName: local}}, b: {spec: {storageClassName: local}}}
    classes: {local: {provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}}
    volumes: {pv: {spec: {storageClassName: local}}}
  expect: [no-matching-pv broken reported]

- name: a volume in a zone with no nodes
  refused: "0/1 nodes are available: 1 node(s) didn't match PersistentVolume's node affinity."
  spec: *claimed
  world:
    claims: &bound {data: {spec: {volumeName: pv}, status: {phase: Bound}}}
    volumes: &zoned {pv: {spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}}}}
  expect: [pv-node-affinity-conflict broken reported]
  says: [needs zone=b]

- name: the volume's node is what the pod is meant for
  refused: "0/2 nodes are available: 1 node(s) didn't match PersistentVolume's node affinity, 1 node(s) were unschedulable."
  spec: *claimed
  world: {claims: *bound, volumes: *zoned, nodes: {n2: {metadata: {labels: {zone: b}}, spec: {unschedulable: true}}}}
  expect: [node-cordoned broken reported]

- name: ReadWriteOncePod has one user
  refused: "0/1 nodes are available: 1 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod."
  spec: *claimed
  world:
    claims: {data: {spec: {volumeName: pv, accessModes: [ReadWriteOncePod]}, status: {phase: Bound}}}
    volumes: {pv: {}}
    pods: {first: {spec: *claimed}}
  expect: [pvc-in-use broken reported]
  says: [pod first on n1]

- name: a claim that is being deleted
  refused: '0/1 nodes are available: persistentvolumeclaim "data" is being deleted.'
  spec: *claimed
  world: {claims: {data: {metadata: {deletionTimestamp: @1}}}}
  expect: [pvc-terminating broken reported]

- name: no attacher and no driver, and so no talk of a chown
  spec: &grouped {<<: *claimed, securityContext: {fsGroup: 2000}}
  container: &mounts {volumeMounts: [{name: data, mountPath: /data}]}
  world: {claims: *bound, volumes: &csi {pv: {spec: {csi: {driver: disk.example.com, fsType: ext4}}}}, attachments: {va: {}}}
  expect: [volume-not-attached broken worked-out, csi-driver-not-registered broken worked-out]

- name: attached to another node
  spec: *claimed
  container: *mounts
  world:
    claims: *bound
    volumes: *csi
    csinodes: {n1: {}}
    attachments: {va: {spec: {nodeName: n2}, status: {attached: true}}}
    pods: {first: {spec: {<<: *claimed, nodeName: n2}}}
  expect: [pvc-in-use broken worked-out]
  says: [n2 has it, pod first]

- name: a failed mount, with an attach failure since overcome and a namesake's event
  spec: *grouped
  container: *mounts
  world:
    <<: &attached {claims: *bound, volumes: *csi, csinodes: {n1: {}}, attachments: {va: {status: {attached: true}}}}
    events:
      - [@5, FailedAttachVolume, 'AttachVolume.Attach failed for volume "pv" : busy']
      - &failed [@20, FailedMount, 'MountVolume.MountDevice failed for volume "pv" : bad superblock']
      - [@30, FailedMount, 'MountVolume.SetUp failed for volume "other" : no route', earlier-pod]
      - [@130, FailedMount, "Unable to attach or mount volumes: unmounted volumes=[data]: timed out waiting for the condition"]
  expect: [mount-failed broken reported]
  says: [bad superblock]

- name: a mount that has since worked is dropped
  stage: sandboxed
  spec: *claimed
  container: *mounts
  world: {<<: *attached, events: [*failed, [@590, Pulling, 'Pulling image "shop/web:1"']]}
  expect: [image-pulling waiting reported]

- name: with no evidence a chown is only possible
  spec: *grouped
  container: *mounts
  world: *attached
  expect: [chown-in-progress waiting possible]
  says: [may be changing]

- name: a kubelet that would have announced a chown has not
  spec: *grouped
  container: *mounts
  world: {<<: *attached, nodes: {n1: {status: {nodeInfo: {kubeletVersion: v1.34.3}}}}}
  expect: [starting broken worked-out]

- name: the driver's policy rules a chown out
  spec: *grouped
  container: *mounts
  world: {<<: *attached, drivers: {disk.example.com: {spec: {fsGroupPolicy: None}}}}
  expect: [starting broken worked-out]

- name: an agent that sees no chown rules it out
  spec: *grouped
  container: *mounts
  world: *attached
  agent: {node: n1}
  expect: [starting broken worked-out]

- name: the kubelet's event is evidence, and supersedes an earlier failure
  spec: *grouped
  container: *mounts
  world:
    <<: *attached
    events:
      - *failed
      - [@590, VolumePermissionChangeInProgress, "Setting volume ownership for 1111/volumes/kubernetes.io~csi/pv/mount, processed 9000 files."]
  expect: [chown-in-progress waiting reported]
  says: [processed 9000 files]

- name: an agent's event is tied to its claim by reference, whatever its words
  spec: *grouped
  container: *mounts
  world:
    <<: *attached
    events: [&begun [@20, ChownInProgress, 'on claim "da..."', &uid 11111111-2222-3333-4444-555555555555, data]]
  expect: [chown-in-progress waiting reported]

- name: an agent's event counts until the chown completes
  spec: *grouped
  container: *mounts
  world: {<<: *attached, events: [*begun, [@599, ChownCompleted, done, *uid, data]]}
  expect: [starting broken worked-out]

- name: or is refused
  spec: *grouped
  container: *mounts
  world: {<<: *attached, events: [*begun, [@599, ChownRefused, root squash, *uid, data]]}
  expect: [starting broken worked-out]

- name: an agent gives progress, even of a deleted pod's chown that this one queues behind
  spec: *grouped
  container: *mounts
  world: *attached
  agent:
    node: n1
    volumes:
      - namespace: shop
        volume: pv
        entries: 505158
        complete: true
        chowns:
          - {pod: old, pod_deleted: true, elapsed_seconds: 110, progress_ratio: 0.38, remaining_seconds: 180,
             waiting_uids: [11111111-2222-3333-4444-555555555555]}
  expect: [chown-in-progress waiting reported]
  says: ["505,158 entries, 38% done, about 3m left", "pod old, which has been deleted"]

- name: a missing ConfigMap masks neither a Secret nor an image, and optional or unmounted ones are no cause
  spec:
    volumes:
      - {name: data, configMap: {name: settings}}
      - {name: extra, secret: {secretName: extra, optional: true}}
      - {name: unused, secret: {secretName: unused}}
  container:
    image: shop/web:2
    imagePullPolicy: Never
    volumeMounts: [{name: data}, {name: extra}]
    env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: password}}}]
  world:
    secrets: {db: {user: hunter2}}
    events: [[@4, FailedMount, 'MountVolume.SetUp failed for volume "data" : configmap "settings" not found']]
  expect: [configmap-not-found broken reported, image-not-present broken worked-out, secret-not-found broken worked-out]
  says: ['Secret "db" has no key password']
  hides: [hunter2]

- name: a projected volume's two faults are not also a failed mount, and a passing failure is dropped
  spec: {volumes: [{name: etc, projected: {sources: [{configMap: {name: a}}, {secret: {name: b}}]}}]}
  container: {volumeMounts: [{name: etc}]}
  world:
    events:
      - [@3, FailedMount, 'MountVolume.SetUp failed for volume "token" : failed to sync configmap cache']
      - [@595, FailedMount, 'MountVolume.SetUp failed for volume "etc" : [configmap "a" not found, secret "b" not found]']
  expect: [configmap-not-found broken reported, secret-not-found broken reported]

- name: a host path that is not there
  world: {events: [[@595, FailedMount, 'MountVolume.SetUp failed for volume "host" : hostPath type check failed']]}
  expect: [mount-failed broken reported]

- name: a local volume may wait for another's chown
  spec: *grouped
  container: *mounts
  world: {claims: *bound, volumes: {pv: {spec: {local: {path: /mnt/a}}}}}
  agent: {node: n1, volumes: [{namespace: ci, volume: other, driver: kubernetes.io/local-volume, chowns: [{pod: builder, remaining_seconds: 60}]}]}
  expect: [chown-in-progress waiting possible]
  says: [pod ci/builder]
